"""Serves held-out cases with the same policy code as `serve`, including its tracking of the budget."""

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

# A policy needs some requests to settle on its budget, so a small fold is served in several passes.
_MIN_REQUESTS = 200


class HeldOutResult(NamedTuple):
    """How one held-out request was served, or the mean over several passes."""

    quality: float
    cost: float
    """In typical large calls."""
    escalated: float
    reflected: float
    samples: float
    middle_calls: float
    waves: float
    confidence: float
    """NaN where the samples gave no answer."""
    leader_quality: float
    """Of the small models' answer, before any reflection or escalation."""


def play_held_out(
    split: TrainingSplit, settings: PolicySettings, cases: Sequence[int], advance: Callable[[], None]
) -> tuple[Array, Array]:
    """Serves the cases with these indices.

    Returns two arrays with a `HeldOutResult` row for each case: the mean over all passes, and the first pass.
    """
    ladder = split.dataset.setup.ladder
    pool = [model for model in split.dataset.replies_per_model if model not in ladder]
    policy, history = build_policy(settings, pool, list(ladder)), Store().history("holdout")
    passes: list[list[HeldOutResult]] = [[] for _ in range(math.ceil(_MIN_REQUESTS / len(cases)))]

    async def play_all() -> None:
        for results in passes:
            for index in cases:
                results.append(await _Request(split, pool, index).play(policy, settings, history))
                if results is passes[0]:
                    advance()

    asyncio.run(play_all())
    return np.mean(passes, axis=0), np.array(passes[0])


class _Request(CaseSamples):
    def __init__(self, split: TrainingSplit, pool: Sequence[str], index: int) -> None:
        super().__init__(split.dataset.cases[index], pool)
        self._dataset, self._reflections = split.dataset, split.reflections
        self._row = int(np.searchsorted(self._dataset.case_of_row, index))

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
            quality, cost = case.large.quality, cost + dataset.large_cost[self._row]
        elif action == Action.REFLECT and served is not None and self._reflections:
            quality = float(
                self._reflections.quality_after(self._row, case.replies[served].answer or 0, before)
            )
            cost += self._reflections.cost[self._row]
        middle_calls = sum(source in dataset.setup.ladder for source in seen.sources)
        return HeldOutResult(
            quality,
            cost,
            escalated=action == Action.ESCALATE,
            reflected=action == Action.REFLECT,
            samples=len(seen.replies) - middle_calls,
            middle_calls=middle_calls,
            waves=self._waves,
            confidence=leader.confidence if leader else math.nan,
            leader_quality=before,
        )
