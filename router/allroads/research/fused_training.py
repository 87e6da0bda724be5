"""Fits the weights of the fused scorer to recordings. `benchmarks/fusion_report.py` runs it."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from allroads.confidence.assessor import Assessor
from allroads.confidence.scoring.fused import FEATURES, VOTE_FEATURES, FusedWeights
from allroads.confidence.scoring.matchers import MatcherName
from allroads.confidence.settings import ScoringSettings
from allroads.fitting.regression import fit_logistic
from allroads.offline.recording.format import RecordedRequest
from allroads.offline.recording.marking import Marking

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
