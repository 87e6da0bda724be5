"""Tuned and ready-made policies beside the single models, on recordings with labels or gold answers.

python benchmarks/results.py RECORDING... [--targets 30 15] [--fit-base]

A policy is tuned by `allroads tune` on one half of a recording, and serves the other through the engine, as
in `allroads eval`. Every figure is the mean of the two halves. The best single model and the best mix are
chosen with hindsight, on the half that is measured.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import fusion_report
from recorded import name_of, priced_recording, print_table, tune

from allroads.offline.recording.marking import Marking
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.engine import replay
from allroads.offline.report.measure import Baselines, oracle_results, replay_results
from allroads.policy.settings import PolicySettings, load_policy

READY_MADE = "thrifty", "balanced", "careful"

Place = tuple[float, float]
"""Cost and quality, as shares."""


class Half:
    """Half of a recording, on which any strategy can be measured."""

    def __init__(self, recording: PricedRecording) -> None:
        self.recording = recording
        self._markings = [Marking(row) for row in recording.rows]
        self._baselines = baselines = Baselines.of_recording(recording, self._markings)
        self.always_large = baselines.cost_and_quality(baselines.large)
        self.oracle = baselines.cost_and_quality(oracle_results(recording, self._markings))

    def best_model(self, percent: float) -> Place:
        places = sorted(map(self._baselines.cost_and_quality, self._baselines.alone.values()))
        return max(
            [each for each in places if each[0] <= percent / 100] or places[:1], key=lambda each: each[1]
        )

    def best_mix(self, percent: float) -> Place:
        mix = self._baselines.best_mix(percent / 100)
        return mix.cost, mix.accuracy

    def served_by(self, policy: PolicySettings) -> Place:
        return self._baselines.cost_and_quality(
            replay_results(replay(self.recording, policy), self._markings)
        )


def all_samples(recording: PricedRecording) -> PolicySettings:
    """The shape of the paper's cascade, with our matcher: a recording holds no judge."""
    count = len(recording.rows[0].small)
    return PolicySettings.model_validate(
        {"samples": {"min": count, "max": count}, "escalate": {"lowest_percent": 15}}
    )


def measure(
    recording: PricedRecording, targets: Sequence[float], base: Sequence[str]
) -> Iterator[tuple[str, Place]]:
    def mean(places: Iterator[Place]) -> Place:
        costs, qualities = zip(*places, strict=True)
        return 100 * fmean(costs), 100 * fmean(qualities)

    def tuned_on(half: Half, target: float) -> PolicySettings:
        with tempfile.TemporaryDirectory() as folder:
            return load_policy(str(tune(half.recording, target, Path(folder), *base)), Path())

    middle = len(recording.rows) // 2
    halves = [
        Half(replace(recording, rows=rows)) for rows in (recording.rows[:middle], recording.rows[middle:])
    ]
    yield "Always large", mean(half.always_large for half in halves)
    for target in targets:
        crossed = zip(halves, reversed(halves), strict=True)
        yield (
            f"**Tuned for {target:g}**",
            mean(own.served_by(tuned_on(other, target)) for own, other in crossed),
        )
        yield f"Best model within {target:g}", mean(half.best_model(target) for half in halves)
        yield f"Best mix within {target:g}", mean(half.best_mix(target) for half in halves)
    untuned = {f"`{name}`": load_policy(name, Path()) for name in READY_MADE}
    for name, policy in (untuned | {"All samples, 15% escalated": all_samples(recording)}).items():
        yield name, mean(half.served_by(policy) for half in halves)
    yield "Oracle", mean(half.oracle for half in halves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--targets", type=float, nargs="+", default=[30], help="in percent of always-large")
    parser.add_argument(
        "--fit-base",
        action="store_true",
        help="for the recordings behind the shipped fused weights: start from weights fitted to the others",
    )
    options = parser.parse_args()
    recordings = {name_of(path): priced_recording(path) for path in options.recordings}
    sets = {
        name: [*fusion_report.sample_sets(each.rows)] for name, each in recordings.items() if options.fit_base
    }
    columns = []
    for name, recording in recordings.items():
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as base:
            if sets:
                weights = fusion_report.fit_recordings([own for other, own in sets.items() if other != name])
                print(json.dumps({"weights": weights.model_dump()}), file=base, flush=True)
            columns.append(dict(measure(recording, options.targets, ["--base", base.name] if sets else [])))
        print(name, columns[-1], file=sys.stderr, flush=True)
    rows = (
        [label, *(f"{own[label][1]:.1f} @ {own[label][0]:.0f}" for own in columns)] for label in columns[0]
    )
    print_table(["", *recordings], *rows)
    for target in options.targets:
        tuned, mix = f"**Tuned for {target:g}**", f"Best mix within {target:g}"
        gain = fmean(own[tuned][1] - own[mix][1] for own in columns)
        print(f"Over the best mix within {target:g}: {gain:+.2f}")


if __name__ == "__main__":
    main()
