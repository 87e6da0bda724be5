"""What running replies adds to reading them, on recordings of code or SQL whose replies have labels.

python benchmarks/run_checks.py RECORDINGS/traffic/{code,sql}.jsonl.gz

The checks were developed on the even rows, so the odd ones are those to report.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from recorded import name_of, priced_recording, print_table
from results import Half

from allroads.confidence.worse import Relation
from allroads.offline.recording.check_results import with_check_results
from allroads.offline.recording.format import RecordedRequest, read_recording
from allroads.offline.recording.marking import Marking
from allroads.policy.settings import load_policy


def agreement(rows: list[RecordedRequest]) -> list[str]:
    """Of the right and of the wrong cheap replies: the share that agree with a right large one, and fail."""
    agrees: dict[bool, list[bool]] = {True: [], False: []}
    fails: dict[bool, list[bool]] = {True: [], False: []}
    for row in rows:
        marking = Marking(row)
        for reply in (*row.small, *row.middle):
            sample, is_right = reply.sample(), marking.right(reply)
            fails[is_right].append(bool(sample.failure))
            if marking.right(row.large[0]):
                agrees[is_right].append(marking.reference.compare(sample) == Relation.AGREES)
    return [f"{100 * fmean(found[is_right]):.1f}" for found in (agrees, fails) for is_right in (True, False)]


def default_policy(path: Path, rows: list[RecordedRequest]) -> list[str]:
    """Quality @ cost of `balanced` with no ladder, and the large model's quality."""
    without_ladder = [row.model_copy(update={"middle": ()}) for row in rows]
    half = Half(replace(priced_recording(path), rows=without_ladder))
    cost, quality = half.served_by(load_policy("balanced", Path()))
    return [f"{100 * quality:.1f} @ {100 * cost:.0f}", f"{100 * half.always_large[1]:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--rows", choices=["odd", "even"], default="odd")
    options = parser.parse_args()
    table, times = [], []
    for path in options.recordings:
        read = read_recording(path)[options.rows == "odd" :: 2]
        started = time.process_time()
        run = with_check_results(read)
        milliseconds = 1000 * (time.process_time() - started) / sum(len(row.replies) for row in read)
        times.append(f"{name_of(path)}: {milliseconds:.1f} ms of CPU a reply, outside the sandbox's workers")
        for label, rows in ("read", read), ("run", run):
            table.append([f"{name_of(path)}, {label}", *agreement(rows), *default_policy(path, rows)])
    head = ["Right replies that agree", "Wrong ones", "Right replies that fail", "Wrong ones that fail"]
    print_table(["", *head, "`balanced`", "Always large"], *table)
    print(*times, sep="\n")


if __name__ == "__main__":
    main()
