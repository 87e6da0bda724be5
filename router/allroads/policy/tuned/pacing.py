"""Keeping to a target on live traffic, by moving the price against the debt that has built up.

The accounts are a route's windows, so replicas share them. They are kept at the prices in the policy's
file.
"""

import hashlib
import math
from typing import NamedTuple

from allroads.policy.protocol import History, Window
from allroads.policy.tuned.settings import MAX_COST_WEIGHT, MIN_COST_WEIGHT, ServingTarget, Tuning

# The debt, in large calls, that moves the price by a factor of e on a new route. It grows with the window.
_STIFFNESS = 3.0
_GROWTH = 0.4
# Debt moves it this many times as fast as credit does.
_URGENCY = 2.5
# With credit to spare, the price moves no further than this factor from the tuned one.
_MOST_LENIENT = 4.0
# A cost is a ceiling and not a mean, so this many large calls, and this share of the budget, stay in hand.
_RESERVE = 0.7
_MARGIN = 0.02
# What was tuned counts for this many requests when set against those seen in service.
_PRIOR_REQUESTS = 30
# Likewise for the size of large calls. Dearer ones would raise the allowance, and may be dear only because
# they were hard, so they are believed very slowly.
_PRIOR_CALLS_IF_CHEAPER = 15
_PRIOR_CALLS_IF_DEARER = 800


class ExpectedRequest(NamedTuple):
    """One request, as expected at its verdict. Costs are in typical large calls."""

    small: float
    """Of every call but the large model's."""
    large: float
    """What the large model costs, called or not."""
    escalated: bool
    loss: float
    """The chance of a right answer that is given up against the large model."""


class Pacer:
    def __init__(self, tuning: Tuning) -> None:
        self._tuned_weight = tuning.price
        self._hold = hold = tuning.hold
        # Debt raises the price of a budget for spending, and lowers that of a budget for lost accuracy.
        self._direction = -1 if hold and hold.expected_loss is not None else 1
        # A route that is given another policy starts new accounts.
        self._prefix = hashlib.sha256(tuning.model_dump_json().encode()).hexdigest()[:8]

    def cost_weight(self, history: History) -> float:
        return _bounded(self._tuned_weight * math.exp(self._direction * self._strictness(history)))

    def record_request(self, history: History, entry: ExpectedRequest) -> None:
        """Called at the verdict, so that large calls still under way are counted."""
        if self._hold is None:
            return
        strictness = self._strictness(history)
        used, is_training = self._use(self._hold, entry)
        # Credit that nothing is worth spending on would pile up, and go in a burst later.
        if strictness <= -math.log(_MOST_LENIENT) and used < is_training:
            return
        values = {"excess": used - is_training, "strictness": strictness}
        if self._hold.max_cost is not None:
            values |= {"large": entry.large, "escalated": float(entry.escalated)}
        for name, value in values.items():
            self._window(history, name).add(value)

    def record_large_cost(self, history: History, expected: float, actual: float) -> None:
        """Enter what a large call turned out to cost."""
        if self._hold and self._hold.max_cost is not None:
            self._window(history, "surprise").add(actual - expected)

    def _use(self, hold: ServingTarget, entry: ExpectedRequest) -> tuple[float, float]:
        """What a request takes and what it is allowed, in large calls."""
        if hold.expected_loss is not None:
            return entry.loss / self._tuned_weight, hold.expected_loss / 100 / self._tuned_weight
        if hold.max_cost is not None:
            return entry.small + entry.large * entry.escalated, (1 - _MARGIN) * hold.max_cost * entry.large
        return entry.escalated, (hold.escalate_percent or 0) / 100

    def _strictness(self, history: History) -> float:
        """The logarithm of the factor by which the price has moved, in the direction that debt moves it."""
        excess = self._window(history, "excess")
        if self._hold is None or not (requests := len(excess)):
            return 0.0
        debt = requests * excess.mean()
        if self._hold.max_cost is not None:
            debt = self._corrected(debt, requests, self._hold.max_cost, history) + _RESERVE
        # Starting from the recent prices, not the tuned one, leaves no standing debt after a lasting drift.
        usual = _shrunk_mean(self._window(history, "strictness"), _PRIOR_REQUESTS)
        stiffness = _STIFFNESS + _GROWTH * math.sqrt(requests)
        strictness = usual + debt / stiffness * (_URGENCY if debt > 0 else 1)
        return max(-math.log(_MOST_LENIENT), min(strictness, math.log(MAX_COST_WEIGHT / MIN_COST_WEIGHT)))

    def _corrected(self, debt: float, requests: int, share: float, history: History) -> float:
        """The debt in large calls of today's size, given how far off the expected sizes have been."""
        errors, escalated = self._window(history, "surprise"), self._window(history, "escalated").mean()
        error = errors.mean()
        shrunk_error = _shrunk_mean(errors, _PRIOR_CALLS_IF_DEARER if error > 0 else _PRIOR_CALLS_IF_CHEAPER)
        # The error is in the reply, so it is added to a call with a long prompt and not scaled up with it.
        debt += requests * ((1 - share) * escalated * error - share * (1 - escalated) * shrunk_error)
        return debt / (self._window(history, "large").mean() or 1)

    def _window(self, history: History, name: str) -> Window:
        return history.window(f"{self._prefix} {name}")


def _bounded(weight: float) -> float:
    return max(MIN_COST_WEIGHT, min(weight, MAX_COST_WEIGHT))


def _shrunk_mean(window: Window, prior_zeros: int) -> float:
    return window.mean() * len(window) / (len(window) + prior_zeros)
