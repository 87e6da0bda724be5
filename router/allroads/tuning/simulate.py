"""Trying a plan of waves on all of a dataset's requests at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from allroads.policy.settings import OpenEnded
from allroads.policy.tuned.forecasts import wave_cost
from allroads.policy.tuned.settings import VERSION, Hold, ReflectionTry, Tuning, Wave
from allroads.policy.tuned.stopping import Forecast, worth
from allroads.tuning.cases import Sources
from allroads.tuning.dataset import Dataset, Plan, View, stages
from allroads.tuning.estimators import Estimators, fit_outlook, named
from allroads.tuning.feature_table import Array, States


@dataclass(frozen=True, slots=True)
class Terms:
    """What every trial of a tuning run has in common."""

    dataset: Dataset
    price_ratio: float
    open_ended: OpenEnded


@dataclass(frozen=True, slots=True)
class Grades:
    """How right each trial's answers are, by their place, and how right its large model is."""

    answers: Array
    large: Array

    @classmethod
    def as_recorded(cls, dataset: Dataset) -> "Grades":
        # The last column stays empty, for the place -1 of no answer.
        answers = np.zeros((len(dataset.trials), max(len(case.right) for case in dataset.cases) + 1))
        for trial, case in enumerate(dataset.trials):
            answers[trial, : len(case.right)] = case.right
        return cls(answers, dataset.large_right[dataset.questions].astype(float))


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One entry a trial. Costs are in typical large calls."""

    right: Array
    cost: Array
    escalated: Array
    waves: Array
    expected_loss: Array
    """Against the large model, by the estimators and not by the grades."""


@dataclass(frozen=True, slots=True)
class Stage:
    """Every trial after the same samples."""

    states: States
    leaders: Array
    forecast: Forecast


class Trials:
    """Tries plans under one set of estimators, which were fitted to the `allowed` questions."""

    def __init__(self, terms: Terms, view: View, estimators: Estimators, allowed: Array) -> None:
        self.terms = terms
        self.estimators = estimators
        self.allowed = allowed[terms.dataset.questions]
        """For each trial."""
        self._view = view
        self._counts = self.allowed * len(allowed) / len(self.allowed)
        self._large_token = 1 / terms.dataset.typical.large_call
        self._small_token = self._large_token / terms.price_ratio
        self._stages: dict[Sources, Stage] = {}
        self._waves: dict[tuple[Sources, Sources], Wave] = {}

    def run(self, plan: Plan, price: float, grades: Grades) -> Outcomes:
        dataset = self.terms.dataset
        trials = np.arange(len(dataset.trials))
        right, tokens, escalated, waves, loss = np.zeros((5, len(trials)))
        going = np.ones(len(trials), dtype=bool)
        for drawn, sources in enumerate(stages(plan)):
            stage = self.stage(sources)
            chosen = self._choose(stage, self._waves_of(plan)[drawn:], price)
            sampling = going & chosen("sample")
            places = stage.states.places[stage.leaders]
            was_right = grades.answers[trials, places]
            accepting, ahead = going & chosen("accept"), stage.forecast
            right += accepting * was_right
            loss += (accepting & ahead.answered) * (ahead.large.right - ahead.confidence)
            if dataset.reflections and ahead.reflection:
                reflecting = going & chosen("reflect")
                right += reflecting * dataset.reflections.grade(dataset.questions, places, was_right)
                loss += reflecting * (ahead.large.right - ahead.reflection.right)
                tokens += reflecting * dataset.reflections.tokens[dataset.questions]
            escalated += going & chosen("escalate")
            tokens += (going & ~sampling) * stage.states.sample_tokens
            waves += sampling
            going = sampling
        cost = (
            tokens * self._small_token
            + escalated * dataset.large_tokens[dataset.questions] * self._large_token
        )
        return Outcomes(right + escalated * grades.large, cost, escalated, waves, loss)

    def stage(self, sources: Sources) -> Stage:
        if sources not in self._stages:
            states, estimators = self._view.after(sources), self.estimators
            leaders, confidence = states.lead(estimators.answer)
            large = estimators.large.offer(states, leaders, confidence, self._large_token)
            reflection = None
            if estimators.reflection:
                reflection = estimators.reflection.offer(states, leaders, confidence, self._small_token)
            forecast = Forecast(
                confidence,
                answered=leaders != states.starts,
                sampled=bool(sources),
                large=large if sources else replace(large, right=estimators.large.accuracy),
                reflection=reflection,
                waves=(),
            )
            self._stages[sources] = Stage(states, leaders, forecast)
        return self._stages[sources]

    def tuning(self, plan: Plan, price: float, hold: Hold | None) -> Tuning:
        """The policy that does in service what `run` does here."""
        dataset, estimators, names = self.terms.dataset, self.estimators, self._view.names
        reflection = None
        if dataset.reflections and estimators.reflection:
            fitted = dict(estimators.reflection.settings(names))
            reflection = ReflectionTry(feedback=dataset.reflections.feedback, **fitted)
        return Tuning(
            version=VERSION,
            price_ratio=self.terms.price_ratio,
            price=float(f"{price:.4g}"),
            hold=hold,
            waves=tuple(self._waves_of(plan)),
            typical=dataset.typical,
            answer=named(estimators.answer, names),
            large=estimators.large.settings(names),
            reflection=reflection,
        )

    def _choose(self, stage: Stage, waves: list[Wave], price: float) -> Callable[[str], Array]:
        """A test of which trials take an action."""
        states, typical = stage.states, self.terms.dataset.typical
        length = states.features[states.starts, self._view.names.index("reply length")]
        ahead = [
            (wave.outlook, wave_cost(wave.ask, states.prompt_tokens, length, typical, self.terms.price_ratio))
            for wave in waves
        ]
        worths = worth(replace(stage.forecast, waves=ahead), price)
        numbers = {action: number for number, action in enumerate(worths)}
        best = np.argmax(list(worths.values()), axis=0)
        if self.terms.open_ended != "check":
            best = np.where(states.open_ended, numbers[self.terms.open_ended], best)
        return lambda action: np.asarray(best == numbers.get(action, -1))

    def _waves_of(self, plan: Plan) -> list[Wave]:
        return [self._wave(ask, sources) for ask, sources in zip(plan, stages(plan), strict=False)]

    def _wave(self, ask: Sources, earlier: Sources) -> Wave:
        if (ask, earlier) not in self._waves:
            before, after = self.stage(earlier), self.stage(tuple(sorted(earlier + ask)))
            states, old_places = after.states, before.states.places[before.leaders]
            is_old_leader = (states.places == old_places[states.owners]) & (states.places >= 0)
            overtaken = np.add.reduceat(states.chances(self.estimators.answer) * is_old_leader, states.starts)
            counts = self._counts * (before.forecast.answered | (not earlier))
            outlook = fit_outlook(before.forecast.confidence, after.forecast.confidence, overtaken, counts)
            self._waves[ask, earlier] = Wave(ask=ask, outlook=outlook)
        return self._waves[ask, earlier]
