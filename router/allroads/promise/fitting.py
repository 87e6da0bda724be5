"""The cheapest plan that keeps a promise. As a program, it reads `FitInput` and writes a `PromisePlan`."""

import sys
from statistics import fmean
from typing import NamedTuple

import numpy as np

from allroads.confidence.scoring.fused.weights import shipped_weights
from allroads.fitting.dataset import Dataset, PricesAndRoles
from allroads.fitting.estimators import TrainingSplit
from allroads.fitting.search import FittedPlan
from allroads.fitting.targets import Target
from allroads.promise import bound
from allroads.promise.plan import FitInput, PromisePlan

# More checks cost more, but each worse reply is then charged less, and fewer are served.
_CHANCES = (bound.FLOOR, 0.15, 0.2, 0.3, 0.45, 0.6)
# The share of its earnings that a plan means to be charged. The rest is for bad luck and for drift.
_PLANNED = 0.85
_MAX_WAVES = 4
# Studies and the fit's own optimism take the rest.
_WORTHWHILE = 0.92
OTHER_PERCENTS = (2, 5, 10, 15, 20, 25, 30, 40, 50)


class _Option(NamedTuple):
    cost: float
    chance: float
    price: float


def fit_plan(homework: FitInput) -> PromisePlan:
    terms = PricesAndRoles(homework.prices, homework.large_price, homework.ladder, homework.open_ended)
    dataset, percent = Dataset(homework.cases, terms), homework.max_worse_percent
    everything = np.ones(len(homework.cases), dtype=bool)
    lesson = TrainingSplit.of(dataset, everything, shipped_weights().coefficients, homework.start)
    fit = FittedPlan.of(lesson, _target(percent, _CHANCES[1]), _MAX_WAVES)
    checking = 1 + fmean(case.grading_usd for case in homework.cases) / dataset.typical.large_call_usd

    def cheapest(percent: float) -> _Option:
        options = [_Option(1.0, 1.0, 0.0)]
        for chance in _CHANCES:
            price, result = (target := _target(percent, chance)).find_cost_weight(fit.result)
            if target.slack(result) >= 0:
                options.append(
                    _Option(result.cost + chance * (1 - result.escalated) * checking, chance, price)
                )
        return min(options)

    if (best := cheapest(percent)).cost < _WORTHWHILE:
        tuning = fit.simulator.tuning(fit.plan, best.price, None)
        return PromisePlan(tuning=tuning, chance=best.chance, cases=homework.studied, cost=best.cost)
    saving = (other for other in OTHER_PERCENTS if other > percent and cheapest(other).cost < _WORTHWHILE)
    return PromisePlan(
        tuning=fit.tuning(None), chance=1, cases=homework.studied, cost=1, would_save_at=next(saving, None)
    )


def _target(percent: float, chance: float) -> Target:
    """Each worse reply that the policy accepts is charged this much on average."""
    return Target("max_accuracy_loss", _PLANNED * percent / (chance * bound.charge(chance)))


if __name__ == "__main__":
    sys.stdout.write(fit_plan(FitInput.model_validate_json(sys.stdin.buffer.read())).model_dump_json())
