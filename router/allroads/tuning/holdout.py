"""Serving held-out questions with the policy that `serve` would run, budget and all."""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Assessment
from allroads.policy import build_policy
from allroads.policy.cascade import Conclusion, sample_until_decided
from allroads.policy.protocol import Action, Draw, History, Policy, Seen
from allroads.policy.settings import PolicySettings
from allroads.state import Store
from allroads.tuning.cases import GradedCase, Sources
from allroads.tuning.dataset import Dataset
from allroads.tuning.feature_table import Array
from allroads.usage import Usage

# A few questions are served several times over, so that the figures are not those of a route's first minute.
_FEWEST_REQUESTS = 400


class Played(NamedTuple):
    """One request, or one question's mean over several."""

    right: float
    small_tokens: float
    large_tokens: float
    escalated: float
    reflected: float
    samples: float
    waves: float
    confidence: float
    """NaN where the samples gave no answer."""
    leader_right: float


def rehearse(
    dataset: Dataset, settings: PolicySettings, questions: Sequence[int], advance: Callable[[], None]
) -> tuple[Array, Array]:
    """A `Played` row for each of these questions: its mean over all passes, and its first pass."""
    policy, history = build_policy(settings, list(dataset.supply)), Store().history("holdout")
    passes = math.ceil(_FEWEST_REQUESTS / len(questions))
    played: list[list[Played]] = [[] for _ in range(passes)]

    async def play_all() -> None:
        requests = []
        for question in questions:
            request = _Request(dataset, settings, question)
            played[0].append(await request.play(policy, history))
            # Each holds its samples' steps, so it is kept only if it is needed again.
            requests += [request] * (passes > 1)
            advance()
        for later in played[1:]:
            later += [await request.play(policy, history) for request in requests]

    asyncio.run(play_all())
    return np.mean(played, axis=0), np.array(played[0])


class _Request:
    """A recorded question, as the `Samples` of the cascade."""

    may_draw_more = True

    def __init__(self, dataset: Dataset, settings: PolicySettings, question: int) -> None:
        case = dataset.cases[question]
        assessor = Assessor(case.row.asked, settings) if settings.scorer == "fused" else None
        self._case: GradedCase = case
        self._question = question
        self._reflections = dataset.reflections
        self._settings = settings
        self._seen = cache(lambda sources: case.seen(sources, assessor if sources else None))
        self._asked: Sources = ()
        self.pool = tuple(dataset.supply)

    @property
    def all_failed(self) -> bool:
        return bool(self._asked) and not any(source in self._case.turns for source in self._asked)

    async def draw(self, wanted: Draw) -> None:
        self._asked += wanted.sources

    async def score(self) -> Seen:
        return self._seen(self._asked)

    def are_cut_by_client(self, assessment: Assessment) -> bool:
        return False

    async def play(self, policy: Policy, history: History) -> Played:
        self._asked = ()
        concluded = await sample_until_decided(policy, self._settings.open_ended, self, history)
        concluded.learn()
        if concluded.verdict.action == Action.ESCALATE:
            concluded.settle(Usage(self._case.large.tokens))
        return self._outcome(concluded)

    def _outcome(self, concluded: Conclusion) -> Played:
        case, seen, verdict, assessment = self._case, concluded.seen, concluded.verdict, concluded.assessment
        places = case.places(seen.sources, assessment.candidates[:1])
        right = leader_right = float(any(case.right[place] for place in places))
        small_tokens, escalated = float(case.sample_tokens(seen.sources)), verdict.action == Action.ESCALATE
        if verdict.action == Action.REFLECT and places and self._reflections:
            right = float(self._reflections.grade(self._question, places[0], leader_right))
            small_tokens += self._reflections.tokens[self._question]
        return Played(
            right=case.large.right if escalated else right,
            small_tokens=small_tokens,
            large_tokens=escalated * case.large.tokens,
            escalated=escalated,
            reflected=verdict.action == Action.REFLECT,
            samples=len(seen.sources),
            waves=seen.step,
            confidence=assessment.confidence if places else math.nan,
            leader_right=leader_right,
        )
