"""Serving held-out requests with the policy that `serve` would run, budget and all."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from allroads.fitting.dataset import Array
from allroads.fitting.estimators import TrainingSplit
from allroads.offline.replay.cases import CaseSamples
from allroads.policy import build_policy
from allroads.policy.cascade import Conclusion, sample_until_decided
from allroads.policy.protocol import Action, History, Policy
from allroads.policy.settings import PolicySettings
from allroads.state import Store

# A few requests are served several times over, so that the figures are not those of a route's first minute.
_FEWEST_REQUESTS = 200


class HeldOutResult(NamedTuple):
    """One request, or its mean over several passes."""

    quality: float
    cost: float
    """In typical large calls."""
    escalated: float
    reflected: float
    samples: float
    rungs: float
    waves: float
    confidence: float
    """NaN where the samples gave no answer."""
    leader_quality: float


def play_held_out(
    lesson: TrainingSplit, settings: PolicySettings, cases: Sequence[int], advance: Callable[[], None]
) -> tuple[Array, Array]:
    """A `HeldOutResult` row for each of these cases: its mean over all passes, and its first pass."""
    ladder = lesson.dataset.setup.ladder
    pool = [model for model in lesson.dataset.replies_per_model if model not in ladder]
    policy, history = build_policy(settings, pool, list(ladder)), Store().history("holdout")
    played: list[list[HeldOutResult]] = [[] for _ in range(math.ceil(_FEWEST_REQUESTS / len(cases)))]

    async def play_all() -> None:
        for own in played:
            for index in cases:
                own.append(await _Request(lesson, pool, index).play(policy, settings, history))
                if own is played[0]:
                    advance()

    asyncio.run(play_all())
    return np.mean(played, axis=0), np.array(played[0])


class _Request(CaseSamples):
    def __init__(self, lesson: TrainingSplit, pool: Sequence[str], index: int) -> None:
        super().__init__(lesson.dataset.cases[index], pool)
        self._dataset, self._reflections = lesson.dataset, lesson.reflections
        self._trial = int(np.searchsorted(self._dataset.case_of_row, index))

    async def play(self, policy: Policy, settings: PolicySettings, history: History) -> HeldOutResult:
        concluded = await sample_until_decided(policy, settings.open_ended, self, history)
        concluded.learn()
        if concluded.verdict.action == Action.ESCALATE:
            concluded.settle(self._case.large.usage)
        return self._outcome(concluded)

    def _outcome(self, concluded: Conclusion) -> HeldOutResult:
        dataset, case, seen, action = self._dataset, self._case, concluded.seen, concluded.verdict.action
        leader, served = concluded.assessment.leader, self.best(concluded)
        quality = before = 0.0 if served is None else case.replies[served].quality
        cost = sum(
            dataset.cost(usage, dataset.setup.prices[drawn.source])
            for drawn in seen.replies
            for usage in (drawn.usage, drawn.check_usage)
        )
        if action == Action.ESCALATE:
            quality, cost = case.large.quality, cost + dataset.large_cost[self._trial]
        elif action == Action.REFLECT and served is not None and self._reflections:
            quality = float(
                self._reflections.quality_after(self._trial, case.replies[served].answer or 0, before)
            )
            cost += self._reflections.cost[self._trial]
        rungs = sum(source in dataset.setup.ladder for source in seen.sources)
        return HeldOutResult(
            quality,
            cost,
            escalated=action == Action.ESCALATE,
            reflected=action == Action.REFLECT,
            samples=len(seen.replies) - rungs,
            rungs=rungs,
            waves=self._waves,
            confidence=leader.confidence if leader else math.nan,
            leader_quality=before,
        )
