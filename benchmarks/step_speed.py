"""CPU time to score every step of a request, beside the time to score its answer.

python benchmarks/step_speed.py RECORDINGS/exams.jsonl.gz --step-scorer nibs --step-scorer gibs
"""

import argparse
import time
from pathlib import Path
from statistics import fmean, median

from allroads.confidence.assessor import Assessor
from allroads.confidence.scoring import stepwise
from allroads.confidence.settings import ScoringSettings
from allroads.offline.recording.format import read_recording


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--step-scorer", action="append")
    parser.add_argument("--requests", type=int, default=200)
    arguments = parser.parse_args()

    for path in arguments.recordings:
        rows = read_recording(path)[: arguments.requests]
        for scorer in arguments.step_scorer or ["nibs"]:
            stepwise.prepare(scorer)
            answers, steps, sizes = [], [], []
            for row in rows:
                start = time.process_time()
                assessment = Assessor(row.asked, ScoringSettings()).assess(row.samples())
                between = time.process_time()
                stepwise.attribute(row.question, assessment, scorer)
                answers.append(between - start)
                steps.append(time.process_time() - between)
                sizes.append(sum(len(chain.steps) for chain in assessment.chains))
            print(
                f"{path.name}, {scorer}: {len(rows[0].small)} chains and {fmean(sizes):.0f} steps a request; "
                f"median {1000 * median(steps):.1f} ms, mean {1000 * fmean(steps):.1f} ms, "
                f"{sum(steps) / sum(answers):.2f} times the answer's score"
            )


if __name__ == "__main__":
    main()
