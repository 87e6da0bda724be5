"""Choosing which models to ask, and in which wave."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain

from allroads.tuning.cases import Sources
from allroads.tuning.dataset import Plan
from allroads.tuning.simulate import Grades, Trials
from allroads.tuning.targets import Result, Target

_ROUNDS = 2
# A change of plan must bring this much accuracy, net of its cost.
_LEAST_GAIN = 0.002
# The share of a grade that is as recorded. See `_steadied`.
_GRADED = 0.35
_RARELY = 0.01
_SHORTLIST = 2
# Models are first ranked alone at this price, before the target's own is known.
_MIDDLING_PRICE = 0.5


class Search:
    def __init__(self, trials: Trials, recorded: Grades) -> None:
        self._trials = trials
        self._dataset = trials.terms.dataset
        self._grades = _steadied(recorded, trials)
        self._ranked = sorted(
            self._dataset.supply,
            key=lambda model: -self._result(((model,),), _MIDDLING_PRICE).merit(_MIDDLING_PRICE),
        )

    def best_plan(self, target: Target, max_waves: int) -> Plan:
        """By turns: the price at which the plan meets the target, then the best plan at that price."""
        plan = self._first_plan(max_waves)
        found: dict[Plan, tuple[float, Result]] = {}
        while plan not in found:
            price, _ = found[plan] = target.find_price(partial(self._result, plan))
            if len(found) <= _ROUNDS:
                plan = self._improved(plan, price)
        if meeting := [plan for plan, (_, result) in found.items() if target.slack(result) >= 0]:
            price = found[meeting[-1]][0]
            plan = max(meeting, key=lambda plan: found[plan][1].merit(price))
        else:
            plan = max(found, key=lambda plan: target.slack(found[plan][1]))
        return self._trimmed(plan, found[plan][0])

    def _result(self, plan: Plan, price: float) -> Result:
        outcomes = self._trials.run(plan, price, self._grades)
        return Result.of(outcomes, self._grades, self._dataset, self._trials.allowed)

    def _first_plan(self, max_waves: int) -> Plan:
        """One sample a wave, from the models that do best alone."""
        supply, ranked = self._dataset.supply, self._ranked
        turns = [model for turn in range(max(supply.values())) for model in ranked if turn < supply[model]]
        return tuple((model,) for model in turns[:max_waves])

    def _improved(self, plan: Plan, price: float) -> Plan:
        merit = self._result(plan, price).merit(price)
        for wave in range(len(plan)):
            while variants := list(_variants(plan, wave, self._spare(plan))):
                best, variant = max((self._result(each, price).merit(price), each) for each in variants)
                if best < merit + _LEAST_GAIN:
                    break
                plan, merit = variant, best
        return plan

    def _spare(self, plan: Plan) -> list[str]:
        """The best few models that the plan has left, so that a large pool takes no longer to search."""
        left = self._dataset.supply - Counter(chain(*plan))
        return [model for model in self._ranked if left[model]][:_SHORTLIST]

    def _trimmed(self, plan: Plan, price: float) -> Plan:
        """Without the waves that are hardly ever drawn. A second stays: it tells prose from a lapse."""
        waves = self._trials.run(plan, price, self._grades).waves[self._trials.allowed]
        return tuple(ask for drawn, ask in enumerate(plan) if drawn < 2 or (waves > drawn).mean() >= _RARELY)


def _steadied(recorded: Grades, trials: Trials) -> Grades:
    """Blend each grade with the chance of being right given all the samples.

    On a few hundred questions, grades alone would pick the plan that was lucky. Chances alone would pick the
    one that suits the fit's mistakes.
    """
    stage = trials.stage(trials.terms.dataset.everyone)
    states, answers = stage.states, recorded.answers.copy()
    answers[states.owners, states.places] = states.chances(trials.estimators.answer) * (states.places >= 0)
    return Grades(
        _GRADED * recorded.answers + (1 - _GRADED) * answers,
        _GRADED * recorded.large + (1 - _GRADED) * stage.forecast.large.right,
    )


def _variants(plan: Plan, wave: int, spare: list[str]) -> Iterator[Plan]:
    """Plans in which this wave asks one model more or fewer, or another model."""

    def changed(changes: dict[int, Sources]) -> Plan:
        return tuple(tuple(sorted(changes.get(index, ask))) for index, ask in enumerate(plan))

    ask = plan[wave]
    for model in spare:
        yield changed({wave: (*ask, model)})
    for model in dict.fromkeys(ask):
        if rest := _without(ask, model):
            yield changed({wave: rest})
        yield from (changed({wave: (*rest, other)}) for other in spare if other != model)
        for later in range(wave + 1, len(plan)):
            for other in dict.fromkeys(plan[later]):
                if other != model:
                    yield changed({wave: (*rest, other), later: (*_without(plan[later], other), model)})


def _without(ask: Sources, model: str) -> Sources:
    index = ask.index(model)
    return ask[:index] + ask[index + 1 :]
