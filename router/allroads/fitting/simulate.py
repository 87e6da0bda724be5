"""Trying a plan of waves on all of a dataset's trials at once, by the policy's own arithmetic."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from allroads.fitting.cases import Sources
from allroads.fitting.dataset import Array, Dataset
from allroads.fitting.estimators import TrainingSplit, fit_outlook
from allroads.policy.signals import prior
from allroads.policy.signals.base import Features
from allroads.policy.tuned.forecasts import offer, prospects
from allroads.policy.tuned.settings import Outlook, PlannedWave, ServingTarget, Tuning
from allroads.policy.tuned.stopping import Forecast, worth


class WavePlan(NamedTuple):
    waves: tuple[Sources, ...]
    """The models to ask in each."""
    checked: Sources = ()
    skips: bool = False
    """Whether a wave with a rung may be drawn without those before it."""

    def asked_by(self, step: int) -> Sources:
        """With no wave skipped. The order makes no difference."""
        return tuple(sorted(source for wave in self.waves[:step] for source in wave))

    def entries(self, number: int, dataset: Dataset) -> range:
        """The steps that this wave may follow."""
        may_skip = self.skips and any(source in dataset.terms.ladder for source in self.waves[number - 1])
        return range(0 if may_skip else number - 1, number)

    def states(self, dataset: Dataset) -> list[Sources]:
        """Every choice of models that a request can come to have asked."""
        reached: list[list[Sources]] = [[()]]
        for number, ask in enumerate(self.waves, 1):
            earlier = (sources for step in self.entries(number, dataset) for sources in reached[step])
            reached.append([tuple(sorted(sources + ask)) for sources in earlier])
        return list(dict.fromkeys(sources for each in reached[1:] for sources in each))


@dataclass(frozen=True, slots=True)
class Grades:
    """The quality of each trial's replies, by slot, and of its large model."""

    replies: Array
    large: Array

    @classmethod
    def as_recorded(cls, dataset: Dataset) -> "Grades":
        return cls(dataset.quality, dataset.large_quality)


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One entry a trial. Costs are in typical large calls."""

    quality: Array
    cost: Array
    escalated: Array
    expected_loss: Array
    """Against the large model, by the estimators and not by the grades."""
    drew: Array
    """For each wave."""


@dataclass(frozen=True, slots=True)
class Stage:
    """Every trial after the same calls."""

    request: Features
    slots: Array
    """Of the leading reply."""
    chances: Array
    """Of each reply."""
    spent: Array
    forecast: Forecast


class Trials:
    """Tries plans under one set of estimates."""

    def __init__(self, lesson: TrainingSplit, fitted: Tuning) -> None:
        self.lesson = lesson
        self.dataset = lesson.dataset
        self._fitted = fitted
        self._all = np.arange(len(lesson.allowed))
        self._stages: dict[tuple[Sources, Sources], Stage] = {}
        self._outlooks: dict[tuple[Sources, Sources, Sources], Outlook] = {}
        self._waves = cache(self._waves_of)

    def run(self, plan: WavePlan, price: float, grades: Grades) -> Outcomes:
        dataset, reflections, trials = self.dataset, self.lesson.reflections, self._all
        quality, cost, escalated, loss = np.zeros((4, len(trials)))
        drew = np.zeros((len(plan.waves), len(trials)), dtype=bool)
        waiting: list[tuple[Sources, int, Array]] = [((), 0, np.ones(len(trials), dtype=bool))]
        while waiting:
            sources, step, here = waiting.pop()
            stage = self.stage(sources, plan.checked)
            ahead, before = stage.forecast, grades.replies[trials, stage.slots]
            for choice, taken in self._choices(plan, sources, step, price).items():
                if not (chosen := here & taken).any():
                    continue
                if isinstance(choice, int):
                    drew[choice - 1] |= chosen
                    waiting.append((tuple(sorted(sources + plan.waves[choice - 1])), choice, chosen))
                    continue
                cost += chosen * stage.spent
                if choice == "escalate":
                    escalated += chosen
                elif choice == "reflect" and reflections and ahead.reflection:
                    quality += chosen * reflections.grade(
                        trials, dataset.answers[trials, stage.slots], before
                    )
                    loss += chosen * (ahead.large.right - ahead.reflection.right)
                    cost += chosen * reflections.cost
                else:
                    quality += chosen * before
                    loss += chosen * ahead.answered * (ahead.large.right - ahead.confidence)
        return Outcomes(
            quality + escalated * grades.large, cost + escalated * dataset.large_cost, escalated, loss, drew
        )

    def stage(self, sources: Sources, checked: Sources) -> Stage:
        key = sources, tuple(model for model in checked if model in sources)
        if key not in self._stages:
            self._stages[key] = self._stage(*key)
        return self._stages[key]

    def tuning(self, plan: WavePlan, price: float, hold: ServingTarget | None) -> Tuning:
        """The policy that does in service what `run` does here."""
        asked = plan.asked_by(len(plan.waves))
        unused = {prior.of_rung(model) for model in self.dataset.terms.ladder if model not in asked}
        return self._fitted.model_copy(
            update={
                "price": float(f"{price:.4g}"),
                "hold": hold,
                "self_check": tuple(model for model in plan.checked if model in asked),
                "waves": self._waves(plan),
                "priors": {name: each for name, each in self._fitted.priors.items() if name not in unused},
            }
        )

    def _stage(self, sources: Sources, checked: Sources) -> Stage:
        dataset, fitted = self.dataset, self._fitted
        table = self.lesson.table(sources, checked, fitted.signals, self._all)
        leader, slots, confidence, chances = table.request, 0 * self._all, 0.0 * self._all, np.empty(0)
        if sources:
            remedies = filter(None, (fitted.large, fitted.reflection))
            names = [
                *{*fitted.answer, *(n for each in remedies for n in each.keeps | each.fixes | each.tokens)}
            ]
            names.sort()
            lead = table.lead(names, np.array([fitted.answer.get(n, 0.0) for n in names]), fitted.rivalry)
            leader, confidence, chances = (
                dict(zip(names, lead.features.T, strict=True)),
                lead.confidence,
                lead.chances,
            )
            slots = np.take(dataset.slots(sources), lead.replies)
        terms = leader, confidence if sources else None, dataset.prompt_tokens, dataset.typical
        reflection = (
            offer(fitted.reflection, *terms) if fitted.reflection and not fitted.climbs(sources) else None
        )
        forecast = Forecast(confidence, confidence > 0, 0, offer(fitted.large, *terms), reflection, {})
        return Stage(table.request, slots, chances, dataset.spent(sources, checked), forecast)

    def _choices(self, plan: WavePlan, sources: Sources, step: int, price: float) -> dict[str | int, Array]:
        """Which trials would take each choice."""
        dataset, stage = self.dataset, self.stage(sources, plan.checked)
        ahead = prospects(
            self._fitted, self._waves(plan), plan.checked, step, stage.request, dataset.prompt_tokens
        )
        worths = worth(replace(stage.forecast, step=step, prospects=ahead), price)
        best = np.argmax(list(worths.values()), axis=0)
        # What the cascade decides before the policy is asked.
        if sources:
            best = np.where(dataset.are_copies(sources), list(worths).index("escalate"), best)
        if (rule := dataset.terms.open_ended) != "check":
            best = np.where(dataset.are_open_ended(sources), list(worths).index(rule), best)
        return {choice: best == number for number, choice in enumerate(worths)}

    def _waves_of(self, plan: WavePlan) -> tuple[PlannedWave, ...]:
        return tuple(
            PlannedWave(
                ask=ask,
                after={
                    step: self._outlook(plan.asked_by(step), ask, plan.checked)
                    for step in plan.entries(number, self.dataset)
                },
            )
            for number, ask in enumerate(plan.waves, 1)
        )

    def _outlook(self, earlier: Sources, ask: Sources, checked: Sources) -> Outlook:
        if (earlier, ask, checked) not in self._outlooks:
            sources = tuple(sorted(earlier + ask))
            before, after = self.stage(earlier, checked), self.stage(sources, checked)
            is_old_leader = before.slots[:, None] == self.dataset.slots(sources)
            overtaken = (after.chances * is_old_leader).sum(axis=1) * before.forecast.answered
            wanted = (prior.POOL, *map(prior.of_rung, ask))
            priors = {name: each for name, each in self.lesson.priors.values.items() if name in wanted}
            counts = self.lesson.counts * (before.forecast.answered | (not earlier))
            self._outlooks[earlier, ask, checked] = fit_outlook(
                before.forecast.confidence, after.forecast.confidence, overtaken, priors, counts
            )
        return self._outlooks[earlier, ask, checked]
