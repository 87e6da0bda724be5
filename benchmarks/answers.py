"""How often final answers are found in recordings, how fast, and how the time grows on hostile text.

python benchmarks/answers.py RECORDINGS/exams.jsonl.gz RECORDINGS/gsm8k-pool.jsonl.gz
python benchmarks/answers.py --hostile 300
"""

import argparse
import random
import time
from pathlib import Path
from statistics import median
from unittest import mock

from allroads.confidence.answers.symbolic import WORKER
from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind, Sample
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.wrapping import json_fields, split_thinking
from allroads.offline.recording.format import RecordedRequest, read_recording

PIECES = [
    *" \n\t\r*_`$\\{}()[]<>\"',.:;=+-/^!?#%1a0AxI是½²é", "answer", "The answer is ", "Answer: ", "\\boxed{",
    "```", "\\frac{", "\\text{", "<think>", "</think>", '"answer": ', '"reasoning": "', "\nA) ", "\nB) ",
    " or ", "1,000", "one ", "hundred ", "million ", "\nQuestion: ", "Actually, it's ", "not ", " but ",
    "So ", "is ", "km ", "1 m ", "9^", "1e999", "x = ", "答案是", "May ", "yes", "sqrt(", "please ", "Write ",
    "```js\n", "```python\n", "<a>", "</a>", "a: b\n", '{"a": ', "SELECT a ", "Ana ",
]  # fmt: skip


def is_short(reading) -> bool:
    return reading is not None and reading.kind == Kind.SHORT_ANSWER


# With no verdict from the worker, the questions that need it show as unfinished.
@mock.patch.object(WORKER, "equal", mock.Mock(return_value=(None, 0)))
def measure(rows: list[RecordedRequest]) -> dict[str, str]:
    replies = found = waited = 0
    seconds = []
    for row in rows:
        started = time.process_time()
        comparison = Comparison(row.asked)
        answers = [comparison.read(sample) for sample in row.samples()]
        comparison.groups(answers)
        waited += comparison.unfinished > 0
        seconds.append((time.process_time() - started) / len(answers))
        replies += len(answers)
        found += sum(map(is_short, answers))
    return {
        "replies": f"{replies}",
        "answer found": f"{found / replies:.1%}",
        "questions needing the worker": f"{waited / len(rows):.1%}",
        "median ms for ten replies": f"{median(seconds) * 1e4:.2f}",
    }


def measure_unmarked(rows: list[RecordedRequest]) -> dict[str, str]:
    """Read only the reasoning of JSON replies, and check the result against the answer field left out."""
    tried = found = agreed = 0
    for row in rows:
        comparison = Comparison(row.asked)
        for reply in row.small:
            fields = json_fields(split_thinking(reply.text)[1])
            if len(fields) == 2 and "answer" not in fields["reasoning"].lower():
                sample = Sample(fields["reasoning"])
                has_answer = is_short(comparison.read(sample))
                tried += 1
                found += has_answer
                agreed += has_answer and bool(comparison.is_right(sample, fields["answer"]))
    if not found:
        return {}
    return {
        "unmarked": f"{tried}",
        "found": f"{found / tried:.1%}",
        "as in the field": f"{agreed / found:.1%}",
    }


def cpu_seconds(text: str) -> float:
    started = time.process_time()
    for question, reply in (
        ("How many is 2 + 2?", text),
        ("Which?\nA) x\nB) y", text),
        (text, "It is Paris."),
    ):
        comparison = Comparison(RequestView(question))
        comparison.groups([comparison.read(Sample(each)) for each in (reply, f"{reply} x")])
    numbers_in(text)
    return time.process_time() - started


def find_slow_texts(count: int, size: int) -> None:
    """Repeat random fragments, which is what makes a regular expression slow, and show the worst."""
    draw = random.Random(0)
    results = []
    for index in range(len(PIECES) + count):
        unit = PIECES[index] if index < len(PIECES) else "".join(draw.choices(PIECES, k=draw.randint(1, 4)))
        lead = draw.choice(["", "The answer is ", '{"answer": "', "\\boxed{", "So "])
        small, large = (cpu_seconds(lead + unit * (chars // len(unit)) + ".") for chars in (size // 4, size))
        results.append((large, large / small, lead + unit))
    print(f"The slowest of {len(results)} texts of {size} characters; linear growth is 4 or less:")
    for seconds, growth, text in sorted(results, reverse=True)[:8]:
        print(f"  {seconds * 1e3:7.1f} ms, {growth:4.1f} times a quarter of it: {text!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path)
    parser.add_argument("--hostile", type=int, default=0, metavar="N", help="try N random repeated fragments")
    parser.add_argument("--size", type=int, default=40_000, help="characters in a hostile text")
    options = parser.parse_args()
    for path in options.recordings:
        rows = read_recording(path)
        figures = measure(rows) | measure_unmarked(rows)
        print(f"{path.name}: " + ", ".join(f"{name} {figure}" for name, figure in figures.items()))
    if options.hostile:
        find_slow_texts(options.hostile, options.size)


if __name__ == "__main__":
    main()
