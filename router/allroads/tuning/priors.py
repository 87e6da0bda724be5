"""What is believed of each weight before any question is seen. This is what lets a few hundred be enough."""

from collections.abc import Mapping

import numpy as np

from allroads.confidence.fused.weights import VOTE_FEATURES
from allroads.policy.tuned.settings import FUSED
from allroads.tuning.dataset import TrainingSet
from allroads.tuning.feature_table import Array

# Standard deviations in log odds, by the start of a feature's name: for which answer is right, and for
# whether a second try is. The latter are narrow, since the differences that matter there are slight.
_WIDTHS = {
    "bias": (3.0, 3.0),
    "votes": (2.0, 1.0),
    "share": (2.0, 2.0),
    "lone sample": (2.0, 2.0),
    "samples": (1.0, 0.5),
    "unanswered": (1.0, 0.4),
    "fractional": (1.0, 0.3),
    "from": (0.6, 0.15),
    "both": (0.35, 0.0),
    "own length": (0.6, 0.15),
    "reply length": (0.6, 0.45),
    "prompt length": (0.4, 0.2),
    "says": (0.3, 0.2),
    FUSED: (0.4, 0.3),
}
_TOKEN_WIDTHS = {"bias": 100.0, "prompt length": 0.5, "reply length": 0.5, "share": 0.4, "lone sample": 0.4}
# The policy's own features already say what these do.
_SAID_ALREADY = (*VOTE_FEATURES, "numeric_agreement", "pathweight", "length")
_NONE = 1e-6


def answer_prior(training: TrainingSet, fused_weights: Mapping[str, float]) -> tuple[Array, Array]:
    """Widths and centres. The fused scorer's features start from the weights that it has for them."""
    known = {FUSED + name: weight for name, weight in fused_weights.items() if name not in _SAID_ALREADY}
    return _widths(training, 0), np.array([known.get(name, 0.0) for name in training.names])


def second_try_widths(training: TrainingSet) -> Array:
    return _widths(training, 1)


def token_widths(training: TrainingSet) -> Array:
    return np.array([_TOKEN_WIDTHS.get(name, _NONE) for name in training.names])


def _widths(training: TrainingSet, column: int) -> Array:
    def width(name: str) -> float:
        return next(widths[column] for start, widths in _WIDTHS.items() if name.startswith(start)) or _NONE

    return np.array([width(name) for name in training.names])
