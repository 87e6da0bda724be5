"""What a policy is tuned for, and the search for the cost weight that meets it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from allroads.fitting.dataset import Array, Dataset
from allroads.fitting.simulate import Qualities, SimulatedOutcomes
from allroads.policy.tuned.settings import MAX_COST_WEIGHT, MIN_COST_WEIGHT

_HALVINGS = 9
# An accuracy target is met with this many standard errors to spare, since new requests will differ.
_SPARE_ERRORS = 0.5


@dataclass(frozen=True, slots=True)
class PlanMetrics:
    """How a plan does at one cost weight, as means over some rows."""

    quality_gap: float
    """Its quality minus the large model's."""
    gap_error: float
    """The standard error of `quality_gap`."""
    cost: float
    """As a share of always calling the large model."""
    escalated: float
    expected_loss: float

    @classmethod
    def of(
        cls, outcomes: SimulatedOutcomes, qualities: Qualities, dataset: Dataset, counted: Array
    ) -> "PlanMetrics":
        gaps, requests = (outcomes.quality - qualities.large)[counted], dataset.case_of_row[counted]
        always_large = dataset.large_cost[counted].mean()
        return cls(
            quality_gap=float(gaps.mean()),
            gap_error=float(gaps.std() / math.sqrt(np.count_nonzero(np.bincount(requests)))),
            cost=float(outcomes.cost[counted].mean() / always_large),
            escalated=float(outcomes.escalated[counted].mean()),
            expected_loss=float(outcomes.expected_loss[counted].mean()),
        )

    def objective(self, cost_weight: float) -> float:
        """What the plan search maximises."""
        return self.quality_gap - cost_weight * self.cost


@dataclass(frozen=True, slots=True)
class Target:
    """A limit on cost, on escalations or on lost quality."""

    kind: Literal["max_cost", "max_accuracy_loss", "escalate_percent", "expected_loss"]
    value: float
    """A share of always-large for a cost, and otherwise in percent or points."""

    @property
    def limits_spending(self) -> bool:
        return self.kind in ("max_cost", "escalate_percent")

    def slack(self, result: PlanMetrics) -> float:
        """How far inside the target a result lies. Negative if it misses."""
        if self.kind == "max_cost":
            return self.value - result.cost
        if self.kind == "escalate_percent":
            return self.value / 100 - result.escalated
        if self.kind == "expected_loss":
            return self.value / 100 - result.expected_loss
        return result.quality_gap - _SPARE_ERRORS * result.gap_error + self.value / 100

    def find_cost_weight(self, metrics_at: Callable[[float], PlanMetrics]) -> tuple[float, PlanMetrics]:
        """Bisect for the cost weight that just meets the target, or else the one that comes nearest."""
        safe, wanted = (
            (MAX_COST_WEIGHT, MIN_COST_WEIGHT) if self.limits_spending else (MIN_COST_WEIGHT, MAX_COST_WEIGHT)
        )
        if self.slack(result := metrics_at(wanted)) >= 0:
            return wanted, result
        result = metrics_at(safe)
        for _ in range(_HALVINGS):
            middle = math.sqrt(safe * wanted)
            if self.slack(found := metrics_at(middle)) >= 0:
                safe, result = middle, found
            else:
                wanted = middle
        return safe, result
