"""Holding a budget on live traffic, by raising the price after overspending and lowering it after thrift.

The accounts are a route's windows, so replicas share them. They are in tokens weighted by the price ratio,
so no prices need be configured.
"""

import hashlib
import math

from allroads.policy.moves import History, Window
from allroads.policy.tuned.settings import HIGHEST_PRICE, LOWEST_PRICE, Tuning

# The debt, in large calls, that multiplies the price by e on a new route. It grows with the window.
_STIFFNESS = 4.0
_GROWTH = 0.5
# Savings that are kept in hand, as a share of the stiffness, so that the budget is a ceiling and not a mean.
_RESERVE = 0.4
# What was tuned counts for this many requests, or large calls, when set against what is seen in service.
_IMAGINED_REQUESTS = 30
_IMAGINED_LARGE_CALLS = 50
_MARGIN = 0.98


class Budget:
    def __init__(self, tuning: Tuning) -> None:
        self._tuned_price = tuning.price
        self._hold = tuning.hold
        # A route that is given another policy starts new accounts.
        self._prefix = hashlib.sha256(tuning.model_dump_json().encode()).hexdigest()[:8]

    def price(self, history: History) -> float:
        if self._hold is None or not (requests := len(self._window(history, "large"))):
            return self._tuned_price
        stiffness = _STIFFNESS + _GROWTH * math.sqrt(requests)
        debt, reserve = requests * self._overspending(history), _RESERVE if self._hold.max_cost else 0.0
        # Starting from the recent prices, not the tuned one, leaves no standing debt after a lasting drift.
        usual = _shrunk_mean(self._window(history, "price"), _IMAGINED_REQUESTS)
        log_price = math.log(self._tuned_price) + usual + debt / stiffness + reserve
        return max(LOWEST_PRICE, math.exp(min(log_price, math.log(HIGHEST_PRICE))))

    def book(self, history: History, price: float, small: float, large: float, escalated: bool) -> None:
        """Enter a request at its verdict, so that large calls still under way are counted.

        `small` is what the small models cost, and `large` what the large one is expected to, called or not.
        """
        # With nothing left that is worth buying, savings would pile up and be spent in a burst later.
        if self._hold is None or (price <= LOWEST_PRICE and not escalated):
            return
        if self._hold.max_cost is None:
            small, large = 0.0, 1.0
        entries = {
            "small": small,
            "large": large,
            "escalated": large * escalated,
            "price": math.log(price / self._tuned_price),
        }
        for name, value in entries.items():
            self._window(history, name).add(value)

    def correct(self, history: History, expected: float, actual: float) -> None:
        """Enter what a large call turned out to cost."""
        if self._hold and self._hold.max_cost is not None:
            self._window(history, "expected").add(expected)
            self._window(history, "surprise").add(actual - expected)

    def _overspending(self, history: History) -> float:
        """The mean excess of a request over its allowance, in large calls of today's size."""
        assert self._hold
        small, large, escalated = (self._window(history, n).mean() for n in ("small", "large", "escalated"))
        if self._hold.max_cost is None:
            return escalated - (self._hold.escalate_percent or 0) / 100
        surprises, expected = self._window(history, "surprise"), self._window(history, "expected").mean() or 1
        paid = escalated * (1 + surprises.mean() / expected)
        # The calls that were not made can only be estimated, hence the margin.
        avoided = (large - escalated) * (1 + _shrunk_mean(surprises, _IMAGINED_LARGE_CALLS) / expected)
        return (small + paid) / (paid + _MARGIN * avoided) - self._hold.max_cost

    def _window(self, history: History, name: str) -> Window:
        return history.window(f"{self._prefix} {name}")


def _shrunk_mean(window: Window, imagined_zeros: int) -> float:
    return window.mean() * len(window) / (len(window) + imagined_zeros)
