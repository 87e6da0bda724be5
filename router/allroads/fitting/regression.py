"""Regressions with a separate Gaussian prior on each weight.

They are written here because scikit-learn has no model of rival answers, and no prior with a mean other than
0. Throughout, `counts` are sample weights.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from allroads.fitting.dataset import Array, FeatureTable

_NEWTON_STEPS = 25
_LONGEST_STEP = 2.0
_CONVERGED = 0.02
# On a hard request all replies are wrong, which hides the features that tell a right reply from a wrong one.
# So the fit also learns which of two rival answers is right, and gives those pairs this relative weight.
_CONTRASTS = 0.75

Derivatives = tuple[Array, Array]
"""The gradient of a log-likelihood, and its negated Hessian."""


class Posterior(NamedTuple):
    """The most probable weights, and the precision matrix of a Gaussian around them."""

    weights: Array
    precision: Array

    def evidence_for(self, columns: Array, prior_stds: Array, prior_means: Array) -> float:
        """The log Bayes factor for these weights against their being 0, by the Savage–Dickey ratio."""
        covariance = np.linalg.inv(self.precision)[np.ix_(columns, columns)]
        weights, prior_stds, prior_means = self.weights[columns], prior_stds[columns], prior_means[columns]
        after = weights @ np.linalg.solve(covariance, weights) + np.linalg.slogdet(covariance)[1]
        return float(after - np.square(prior_means / prior_stds).sum() - 2 * np.log(prior_stds).sum()) / 2


def fit_answers(
    tables: Sequence[FeatureTable],
    names: Sequence[str],
    count: float,
    rivalry: float,
    prior_stds: Array,
    prior_means: Array,
) -> Posterior:
    """Fit the weights of the policy's `chances`. Each row of each table has sample weight `count`."""
    parts = [_answer_derivatives(table, names, count, rivalry) for table in tables]

    def derivatives(weights: Array) -> Derivatives:
        gradients, curvatures = zip(*(part(weights) for part in parts), strict=True)
        return np.sum(gradients, axis=0), np.sum(curvatures, axis=0)

    return _maximise_posterior(derivatives, prior_stds, prior_means)


def _answer_derivatives(
    table: FeatureTable, names: Sequence[str], count: float, rivalry: float
) -> Callable[[Array], Derivatives]:
    matrix, quality = table.matrix(names), table.quality
    same: Array = np.moveaxis(np.array(table.inputs.same), -1, 0)
    shares = np.array(table.inputs.answered).T / np.maximum(same.sum(axis=2), 1)
    rivals = (1 - same) * shares[:, None, :]
    counts = count * _discount_correlated(shares)
    pairs = _discount_correlated((rivals * shares[:, :, None]).reshape(len(matrix), -1) / 2).reshape(
        rivals.shape
    )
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


def _discount_correlated(counts: Array) -> Array:
    """Scale down each row's sample weights: its n answers are correlated, so they count as the root of n."""
    return np.asarray(counts / np.sqrt(np.maximum(counts.sum(axis=1, keepdims=True), 1)))


def fit_logistic(
    features: Array, truths: Array, counts: Array, prior_stds: Array, prior_means: Array | float = 0
) -> Array:
    """Logistic regression. `truths` may lie anywhere from 0 to 1."""
    features, truths, counts = features[counts > 0].astype(float), truths[counts > 0], counts[counts > 0]

    def derivatives(weights: Array) -> Derivatives:
        return _logistic_derivatives(features, expit(features @ weights), truths, counts)

    return _maximise_posterior(derivatives, prior_stds, prior_means).weights


def fit_linear(features: Array, values: Array, counts: Array, prior_stds: Array) -> Array:
    """Ridge regression. The priors' deviations are in units of the noise."""
    weighted = features.T * counts
    return np.asarray(np.linalg.solve(weighted @ features + np.diag(prior_stds**-2.0), weighted @ values))


def _logistic_derivatives(features: Array, chances: Array, truths: Array | int, counts: Array) -> Derivatives:
    curvature = (features.T * (counts * chances * (1 - chances))) @ features
    return features.T @ (counts * (truths - chances)), curvature


def _maximise_posterior(
    derivatives: Callable[[Array], Derivatives], prior_stds: Array, prior_means: Array | float
) -> Posterior:
    """Find the most probable weights by Newton's method."""
    weights, prior = np.zeros(len(prior_stds)) + prior_means, prior_stds**-2.0
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = derivatives(weights)
        precision = curvature + np.diag(prior)
        step = np.linalg.solve(precision, gradient - prior * (weights - prior_means))
        length = np.abs(step).max()
        weights += step * _LONGEST_STEP / max(length, _LONGEST_STEP)
        if length < _CONVERGED:
            break
    return Posterior(weights, precision)
