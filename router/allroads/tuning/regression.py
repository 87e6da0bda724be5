"""Regressions with a Gaussian prior of its own centre and width on each weight.

scikit-learn has no conditional logit, and no prior that is centred elsewhere than at 0.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from allroads.tuning.feature_table import Array, States

_NEWTON_STEPS = 25
_LONGEST_STEP = 2.0


def fit_choice(states: States, counts: Array, widths: Array, centre: Array) -> Array:
    """A conditional logit of which row of each request is the truth. Request i counts `counts[i]` times."""
    features = states.features.astype(float)
    features[states.starts] = 0
    truth = states.right.astype(float)
    truth[states.starts] = np.add.reduceat(truth, states.starts) == 0
    # Two spellings that were left apart can both be right.
    truth /= np.add.reduceat(truth, states.starts)[states.owners]
    row_counts = counts[states.owners]

    def slopes(weights: Array) -> tuple[Array, Array]:
        chances = states.chances(centre + weights)
        weighted = features * chances[:, None]
        means = np.add.reduceat(weighted, states.starts)
        curvature = (weighted.T * row_counts) @ features - (means.T * counts) @ means
        return features.T @ (row_counts * (truth - chances)), curvature

    return centre + _maximise(slopes, widths)


def fit_logistic(
    features: Array, truths: Array, counts: Array, widths: Array, centre: Array | float = 0
) -> Array:
    features, truths, counts = features[counts > 0].astype(float), truths[counts > 0], counts[counts > 0]

    def slopes(weights: Array) -> tuple[Array, Array]:
        chances = expit(features @ (centre + weights))
        curvature = (features.T * (counts * chances * (1 - chances))) @ features
        return features.T @ (counts * (truths - chances)), curvature

    return centre + _maximise(slopes, widths)


def fit_linear(features: Array, values: Array, counts: Array, widths: Array) -> Array:
    """Ridge regression. The widths are in units of the noise."""
    weighted = features.T * counts
    return np.asarray(np.linalg.solve(weighted @ features + np.diag(widths**-2.0), weighted @ values))


def _maximise(slopes: Callable[[Array], tuple[Array, Array]], widths: Array) -> Array:
    """Newton's method on a log-likelihood, given its gradient and its negated Hessian."""
    weights, precision = np.zeros(len(widths)), widths**-2.0
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = slopes(weights)
        step = np.linalg.solve(curvature + np.diag(precision), gradient - precision * weights)
        length = np.abs(step).max()
        weights += step * _LONGEST_STEP / max(length, _LONGEST_STEP)
        if length < 0.01:
            break
    return weights
