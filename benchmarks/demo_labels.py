"""Labels the demo's programs, queries and tool calls by the `reference` of each question, which no model saw.

python benchmarks/demo_labels.py questions.jsonl RECORDING

A program is right if it passes the reference's asserts. A query is right if it returns the reference's rows,
and a tool call if it is the reference's call. The recording is rewritten with these as its `quality` labels.
"""

import argparse
import json
from pathlib import Path

from allroads.confidence.worse import Relation
from allroads.offline.recording.check_results import with_check_results
from allroads.offline.recording.format import RecordedReply, RecordedRequest, read_recording
from allroads.offline.recording.marking import Marking


def pass_asserts(row: RecordedRequest, replies: list[RecordedReply], asserts: str) -> list[bool]:
    request = {"messages": [{"role": "user", "content": f"{row.question}\n{asserts}"}]}
    [checked] = with_check_results([RecordedRequest(request=request, small=replies, large=replies[-1:])])
    return [any(check.status == "passed" for check in each.checks.values()) for each in checked.small]


def agree_with(row: RecordedRequest, replies: list[RecordedReply], reference: RecordedReply) -> list[bool]:
    [checked] = with_check_results([RecordedRequest(request=row.request, small=replies, large=[reference])])
    compare = Marking(checked).reference.compare
    return [compare(each.sample()) == Relation.AGREES for each in checked.small]


def labelled(row: RecordedRequest, reference: str) -> RecordedRequest:
    replies = [reply.model_copy(update={"checks": {}}) for reply in (*row.small, *row.large)]
    if row.tag == "code":
        verdicts = pass_asserts(row, replies, reference)
    elif row.tag == "sql":
        verdicts = agree_with(
            row, replies, RecordedReply(model="reference", text=f"```sql\n{reference}\n```")
        )
    else:
        call = RecordedReply(model="reference", text="", tool_calls=[{"function": json.loads(reference)}])
        verdicts = agree_with(row, replies, call)
    marked = [
        reply.model_copy(update={"quality": float(is_right and reply.usable)})
        for reply, is_right in zip((*row.small, *row.large), verdicts, strict=True)
    ]
    count = len(row.small)
    return row.model_copy(update={"small": tuple(marked[:count]), "large": tuple(marked[count:])})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("recording", type=Path)
    options = parser.parse_args()
    questions = map(json.loads, options.questions.read_text().splitlines())
    references = {question["id"]: question.get("reference") for question in questions}
    rows = [
        labelled(row, reference) if (reference := references[row.id]) else row
        for row in read_recording(options.recording)
    ]
    options.recording.write_text("".join(row.to_line() for row in rows))


if __name__ == "__main__":
    main()
