"""Fits the cheapest plan that keeps a promise.

Run as a program, it reads a `FitInput` and writes the plan.
"""

import sys
from statistics import fmean
from typing import NamedTuple

import numpy as np

from allroads.confidence.scoring.fused import shipped_weights
from allroads.fitting.dataset import Dataset, PricesAndRoles
from allroads.fitting.search import FittedPlan, Target
from allroads.fitting.split import TrainingSplit
from allroads.promise import bound
from allroads.promise.plan import FitInput, PromisePlan

# The fit tries each of these chances of a spot check. More checks cost more, but each worse reply is
# then charged less.
_CHANCES = (bound.FLOOR, 0.15, 0.2, 0.3, 0.45, 0.6)
# A plan aims to be charged this share of the credit that it earns. The rest is for bad luck and drift.
_PLANNED_SHARE = 0.85
_MAX_WAVES = 4
# A plan must cost under this share of using only the large model, since training cases and overfitting use up
# a smaller saving.
_MAX_COST = 0.92
OTHER_PERCENTS = (2, 5, 10, 15, 20, 25, 30, 40, 50)
"""The promises to suggest in place of one that saves nothing."""


class _Option(NamedTuple):
    cost: float
    chance: float
    cost_weight: float


def fit_plan(given: FitInput) -> PromisePlan:
    """Fit a policy to the cases, and choose the chance of a spot check that makes it cheapest."""
    prices = PricesAndRoles(given.prices, given.large_price, given.ladder, given.open_ended)
    dataset, percent = Dataset(given.cases, prices), given.max_worse_percent
    everything = np.ones(len(given.cases), dtype=bool)
    split = TrainingSplit.of(dataset, everything, shipped_weights().coefficients, given.start)
    fit = FittedPlan.of(split, _accuracy_target(percent, _CHANCES[1]), _MAX_WAVES)
    check_cost = 1 + fmean(case.grading_usd for case in given.cases) / dataset.typical.large_call_usd

    def cheapest_option(percent: float) -> _Option:
        options = [_Option(1.0, 1.0, 0.0)]
        for chance in _CHANCES:
            cost_weight, result = (target := _accuracy_target(percent, chance)).find_cost_weight(fit.result)
            if target.slack(result) >= 0:
                options.append(
                    _Option(result.cost + chance * (1 - result.escalated) * check_cost, chance, cost_weight)
                )
        return min(options)

    if (best := cheapest_option(percent)).cost < _MAX_COST:
        tuning = fit.simulator.tuning(fit.plan, best.cost_weight, None)
        return PromisePlan(tuning=tuning, chance=best.chance, cases=given.total_cases, cost=best.cost)
    saving = (
        other for other in OTHER_PERCENTS if other > percent and cheapest_option(other).cost < _MAX_COST
    )
    return PromisePlan(
        tuning=fit.tuning(None), chance=1, cases=given.total_cases, cost=1, would_save_at=next(saving, None)
    )


def _accuracy_target(percent: float, chance: float) -> Target:
    """The share of worse replies that the policy may accept, given what each is charged on average."""
    return Target("max_accuracy_loss", _PLANNED_SHARE * percent / (chance * bound.charge(chance)))


if __name__ == "__main__":
    sys.stdout.write(fit_plan(FitInput.model_validate_json(sys.stdin.buffer.read())).model_dump_json())
