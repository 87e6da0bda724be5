"""Serves held-out cases with the same policy code as `serve`, including its tracking of the budget."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from allroads.fitting.dataset import Array
from allroads.fitting.split import TrainingSplit
from allroads.offline.replay.cases import PlayedCase, play_case
from allroads.policy import build_policy
from allroads.policy.protocol import Action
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
                case = split.dataset.cases[index]
                played = await play_case(case, pool, policy, settings.open_ended, history)
                played.conclusion.learn()
                if played.conclusion.verdict.action == Action.ESCALATE:
                    played.conclusion.settle(case.large.usage)
                results.append(_result(split, index, played))
                if results is passes[0]:
                    advance()

    asyncio.run(play_all())
    return np.mean(passes, axis=0), np.array(passes[0])


def _result(split: TrainingSplit, index: int, played: PlayedCase) -> HeldOutResult:
    """The quality and cost of carrying out the policy's decision on the case with this index."""
    dataset, (conclusion, best, waves) = split.dataset, played
    case, row = dataset.cases[index], int(np.searchsorted(dataset.case_of_row, index))
    seen, action, leader = conclusion.seen, conclusion.verdict.action, conclusion.assessment.leader
    quality = before = 0.0 if best is None else case.replies[best].quality
    cost = sum(
        dataset.cost(usage, dataset.setup.prices[call.source])
        for call in seen.replies
        for usage in (call.usage, call.check_usage)
    )
    if action == Action.ESCALATE:
        quality, cost = case.large.quality, cost + dataset.large_cost[row]
    elif action == Action.REFLECT and best is not None and split.reflections:
        quality = float(split.reflections.quality_after(row, case.replies[best].answer or 0, before))
        cost += split.reflections.cost[row]
    middle_calls = sum(source in dataset.setup.ladder for source in seen.sources)
    return HeldOutResult(
        quality,
        cost,
        escalated=action == Action.ESCALATE,
        reflected=action == Action.REFLECT,
        samples=len(seen.replies) - middle_calls,
        middle_calls=middle_calls,
        waves=waves,
        confidence=leader.confidence if leader else math.nan,
        leader_quality=before,
    )
