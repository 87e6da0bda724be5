"""What `eval` makes of a policy's loss when a recording's labels are taken away.

    python benchmarks/without_labels.py sql.jsonl.gz agent.jsonl.gz

The default policy is replayed once, and its replies are marked with each kind of evidence that the recording
allows. No grader is called: "labels as verdicts" shows what one that is always right would find.
"""

import sys
from pathlib import Path

import numpy as np
from recorded import name_of, priced_recording, print_table

from allroads.config.routes import DEFAULT_POLICY
from allroads.offline.recording.format import RecordedReply, RecordedRequest
from allroads.offline.recording.marking import Marking
from allroads.offline.replay.adaptation import adapt
from allroads.offline.replay.engine import replay
from allroads.offline.report.measure import worse_better_and_unknown
from allroads.policy.settings import load_policy


def unlabelled(
    row: RecordedRequest, *, large_replies: int = 1, has_verdicts: bool = False
) -> RecordedRequest:
    def strip(reply: RecordedReply) -> RecordedReply:
        gap = np.sign((reply.quality or 0) - (row.large[0].quality or 0))
        verdict = {-1: "worse", 0: "not_worse", 1: "better"}[gap] if has_verdicts else None
        return reply.model_copy(update={"quality": None, "verdict": verdict})

    roles = {"small": row.small, "middle": row.middle, "large": row.large[:large_replies]}
    return row.model_copy(update={role: tuple(map(strip, own)) for role, own in roles.items()})


def measure(rows: list[RecordedRequest], served: list[int]) -> list[str]:
    """The worse, unknown and better shares of the replies at these places, and their loss."""
    found = [
        (
            marking.quality(row.replies[place]),
            marking.quality(row.large[0]),
            marking.is_unknown(row.replies[place]),
        )
        for row, place in zip(rows, served, strict=True)
        if (marking := Marking(row)).can_grade
    ]
    quality, large, is_unknown = np.transpose(found)
    worse, better, unknown = worse_better_and_unknown(quality, large, is_unknown)
    return [f"{100 * each.mean():z.1f}" for each in (worse, unknown, better, large - quality)]


def main() -> None:
    lines = []
    for path in map(Path, sys.argv[1:]):
        recording = priced_recording(path)
        rows, policy = recording.rows, adapt("", load_policy(DEFAULT_POLICY, Path()), recording, None)
        run = zip(rows, replay(recording, policy.settings), strict=True)
        served = [[id(reply) for reply in row.replies].index(id(each.reply)) for row, each in run]
        evidence = {"one large reply": [*map(unlabelled, rows)]}
        if len(rows[0].large) > 1:
            evidence["two large replies"] = [unlabelled(row, large_replies=2) for row in rows]
        if rows[0].large[0].quality is not None:
            evidence["labels as verdicts"] = [unlabelled(row, has_verdicts=True) for row in rows]
            evidence["labels"] = list(rows)
        lines += [[f"{name_of(path)}, {name}", *measure(marked, served)] for name, marked in evidence.items()]
    print_table(["", "Worse", "Unknown", "Better", "Loss"], *lines)


if __name__ == "__main__":
    main()
