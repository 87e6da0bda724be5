"""Fit the fused scorer to recordings, and judge it on each with that one left out of the fit.

python benchmarks/fusion_report.py RECORDING... [--output weights.json]
"""

import argparse
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from allroads.confidence.assessor import Assessor
from allroads.confidence.scoring.fused import FEATURES, VOTE_FEATURES, FusedWeights, shipped_weights
from allroads.confidence.scoring.matchers import MatcherName
from allroads.confidence.settings import ScoringSettings
from allroads.errors import AllroadsError, InputError
from allroads.fitting.regression import fit_logistic
from allroads.offline.recording.format import RecordedRequest, read_recording
from allroads.offline.recording.marking import Marking
from allroads.offline.statistics import auroc, ece

FEW_SAMPLES = (1, 2, 3, 4)

# Ridge penalties, on the weights of standardised features.
_PENALTY_WITHOUT_PRIOR = 0.05
"""Relative to the mean loss, so more questions do not weaken it: the next task will differ anyway."""
_PENALTY_WITH_PRIOR = 25.0
"""Relative to the summed loss, so that more questions can move the weights further."""
_VOTE_PENALTY_SHARE = 0.02
"""The share of the penalty that falls on the intercept and the vote, which matter on every task."""


@dataclass(frozen=True, slots=True)
class SampleSet:
    """Some of one question's samples, with their distinct answers in order of first appearance."""

    question: int
    drawn: int
    is_whole: bool
    """Whether these are all the question's samples."""
    features: list[dict[str, float]]
    votes: list[int]
    pathweights: list[float]
    right: list[bool]


def sample_sets(rows: Sequence[RecordedRequest], matcher: MatcherName = "lexical") -> Iterator[SampleSet]:
    """Yields, for each question that can be graded, all its samples and some smaller random subsets."""
    settings = ScoringSettings(matcher=matcher)
    for index, row in enumerate(rows):
        marking, assessor, samples = Marking(row), Assessor(row.asked, settings), row.samples()
        if not marking.can_grade:
            continue
        rng = random.Random(index)
        every = range(len(samples))
        for picks in (every, *(rng.sample(every, count) for count in FEW_SAMPLES if count < len(samples))):
            chosen = [samples[pick] for pick in picks]
            fused, weighed = (
                sorted(assessor.assess(chosen, scorer=scorer).candidates, key=lambda answer: answer.samples)
                for scorer in ("fused", "pathweight")
            )
            yield SampleSet(
                index,
                len(chosen),
                picks is every,
                [answer.features for answer in fused],
                [len(answer.samples) for answer in fused],
                [answer.confidence for answer in weighed],
                [marking.right_sample(picks[answer.samples[0]]) for answer in fused],
            )


def fit_weights(
    features: Sequence[Mapping[str, float]],
    right: Sequence[bool],
    *,
    prior: FusedWeights | None = None,
    counts: ArrayLike | None = None,
) -> FusedWeights:
    """A ridge logistic fit to answers' features and whether those answers were right.

    With a `prior`, the weights stay near it unless the data insist, which suits one task of a few hundred
    questions. `counts` says how much of a question each answer stands for.
    """
    table = np.array([[answer[name] for name in FEATURES] for answer in features])
    counted = np.ones(len(right)) if counts is None else np.asarray(counts)
    shares = counted / counted.sum()
    means = shares @ table
    spreads = np.maximum(np.sqrt(shares @ (table - means) ** 2), 0.05)
    design = np.column_stack([np.ones(len(table)), (table - means) / spreads])
    start = np.array([prior.coefficients.get(name, 0.0) if prior else 0.0 for name in FEATURES])
    centre = np.array([(prior.intercept if prior else 0.0) + start @ means, *(start * spreads)])
    penalties = np.array(
        [_VOTE_PENALTY_SHARE, *(_VOTE_PENALTY_SHARE if name in VOTE_FEATURES else 1.0 for name in FEATURES)]
    )
    penalties *= _PENALTY_WITH_PRIOR if prior else _PENALTY_WITHOUT_PRIOR * counted.sum()
    weights = fit_logistic(design, np.array(right), counted, penalties**-0.5, centre)
    slopes = weights[1:] / spreads
    return FusedWeights(
        intercept=round(float(weights[0] - slopes @ means), 3),
        coefficients={name: round(float(slope), 3) for name, slope in zip(FEATURES, slopes, strict=True)},
    )


def fit_recordings(
    recordings: Sequence[Sequence[SampleSet]], prior: FusedWeights | None = None
) -> FusedWeights:
    """Fits weights to several recordings. Each counts equally, and so does each question within it."""
    features, right, counts = [], [], []
    questions = np.mean([len({sample_set.question for sample_set in recording}) for recording in recordings])
    for recording in recordings:
        for sample_set in recording:
            features += sample_set.features
            right += sample_set.right
            counts += [questions / len(recording)] * len(sample_set.right)
    return fit_weights(features, right, prior=prior, counts=counts)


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
