"""A recording laid out for fitting. Nothing here depends on which questions a fit is allowed to see."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np

from allroads.confidence.assessor import Assessor
from allroads.confidence.fused.weights import FEATURES
from allroads.confidence.settings import ScoringSettings
from allroads.policy.protocol import Seen
from allroads.policy.tuned.settings import FUSED
from allroads.tuning.cases import GradedCase, Sources, supply, typical_sizes
from allroads.tuning.feature_table import Array, States, Tabulator, common_features, tabulate
from allroads.tuning.reflections import best_reflections

Plan = tuple[Sources, ...]
"""The models to ask in each wave."""

# A small recording is gone through several times, with other draws of its samples, to about this many.
_ENOUGH = 1200
_MOST_REPEATS = 10
_MOST_SAMPLES = 16


def stages(plan: Plan) -> list[Sources]:
    """The models asked so far, before the first wave and after each. The order makes no difference."""
    return [tuple(sorted(sources)) for sources in accumulate(plan, initial=())]


@dataclass(frozen=True, slots=True)
class View:
    """The dataset's requests under one scorer."""

    names: list[str]
    """The columns of the features."""
    after: Callable[[Sources], States]
    """Every trial, once these models have been asked."""


@dataclass(frozen=True, slots=True)
class TrainingSet:
    """Requests to learn from."""

    names: list[str]
    states: States
    questions: Array
    """For each request, the index of its question."""


class Dataset:
    def __init__(self, cases: Sequence[GradedCase]) -> None:
        self.cases = cases
        self.supply = supply(cases)
        self.typical = typical_sizes(cases)
        self.everyone = tuple(sorted(self.supply.elements()))
        self._rng = random.Random(0)
        self._repeats = max(1, min(_ENOUGH // len(cases), _MOST_REPEATS))
        rounds = self._repeats if max(self.supply.values()) > 1 else 1
        self.trials = [case.shuffled(self._rng) if turn else case for case in cases for turn in range(rounds)]
        """The requests on which plans are tried."""
        self.questions = np.arange(len(self.trials)) // rounds
        """For each trial, the index of its question."""
        self.large_right = np.array([case.large.right for case in cases])
        self.large_tokens = np.array([case.large.tokens for case in cases])
        self.reflections = best_reflections(cases)
        names = common_features([case.seen(self.everyone) for case in cases], self.typical)
        self.by_vote = View(
            names, cache(lambda sources: self._tabulate((c, c.seen(sources)) for c in self.trials))
        )

    def training_set_for(self, plan: Plan, view: View) -> TrainingSet:
        """Just the requests that this plan will meet."""
        parts = [view.after(sources) for sources in stages(plan)[1:]]
        return TrainingSet(view.names, States.stack(parts), np.tile(self.questions, len(parts)))

    def assorted_training_set(self) -> TrainingSet:
        """Random choices of samples, from which one set of weights is learnt for every plan."""

        def example(case: GradedCase, size: int) -> tuple[GradedCase, Seen]:
            shuffled = case.shuffled(self._rng)
            return shuffled, shuffled.seen(
                tuple(self._rng.sample(self.everyone, min(size, len(self.everyone))))
            )

        most = max(4, min(len(self.everyone), _MOST_SAMPLES))
        sizes = (1, 2, 3, None) * self._repeats
        states = self._tabulate(
            example(case, size or self._rng.randint(4, most)) for size in sizes for case in self.cases
        )
        return TrainingSet(self.by_vote.names, states, np.tile(np.arange(len(self.cases)), len(sizes)))

    def fused(self, plans: Iterable[Plan], scoring: ScoringSettings, advance: Callable[[], None]) -> View:
        """The stages of these plans under the fused scorer, which is too slow for a search of all plans."""
        names = [*self.by_vote.names, *(FUSED + name for name in FEATURES)]
        tables = {sources: Tabulator(names, self.typical) for plan in plans for sources in stages(plan)}
        rounds = len(self.trials) // len(self.cases)
        for index, case in enumerate(self.cases):
            assessor = Assessor(case.row.asked, scoring)
            for trial in self.trials[index * rounds : (index + 1) * rounds]:
                for sources, table in tables.items():
                    table.add(trial, trial.seen(sources, assessor if sources else None))
            advance()
        return View(names, {sources: table.states() for sources, table in tables.items()}.__getitem__)

    def _tabulate(self, requests: Iterable[tuple[GradedCase, Seen]]) -> States:
        return tabulate(requests, self.by_vote.names, self.typical)
