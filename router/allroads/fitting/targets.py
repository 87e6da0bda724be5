"""What a policy is tuned for, and the price that meets it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from allroads.fitting.dataset import Array, Dataset
from allroads.fitting.simulate import Grades, Outcomes
from allroads.policy.tuned.settings import HIGHEST_PRICE, LOWEST_PRICE

_HALVINGS = 9
# An accuracy target is met with this many standard errors to spare, since new requests will differ.
_SPARE_ERRORS = 0.5


@dataclass(frozen=True, slots=True)
class Result:
    """Means over some trials."""

    lead: float
    """Quality less the large model's."""
    lead_error: float
    cost: float
    """As a share of always calling the large model."""
    escalated: float
    expected_loss: float

    @classmethod
    def of(cls, outcomes: Outcomes, grades: Grades, dataset: Dataset, counted: Array) -> "Result":
        leads, requests = (outcomes.quality - grades.large)[counted], dataset.requests[counted]
        always_large = dataset.large_cost[counted].mean()
        return cls(
            lead=float(leads.mean()),
            lead_error=float(leads.std() / math.sqrt(np.count_nonzero(np.bincount(requests)))),
            cost=float(outcomes.cost[counted].mean() / always_large),
            escalated=float(outcomes.escalated[counted].mean()),
            expected_loss=float(outcomes.expected_loss[counted].mean()),
        )

    def merit(self, price: float) -> float:
        return self.lead - price * self.cost


@dataclass(frozen=True, slots=True)
class Target:
    kind: Literal["max_cost", "max_accuracy_loss", "escalate_percent", "expected_loss"]
    value: float
    """A share of always-large for a cost, and otherwise in percent or points."""

    @property
    def limits_spending(self) -> bool:
        return self.kind in ("max_cost", "escalate_percent")

    def slack(self, result: Result) -> float:
        """How far inside the target a result lies. Negative for one that misses."""
        if self.kind == "max_cost":
            return self.value - result.cost
        if self.kind == "escalate_percent":
            return self.value / 100 - result.escalated
        if self.kind == "expected_loss":
            return self.value / 100 - result.expected_loss
        return result.lead - _SPARE_ERRORS * result.lead_error + self.value / 100

    def find_price(self, result_at: Callable[[float], Result]) -> tuple[float, Result]:
        """The price that just meets the target, or else the one that comes nearest."""
        safe, wanted = (
            (HIGHEST_PRICE, LOWEST_PRICE) if self.limits_spending else (LOWEST_PRICE, HIGHEST_PRICE)
        )
        if self.slack(result := result_at(wanted)) >= 0:
            return wanted, result
        result = result_at(safe)
        for _ in range(_HALVINGS):
            middle = math.sqrt(safe * wanted)
            if self.slack(found := result_at(middle)) >= 0:
                safe, result = middle, found
            else:
                wanted = middle
        return safe, result
