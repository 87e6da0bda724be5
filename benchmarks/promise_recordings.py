"""Cost and true quality under a promise, on recordings with labels or gold answers.

python benchmarks/promise_recordings.py RECORDINGS/traffic/{tools,sql,code,rag,bios,trivia}.jsonl.gz \\
    RECORDINGS/{exams,folio,gsm8k-pool,gsm8k-llama8b,math-pool,mmlu-pro-pool}.jsonl.gz

It is the replay of `allroads eval --promise`. Prices are those of a prices.json beside the recording, or else
a ratio of 20. The perfect grader is made from the labels: it clears a reply that is at least as good as the
large model's. No real grader is that good, so its figures are an upper limit. It is priced as the large
model, and again as the cheapest middle model, or the cheapest small one where there is none.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from recorded import name_of, priced_recording, print_table

from allroads.config.routes import DEFAULT_POLICY, Promise
from allroads.offline.report.model import PromiseReplay
from allroads.offline.tuning.promise_cases import RecordedCase, read_recorded_case
from allroads.offline.tuning.promise_replay import PromiseSimulation
from allroads.policy.settings import load_policy

COLUMNS = [
    "Recording",
    "Promise %",
    "Warm-up: requests @ cost %",
    "Cost % after",
    "Worse %",
    "True quality %",
    "Always large",
    "Would save at",
]


def perfectly_graded(request: RecordedCase) -> RecordedCase:
    assert request.truths, "a request has no label and no gold answer"
    *cheap, large = request.truths
    return replace(request, verdicts=tuple("not_worse" if truth >= large else "worse" for truth in cheap))


def cells(found: PromiseReplay) -> list[str]:
    other = f"{found.would_save_at_percent:g}%" if found.would_save_at_percent else "none to 50%"
    figures = found.cost_percent, found.worse_percent, found.quality_percent, found.large_quality_percent
    return [
        f"{found.max_worse_percent:g}",
        f"{found.warm_up_requests:,} @ {found.warm_up_cost_percent:.0f}",
        *(f"{figure:.1f}" for figure in figures),
        other if found.saves_nothing else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--promises", type=float, nargs="+", default=[5, 10], help="in percent")
    options, settings = parser.parse_args(), load_policy(DEFAULT_POLICY, Path())
    tables: dict[str, list[list[str]]] = {}
    for path in options.recordings:
        recording = priced_recording(path)
        requests = [read_recorded_case(row, settings) for row in recording.rows]
        graded = [*map(perfectly_graded, requests)]
        cheap = [recording.prices[name] for name in recording.ladder or recording.prices]
        cheapest = min(cheap, key=lambda price: price.input + price.output)
        variants = {
            "By the comparer alone": (requests, None),
            "A perfect grader (an upper limit) at the large model's price": (graded, recording.large_price),
            "A perfect grader (an upper limit) at a cheaper model's price": (graded, cheapest),
        }
        for title, (marked, grader) in variants.items():
            simulation = PromiseSimulation(marked, recording, settings, grader)
            for percent in options.promises:
                row = [
                    name_of(path),
                    *cells(simulation.replay(Promise(max_worse_percent=percent))),
                ]
                tables.setdefault(title, []).append(row)
                print(title, *row, sep=" | ", file=sys.stderr, flush=True)
    for title, rows in tables.items():
        print(f"{title}:\n")
        print_table(COLUMNS, *rows)


if __name__ == "__main__":
    main()
