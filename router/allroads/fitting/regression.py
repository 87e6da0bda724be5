"""Regressions with a Gaussian prior of its own centre and width on each weight.

scikit-learn has no model of rival answers, and no prior that is centred elsewhere than at 0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from allroads.fitting.dataset import Array, FeatureTable

_NEWTON_STEPS = 25
_LONGEST_STEP = 2.0
_CONVERGED = 0.02
# Hard requests make all their replies wrong, which hides what tells one reply from another. So the fit
# also learns which of two rivals is the better, and gives that this much of the weight.
_CONTRASTS = 0.75

Derivatives = tuple[Array, Array]
"""The gradient of a log-likelihood, and its negated Hessian."""


class Posterior(NamedTuple):
    weights: Array
    precision: Array

    def evidence_for(self, columns: Array, widths: Array, centre: Array) -> float:
        """The log Bayes factor for these weights against their being 0, by the Savage–Dickey ratio."""
        covariance = np.linalg.inv(self.precision)[np.ix_(columns, columns)]
        weights, widths, centre = self.weights[columns], widths[columns], centre[columns]
        after = weights @ np.linalg.solve(covariance, weights) + np.linalg.slogdet(covariance)[1]
        return float(after - np.square(centre / widths).sum() - 2 * np.log(widths).sum()) / 2


def fit_answers(
    tables: Sequence[FeatureTable],
    names: Sequence[str],
    count: float,
    rivalry: float,
    widths: Array,
    centre: Array,
) -> Posterior:
    """The weights of the policy's `chances`. Each trial of each table counts `count` times."""
    parts = [_answer_derivatives(table, names, count, rivalry) for table in tables]

    def derivatives(weights: Array) -> Derivatives:
        gradients, curvatures = zip(*(part(weights) for part in parts), strict=True)
        return np.sum(gradients, axis=0), np.sum(curvatures, axis=0)

    return _maximise(derivatives, widths, centre)


def _answer_derivatives(
    table: FeatureTable, names: Sequence[str], count: float, rivalry: float
) -> Callable[[Array], Derivatives]:
    matrix, quality = table.matrix(names), table.quality
    same: Array = np.moveaxis(np.array(table.inputs.same), -1, 0)
    shares = np.array(table.inputs.answered).T / np.maximum(same.sum(axis=2), 1)
    rivals = (1 - same) * shares[:, None, :]
    counts = count * _discounted(shares)
    pairs = _discounted((rivals * shares[:, :, None]).reshape(len(matrix), -1) / 2).reshape(rivals.shape)
    wins = 2 * _CONTRASTS * count * pairs * quality[:, :, None] * (1 - quality[:, None, :])
    rows, winners, losers = np.nonzero(wins)
    contrasts = matrix[rows, winners] - matrix[rows, losers]

    def derivatives(weights: Array) -> Derivatives:
        scores, moving = matrix @ weights, matrix
        if rivalry and len(rows):
            odds = rivalry * rivals * np.exp(scores.clip(max=50))[:, None, :]
            moving = matrix - (odds / (1 + odds.sum(axis=2, keepdims=True))) @ matrix
        flat = moving.reshape(-1, len(names))
        own = _logistic_derivatives(
            flat, table.chances(scores, rivalry).ravel(), quality.ravel(), counts.ravel()
        )
        between = _logistic_derivatives(contrasts, expit(contrasts @ weights), 1, wins[rows, winners, losers])
        return own[0] + between[0], own[1] + between[1]

    return derivatives


def _discounted(counts: Array) -> Array:
    """The answers to one request are far from independent, so n of them count as the root of n."""
    return np.asarray(counts / np.sqrt(np.maximum(counts.sum(axis=1, keepdims=True), 1)))


def fit_logistic(
    features: Array, truths: Array, counts: Array, widths: Array, centre: Array | float = 0
) -> Array:
    features, truths, counts = features[counts > 0].astype(float), truths[counts > 0], counts[counts > 0]

    def derivatives(weights: Array) -> Derivatives:
        return _logistic_derivatives(features, expit(features @ weights), truths, counts)

    return _maximise(derivatives, widths, centre).weights


def fit_linear(features: Array, values: Array, counts: Array, widths: Array) -> Array:
    """Ridge regression. The widths are in units of the noise."""
    weighted = features.T * counts
    return np.asarray(np.linalg.solve(weighted @ features + np.diag(widths**-2.0), weighted @ values))


def _logistic_derivatives(features: Array, chances: Array, truths: Array | int, counts: Array) -> Derivatives:
    curvature = (features.T * (counts * chances * (1 - chances))) @ features
    return features.T @ (counts * (truths - chances)), curvature


def _maximise(derivatives: Callable[[Array], Derivatives], widths: Array, centre: Array | float) -> Posterior:
    """By Newton's method."""
    weights, prior = np.zeros(len(widths)) + centre, widths**-2.0
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = derivatives(weights)
        precision = curvature + np.diag(prior)
        step = np.linalg.solve(precision, gradient - prior * (weights - centre))
        length = np.abs(step).max()
        weights += step * _LONGEST_STEP / max(length, _LONGEST_STEP)
        if length < _CONVERGED:
            break
    return Posterior(weights, precision)
