"""Accuracy against cost: of a policy, and of the simple strategies that it has to beat.

Costs are in tokens of the small model. A token of the large model costs `price_ratio` of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from allroads.evaluation.statistics import Estimate, estimate, ratio


class Served(NamedTuple):
    """How one question went under one strategy."""

    right: float
    small_tokens: float
    large_tokens: float


@dataclass(frozen=True, slots=True)
class Point:
    accuracy: Estimate
    cost: Estimate
    """As a share of always calling the large model."""


class CostModel:
    """Prices strategies on one set of questions. A strategy is one `Served` for each question."""

    def __init__(self, always_large: Sequence[Served], graded: Sequence[bool], price_ratio: float) -> None:
        self._large = np.asarray(always_large, dtype=float)
        self._graded = np.asarray(graded, dtype=float)
        self._price_ratio = price_ratio

    def _columns(self, strategy: ArrayLike) -> tuple[Any, Any]:
        right, small_tokens, large_tokens = np.asarray(strategy, dtype=float).T
        return right, small_tokens + self._price_ratio * large_tokens

    def place(self, strategy: ArrayLike) -> tuple[float, float]:
        """Cost and accuracy, without intervals."""
        right, spent = self._columns(strategy)
        return float(ratio(spent, self._columns(self._large)[1])), float(ratio(right, self._graded))

    def point(self, strategy: ArrayLike) -> Point:
        right, spent = self._columns(strategy)
        accuracy = estimate(ratio, right, self._graded)
        cost = estimate(ratio, spent, self._columns(self._large)[1])
        assert accuracy
        assert cost
        return Point(accuracy, cost)

    def gain_over_coin_toss(self, strategy: ArrayLike, always_small: ArrayLike) -> Estimate:
        """Accuracy beyond that of sending questions to either model at random, at the same cost."""

        def gain(*columns: Any) -> Any:
            right, spent, small_right, small_spent, large_right, large_spent, graded = np.sum(
                columns, axis=-1
            )
            span = large_spent - small_spent
            # Where the large model is the cheaper one, every budget buys all of it.
            share = np.where(span > 0, np.clip((spent - small_spent) / np.where(span > 0, span, 1), 0, 1), 1)
            return ratio(
                (right - small_right - share * (large_right - small_right))[..., None], graded[..., None]
            )

        columns = (column for each in (strategy, always_small, self._large) for column in self._columns(each))
        found = estimate(gain, *columns, self._graded)
        assert found
        return found

    def break_even(self, strategy: ArrayLike) -> float | None:
        """The price ratio above which the strategy costs less than always-large; None if there is none."""
        _, small_tokens, large_tokens = np.sum(strategy, axis=0)
        saved = self._large[:, 2].sum() - large_tokens
        return float(small_tokens / saved) if saved > 0 else None


def followed_by(first: ArrayLike, second: ArrayLike, weights: ArrayLike) -> Any:
    """Pay for `first`; then, with each question's weight as the chance, pay for `second` and serve that."""
    before, after = np.asarray(first, dtype=float), np.array(second, dtype=float)
    after[:, 0] -= before[:, 0]
    return before + np.asarray(weights, dtype=float)[:, None] * after


def oracle(small: ArrayLike, large: ArrayLike) -> Any:
    """Escalate exactly the questions that the small model gets wrong and the large one right."""
    return followed_by(small, large, np.asarray(large)[:, 0] > np.asarray(small)[:, 0])


def lowest(confidences: Sequence[float], share: float) -> Any:
    """Each question's chance of being among the least confident `share`, ties broken at random."""
    _, group, sizes = np.unique(np.round(confidences, 9), return_inverse=True, return_counts=True)
    below = np.cumsum(sizes) - sizes
    return np.clip((share * len(group) - below) / sizes, 0, 1)[group]
