"""Fitting the chances and costs that a tuned policy goes by, to some of a dataset's questions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from allroads.policy.tuned.settings import Line, Outlook, SecondTry, Weights
from allroads.policy.tuned.stopping import Offer
from allroads.tuning import priors
from allroads.tuning.dataset import Dataset, TrainingSet
from allroads.tuning.feature_table import Array, States
from allroads.tuning.regression import fit_choice, fit_linear, fit_logistic

# One question's many choices of samples teach as much about answers as this many independent ones would.
_ANSWERS_A_QUESTION = 1.5
_USUAL_REPLIES = 0.98


@dataclass(frozen=True, slots=True)
class SecondTryFit:
    keeps: Array
    fixes: Array
    tokens: Array
    accuracy: float = 0.0
    follows: float = 0.0

    def offer(self, states: States, leaders: Array, confidence: Array, token_cost: float) -> Offer:
        features = states.features[leaders]
        right = confidence * expit(features @ self.keeps) + (1 - confidence) * expit(features @ self.fixes)
        tokens = states.prompt_tokens + np.maximum(1, features @ self.tokens)
        return Offer(right, token_cost * tokens, self.follows)

    def settings(self, names: Sequence[str]) -> SecondTry:
        return SecondTry(
            accuracy=round(self.accuracy, 3),
            keeps=named(self.keeps, names),
            fixes=named(self.fixes, names),
            follows=round(self.follows, 3),
            tokens=named(self.tokens, names),
        )


@dataclass(frozen=True, slots=True)
class Estimators:
    answer: Array
    large: SecondTryFit
    reflection: SecondTryFit | None


def fit_estimators(
    dataset: Dataset, training: TrainingSet, allowed: Array, fused_weights: Mapping[str, float]
) -> Estimators:
    """`allowed` is true for each question that may be learnt from."""
    states, questions = training.states, training.questions
    counts = allowed[questions] * len(dataset.cases) / len(questions)
    answer = fit_choice(states, _ANSWERS_A_QUESTION * counts, *priors.answer_prior(training, fused_weights))
    large = _fit_second_try(training, answer, dataset.large_right, dataset.large_tokens, counts)
    if not (reflections := dataset.reflections):
        return Estimators(answer, large, None)
    # A reflection was recorded for one answer, and says nothing of the others.
    counts = counts * reflections.recorded[questions] * (states.places[states.lead(answer)[0]] == 0)
    return Estimators(
        answer, large, _fit_second_try(training, answer, reflections.right, reflections.tokens, counts)
    )


def _fit_second_try(
    training: TrainingSet, answer: Array, right: Array, tokens: Array, counts: Array
) -> SecondTryFit:
    states, questions, widths = training.states, training.questions, priors.second_try_widths(training)
    leaders, confidence = states.lead(answer)
    features, was_right = states.features[leaders], states.right[leaders]
    written = tokens[questions] - states.prompt_tokens
    if counts.any():
        # A few runaway replies would raise the estimate of always-large, and the allowance with it.
        written = written.clip(max=np.quantile(written[counts > 0], _USUAL_REPLIES))
    fit = SecondTryFit(
        keeps=fit_logistic(features, right[questions], counts * was_right, widths),
        fixes=fit_logistic(features, right[questions], counts * ~was_right, widths),
        tokens=fit_linear(features, written, counts, priors.token_widths(training)),
    )
    chances = fit.offer(states, leaders, confidence, 1).right
    # Within one question, other samples move the confidence, and the second try's chance with it.
    moved, followed = (
        values - (np.bincount(questions, values) / np.bincount(questions))[questions]
        for values in (confidence, chances)
    )
    follows = fit_linear(moved[:, None], followed, counts, np.array([10.0]))[0]
    # The accuracy is the fit's and not the grades', or an unsampled request would look the better buy.
    return replace(fit, accuracy=float(counts @ chances / (counts.sum() or 1)), follows=float(follows))


def fit_outlook(before: Array, after: Array, overtaken: Array, counts: Array) -> Outlook:
    """How a wave took the confidence from `before` to `after`, and the old leader's chance to `overtaken`.

    New evidence leaves an answer's chance the same on average, so only a change of leader counts as a gain.
    Any other drift is the fit's own error, which is not worth buying.
    """
    centre = float(counts @ before / (counts.sum() or 1))
    basis, widths = np.column_stack([np.ones_like(before), before - centre]), np.array([100.0, 10.0])

    def line(coefficients: Array) -> Line:
        level, slope = coefficients
        return round(float(level - slope * centre), 3), round(float(level + slope * (1 - centre)), 3)

    doubt = np.maximum(1 - before, 1e-6)
    mends = fit_linear(basis, (after - overtaken) / doubt, counts * doubt, widths)
    shift = after - before - basis @ fit_linear(basis, after - before, counts, widths)
    rises = shift > 0
    up, down = (fit_linear(basis, shift, counts * side, widths) for side in (rises, ~rises))
    chance = fit_linear(basis, rises, counts, widths)
    return Outlook(mends=line(mends), chance_of_rise=line(chance), spread=line(up - down))


def named(weights: Array, names: Sequence[str]) -> Weights:
    rounded = {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}
    return {name: weight for name, weight in rounded.items() if weight}
