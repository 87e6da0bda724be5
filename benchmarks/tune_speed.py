"""How the time and memory of `allroads tune` grow with the number of questions.

python benchmarks/tune_speed.py RECORDINGS/mmlu-pro-pool.jsonl.gz

The recording is repeated to reach each size, so the policies mean nothing. Times include starting up.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from processes import measure_command

from allroads.offline.recording.format import read_recording


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    options = parser.parse_args()
    rows, first = read_recording(options.recording), 0.0
    with tempfile.TemporaryDirectory() as folder:
        for size in options.sizes:
            path = Path(folder, "recording.jsonl")
            path.write_text("".join(row.to_line() for row in itertools.islice(itertools.cycle(rows), size)))
            target = ["--price-ratio=20", "--max-cost=0.3", f"--output={folder}/policy.yaml"]
            seconds, megabytes = measure_command("tune", str(path), *target)
            first = first or seconds
            print(
                f"{size:>7,} questions: {seconds:.1f} s of CPU ({seconds / first:.1f}×), {megabytes:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
