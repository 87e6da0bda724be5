"""CPU time to score one request, answers included, and how it grows with the chains and their length.

python benchmarks/scoring.py [RECORDING...]
"""

import argparse
import random
import statistics
import time
from pathlib import Path

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.confidence.settings import ScoringSettings
from allroads.offline.recording.format import read_recording

SCORERS = ("vote", "pathweight", "cenconf", "pathconv", "fused")
SHAPES = ((10, 6), (100, 6), (10, 60), (100, 60))
WORDINGS = (
    "On day {day} the farm adds {added} eggs, so it has {before} + {added} = {after} eggs.",
    "After adding {added} eggs on day {day}, the farm has {before} + {added} = {after} eggs in all.",
    "Day {day} brings {added} more, which makes {after}.",
)


def invented(chains, steps):
    """Running sums in several wordings. Every third chain has an error, so the graph is always needed."""
    rng = random.Random(0)
    samples = []
    for chain in range(chains):
        slip, total, lines = rng.randrange(steps) if chain % 3 == 0 else None, 0, []
        for day in range(steps):
            before, total = total, total + day + 3 + (day == slip) * rng.randint(1, 3)
            lines.append(rng.choice(WORDINGS).format(day=day + 1, added=day + 3, before=before, after=total))
        numbered = "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))
        samples.append(Sample(f"{numbered}\nThe answer is {total}."))
    return "How many eggs does the farm have in the end?", samples


def milliseconds(scorer, question, samples, repeats=5):
    settings, times = ScoringSettings(scorer=scorer), []
    for _ in range(repeats):
        started = time.process_time()
        Assessor(RequestView(question), settings).assess(samples)
        times.append(time.process_time() - started)
    return 1000 * min(times)


def show(name, cells):
    print(f"| {name} | {' | '.join(cells)} |")


def main(paths):
    show("Milliseconds (and times the first row)", SCORERS)
    show("---", ["---"] * len(SCORERS))
    first = None
    for chains, steps in SHAPES:
        times = [milliseconds(scorer, *invented(chains, steps)) for scorer in SCORERS]
        first = first or times
        cells = [f"{taken:.1f} ({taken / base:.0f}×)" for taken, base in zip(times, first, strict=True)]
        show(f"{chains} chains of {steps} steps", cells)
    for path in paths:
        requests = [(row.question, row.samples()) for row in read_recording(path)[::5]]
        medians = (statistics.median(milliseconds(s, *request, 3) for request in requests) for s in SCORERS)
        show(f"{path.name.partition('.')[0]}, median", [f"{median:.1f}" for median in medians])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path)
    main(parser.parse_args().recordings)
