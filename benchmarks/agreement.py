"""How often two right replies to a request agree, and how often a right and a wrong one do.

python benchmarks/agreement.py RECORDINGS/{exams,*-pool}.jsonl.gz RECORDINGS/traffic/{tools,sql}.jsonl.gz

A reply is right by its label, or else by the gold answer. The comparers were developed on the even rows, so
the odd ones are those to report.
"""

import argparse
from collections import Counter
from itertools import combinations
from pathlib import Path

from allroads.offline.recording.format import RecordedRequest, read_recording
from allroads.offline.recording.marking import Marking


def count_pairs(rows: list[RecordedRequest]) -> Counter[tuple[int, bool]]:
    """The pairs of replies, by how many of the two are right and whether they agree."""
    pairs: Counter[tuple[int, bool]] = Counter()
    for row in rows:
        marking = Marking(row)
        comparison = marking.comparison
        replies = [(comparison.read(reply.sample()), marking.right(reply)) for reply in row.replies]
        for (a, a_is_right), (b, b_is_right) in combinations(replies, 2):
            pairs[a_is_right + b_is_right, bool(a and b and comparison.difference(a, b) is None)] += 1
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--rows", choices=["odd", "even"], default="odd")
    options = parser.parse_args()
    for path in options.recordings:
        pairs = count_pairs(read_recording(path)[options.rows == "odd" :: 2])
        both, one = (
            pairs[right, True] / max(pairs[right, True] + pairs[right, False], 1) for right in (2, 1)
        )
        print(f"{path.name}: {both:.1%} of right pairs agree, and {one:.1%} of right and wrong", flush=True)


if __name__ == "__main__":
    main()
