"""A plan, with estimates fitted to just the requests that it will meet.

Choosing which models to ask, and in which wave.
"""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from statistics import median_low

from allroads.fitting.cases import Sources
from allroads.fitting.dataset import Dataset
from allroads.fitting.estimators import TrainingSplit, fit_policy
from allroads.fitting.simulate import Grades, Outcomes, Trials, WavePlan
from allroads.fitting.targets import Result, Target
from allroads.policy.tuned.settings import HIGHEST_PRICE, LOWEST_PRICE, ServingTarget, Tuning

_ROUNDS = 2
# A change of plan must bring this much quality, net of its cost. Smaller gains are mostly luck.
_LEAST_GAIN = 0.005
# A single model is the simpler thing to run, so it may be this much worse than a cascade, or dearer.
_AS_GOOD = 0.002
# The share of a grade that is as recorded. See `_steadied`.
_GRADED = 0.5
_RARELY = 0.01
_SHORTLIST = 2
_MOST_SAMPLES_AT_FIRST = 5
# Models are first ranked alone at this price, before the target's own is known.
_MIDDLING_PRICE = 0.5
_ASSORTED_SIZES = (2, 2, 3, 3, 4, 5, 2, 10) * 2


class PlanSearch:
    """Compares plans under one set of estimates, fitted to assorted choices of replies."""

    def __init__(self, lesson: TrainingSplit) -> None:
        self._dataset = dataset = lesson.dataset
        self._trials = Trials(lesson, fit_policy(lesson, _assorted(dataset), dataset.can_check))
        self._grades = _steadied(self._trials)
        self._result = cache(self._run)
        self._ranked = sorted(dataset.supply, key=lambda model: -self._merit(_alone(model), _MIDDLING_PRICE))

    def best_plan(self, target: Target, max_waves: int) -> tuple[WavePlan, bool]:
        """And whether it is one model that is to answer everything."""
        found: dict[WavePlan, tuple[float, Result]] = {}

        def price_of(plan: WavePlan) -> float:
            if plan not in found:
                found[plan] = target.find_price(partial(self._result, plan))
            return found[plan][0]

        # By turns: the price at which the plan meets the target, then the best plan at that price.
        starts = list(dict.fromkeys(self._starts(max_waves)))
        plan = max(starts, key=partial(self._merit, price=median_low(map(price_of, starts))))
        for _ in range(_ROUNDS):
            plan = self._improved(plan, price_of(plan), max_waves)
        price = price_of(plan)
        if meeting := [plan for plan, (_, result) in found.items() if target.slack(result) >= 0]:
            plan = max(meeting, key=lambda each: found[each][1].merit(price) + _LEAST_GAIN * (each == plan))
        else:
            plan = max(found, key=lambda each: target.slack(found[each][1]))
        if single := self._single_as_good_as(*found[plan], target):
            return single, True
        return self._trimmed(plan, found[plan][0]), False

    def _run(self, plan: WavePlan, price: float, grades: Grades | None = None) -> Result:
        grades = grades or self._grades
        return Result.of(
            self._trials.run(plan, price, grades), grades, self._dataset, self._trials.lesson.allowed
        )

    def _merit(self, plan: WavePlan, price: float) -> float:
        return self._result(plan, price).merit(price)

    def _starts(self, max_waves: int) -> Iterator[WavePlan]:
        """The models that do best alone, one a wave; then ladders, with the samples first."""
        supply, ladder = self._dataset.supply, self._dataset.terms.ladder
        turns = [(m,) for turn in range(max(supply.values())) for m in self._ranked if turn < supply[m]]
        yield WavePlan(tuple(turns[:max_waves]))
        samples = [ask for ask in turns if ask[0] not in ladder]
        rungs = sorted(
            ((m,) for m in supply if m in ladder), key=lambda ask: self._dataset.spent(ask, ()).sum()
        )
        rungs = rungs[: max_waves - 1]
        room = max_waves - len(rungs)
        yield WavePlan((*samples[:room], *rungs))
        if rest := tuple(sorted(chain(*samples[room - 1 : _MOST_SAMPLES_AT_FIRST]))):
            yield WavePlan((*samples[: room - 1], rest, *rungs))

    def _improved(self, plan: WavePlan, price: float, max_waves: int) -> WavePlan:
        merit = partial(self._merit, price=price)
        while (
            merit(best := max(self._variants(plan, max_waves), key=merit, default=plan))
            >= merit(plan) + _LEAST_GAIN
        ):
            plan = best
        return plan

    def _variants(self, plan: WavePlan, max_waves: int) -> Iterator[WavePlan]:
        dataset, asked = self._dataset, Counter(chain(*plan.waves))
        left = [model for model in self._ranked if (dataset.supply - asked)[model]]
        rungs = [model for model in left if model in dataset.terms.ladder]
        # Only the best few, so that a large pool takes no longer to search.
        spare = [model for model in left if model not in rungs][:_SHORTLIST] + rungs
        for waves in _other_waves(plan.waves, spare, may_add=len(plan.waves) < max_waves):
            if waves:
                yield plan._replace(waves=waves)
        for model in dataset.can_check:
            if model in asked:
                yield plan._replace(checked=tuple(sorted({model}.symmetric_difference(plan.checked))))
        if any(model in dataset.terms.ladder for model in chain(*plan.waves[1:])):
            yield plan._replace(skips=not plan.skips)

    def _single_as_good_as(self, price: float, cascade: Result, target: Target) -> WavePlan | None:
        results = {plan: self._result(plan, HIGHEST_PRICE) for plan in map(_alone, self._dataset.supply)}
        if target.limits_spending:
            fit = [
                p for p, r in results.items() if target.slack(r) >= 0 and r.cost <= cascade.cost + _AS_GOOD
            ]
            best = max(fit, key=lambda plan: results[plan].lead, default=None)
            # Where requests look alike, no price meets the target, and the pacer spends the rest at random.
            reach = cascade.lead + price * target.slack(cascade) * (price > LOWEST_PRICE)
            return best if best and results[best].lead >= reach - _AS_GOOD else None
        # No price can be moved to make up for a loss, so the marks themselves must show that there is none.
        recorded = Grades.as_recorded(self._dataset)
        fit = [plan for plan in results if target.slack(self._run(plan, HIGHEST_PRICE, recorded)) >= 0]
        best = min(fit, key=lambda plan: results[plan].cost, default=None)
        return best if best and results[best].cost <= cascade.cost + _AS_GOOD else None

    def _trimmed(self, plan: WavePlan, price: float) -> WavePlan:
        """Without the waves that are hardly ever drawn. A second stays, for when the first has no answer."""
        drew = self._trials.run(plan, price, self._grades).drew[:, self._trials.lesson.allowed].mean(axis=1)
        waves = tuple(ask for place, ask in enumerate(plan.waves) if place < 2 or drew[place] >= _RARELY)
        return plan._replace(waves=waves, checked=tuple(m for m in plan.checked if m in chain(*waves)))


