"""Fit the fused scorer to recordings, and judge it on each with that one left out of the fit.

python benchmarks/fusion_report.py RECORDING... [--output weights.json]
"""

import argparse
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from allroads.confidence.scoring.fused import FusedWeights, shipped_weights
from allroads.errors import AllroadsError, InputError
from allroads.offline.recording.format import read_recording
from allroads.offline.statistics import auroc, ece
from allroads.research.fused_training import FEW_SAMPLES, SampleSet, fit_recordings, sample_sets

Scorer = Callable[[SampleSet], Sequence[float]]


def _vote(sample_set: SampleSet) -> list[float]:
    return [votes / sample_set.drawn for votes in sample_set.votes]


def _served(recording: Iterable[SampleSet], scorer: Scorer) -> tuple[list[bool], list[float]]:
    """Whether the vote's answer is right, and its score. Every scorer is judged on these same answers."""
    truths, scores = [], []
    for sample_set in recording:
        best = sample_set.votes.index(max(sample_set.votes)) if sample_set.votes else None
        truths.append(best is not None and sample_set.right[best])
        scores.append(0.0 if best is None else scorer(sample_set)[best])
    return truths, scores


def judge(recording: Sequence[SampleSet], weights: FusedWeights) -> dict[str, float]:
    """Figures in percent for one recording, given weights that were not fitted to it."""

    def fused(sample_set: SampleSet) -> list[float]:
        return weights.chances(sample_set.features)

    def gain(chosen: list[SampleSet]) -> float:
        return auroc(*_served(chosen, fused)) - auroc(*_served(chosen, _vote)) if chosen else np.nan

    halves = [[sample_set for sample_set in recording if sample_set.question % 2 == half] for half in (0, 1)]
    refitted = [fit_recordings([half], weights) for half in reversed(halves)]
    whole = [sample_set for sample_set in recording if sample_set.is_whole]
    figures = {
        "vote": auroc(*_served(whole, _vote)),
        "pathweight": auroc(*_served(whole, lambda sample_set: sample_set.pathweights)),
        "fused": auroc(*_served(whole, fused)),
        "gain": gain(whole),
        **{
            f"gain at {count}": gain([each for each in recording if each.drawn == count])
            for count in FEW_SAMPLES
        },
        "ECE": ece(*_served(whole, fused)),
        "ECE refitted": ece(
            *_served(whole, lambda sample_set: refitted[sample_set.question % 2].chances(sample_set.features))
        ),
    }
    return {name: 100 * float(figure) for name, figure in figures.items()}


def report(recordings: dict[str, list[SampleSet]]) -> str:
    """A Markdown table. One recording alone is judged with the shipped weights."""
    rows = {}
    for name, recording in recordings.items():
        others = [other for other in recordings.values() if other is not recording]
        rows[name] = judge(recording, fit_recordings(others) if others else shipped_weights())
    columns = list(next(iter(rows.values())))
    rows["mean"] = {column: float(np.mean([row[column] for row in rows.values()])) for column in columns}
    lines = [["Recording", *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(f"{figure:.1f}" for figure in row.values())] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _read(path: Path, options: argparse.Namespace) -> list[SampleSet]:
    rows = read_recording(path)
    if 0 < options.limit < len(rows):
        rows = random.Random(0).sample(rows, options.limit)
    found = list(sample_sets(rows, options.matcher))
    if len({sample_set.question % 2 for sample_set in found if sample_set.right}) < 2:
        raise InputError(f"{path} has too few questions with answers to fit and judge on")
    return found


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+", metavar="RECORDING")
    parser.add_argument("--output", type=Path, help="write the weights fitted to all the recordings")
    parser.add_argument("--matcher", default="lexical", choices=["exact", "lexical", "embedding", "nli"])
    parser.add_argument("--limit", type=int, default=0, help="use this many questions of each recording")
    options = parser.parse_args(arguments)
    try:
        recordings = {str(path).partition(".jsonl")[0]: _read(path, options) for path in options.recordings}
        print(report(recordings))
        if options.output:
            # One task is too little to learn from, so it only adjusts the shipped weights.
            prior = shipped_weights() if len(recordings) == 1 else None
            weights = fit_recordings(list(recordings.values()), prior)
            options.output.write_text(weights.model_dump_json(indent=2) + "\n")
    except (AllroadsError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