def _alone(model: str) -> WavePlan:
    return WavePlan(((model,),))


def _assorted(dataset: Dataset) -> list[Sources]:
    rng, everyone = random.Random(0), dataset.everyone
    chosen = (tuple(sorted(rng.sample(everyone, min(size, len(everyone))))) for size in _ASSORTED_SIZES)
    # Several samples of one model are the same choice, and one of them would count for too little.
    alone = [(model,) for model in dataset.supply] * max(1, 3 // len(dataset.supply))
    return [*alone, *chosen]


def _steadied(trials: Trials) -> Grades:
    """Blend each mark with the chance of being right given all the replies.

    On a few hundred requests, marks alone would pick the plan that was lucky. Chances alone would pick the
    one that suits the fit's mistakes.
    """
    dataset = trials.dataset
    stage = trials.stage(dataset.everyone, dataset.can_check)
    return Grades(
        _GRADED * dataset.quality + (1 - _GRADED) * stage.chances,
        _GRADED * dataset.large_quality + (1 - _GRADED) * stage.forecast.large.right,
    )


def _other_waves(
    waves: tuple[Sources, ...], spare: list[str], *, may_add: bool
) -> Iterator[tuple[Sources, ...]]:
    """With one model more or fewer, another in its place, or two that change places."""

    def changed(changes: dict[int, Sources]) -> tuple[Sources, ...]:
        return tuple(
            filter(None, (tuple(sorted(changes.get(place, ask))) for place, ask in enumerate(waves)))
        )

    for place, ask in enumerate(waves):
        yield from (changed({place: (*ask, model)}) for model in spare)
        for model in dict.fromkeys(ask):
            rest = _without(ask, model)
            yield changed({place: rest})
            yield from (changed({place: (*rest, other)}) for other in spare if other != model)
            for later in range(place + 1, len(waves)):
                for other in dict.fromkeys(waves[later]):
                    if other != model:
                        yield changed({place: (*rest, other), later: (*_without(waves[later], other), model)})
    if may_add:
        yield from (
            (*waves[:place], (model,), *waves[place:]) for place in range(len(waves) + 1) for model in spare
        )


def _without(ask: Sources, model: str) -> Sources:
    index = ask.index(model)
    return ask[:index] + ask[index + 1 :]


@dataclass(frozen=True, slots=True)
class Fit:
    plan: WavePlan
    is_single: bool
    """One model answers everything that it can."""
    trials: Trials

    @classmethod
    def of(cls, lesson: TrainingSplit, target: Target, max_waves: int) -> "Fit":
        plan, is_single = PlanSearch(lesson).best_plan(target, max_waves)
        return cls(
            plan, is_single, Trials(lesson, fit_policy(lesson, plan.states(lesson.dataset), plan.checked))
        )

    def run(self, price: float) -> Outcomes:
        grades = Grades.as_recorded(self.trials.dataset)
        return self.trials.run(self.plan, HIGHEST_PRICE if self.is_single else price, grades)

    def result(self, price: float) -> Result:
        dataset = self.trials.dataset
        return Result.of(self.run(price), Grades.as_recorded(dataset), dataset, self.trials.lesson.allowed)

    def tuning(self, held: Target | None) -> Tuning:
        """With nothing to hold, the large model answers everything."""
        if held is None:
            return self.trials.tuning(WavePlan(()), LOWEST_PRICE, None)
        if self.is_single:
            return self.trials.tuning(self.plan, HIGHEST_PRICE, None)
        price, _ = held.find_price(self.result)
        return self.trials.tuning(self.plan, price, ServingTarget.model_validate({held.kind: held.value}))
