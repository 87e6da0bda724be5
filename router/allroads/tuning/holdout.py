"""Serving held-out questions with the policy that `serve` would run, budget and all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from allroads.confidence.assessor import Assessor
from allroads.policy import build_policy
from allroads.policy.protocol import Draw, History, Policy, Seen, Verdict
from allroads.policy.settings import PolicySettings
from allroads.state import Store
from allroads.tuning.cases import GradedCase, Sources
from allroads.tuning.dataset import Dataset
from allroads.tuning.feature_table import Array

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
    study: Dataset, settings: PolicySettings, questions: Sequence[int], advance: Callable[[], None]
) -> tuple[Array, Array]:
    """A `Played` row for each of these questions: its mean over all passes, and its first pass."""
    policy, history = build_policy(settings, list(study.supply)), Store().history("rehearsal")
    passes = math.ceil(_FEWEST_REQUESTS / len(questions))
    first_pass, requests = [], []
    for question in questions:
        request = _Request(study, settings, question)
        first_pass.append(request.play(policy, history))
        # Each holds its samples' steps, so it is kept only if it is needed again.
        requests += [request] * (passes > 1)
        advance()
    later = [[request.play(policy, history) for request in requests] for _ in range(passes - 1)]
    return np.mean([first_pass, *later], axis=0), np.array(first_pass)


class _Request:
    def __init__(self, study: Dataset, settings: PolicySettings, question: int) -> None:
        case = study.cases[question]
        assessor = Assessor(case.row.question, settings) if settings.scorer == "fused" else None
        self._case: GradedCase = case
        self._question = question
        self._reflections = study.reflections
        self._open_ended = Verdict(
            "escalate" if settings.open_ended == "escalate" else "accept", "open-ended"
        )
        self._seen = cache(lambda sources: case.seen(sources, assessor if sources else None))

    def play(self, policy: Policy, history: History) -> Played:
        sources: Sources = ()
        seen = self._seen(sources)
        move = policy.first(seen.prompt_tokens, history)
        while isinstance(move, Draw):
            sources += move.sources
            seen = replace(self._seen(sources), waves=seen.waves + 1)
            if seen.assessment.open_ended:
                return self._outcome(seen, self._open_ended)
            move = policy.next(seen, history)
        policy.settle(seen, move, self._case.large.tokens if move.action == "escalate" else None, history)
        return self._outcome(seen, move)

    def _outcome(self, seen: Seen, verdict: Verdict) -> Played:
        case, assessment = self._case, verdict.assessment or seen.assessment
        places = case.places(seen.sources, assessment.candidates[:1])
        right = leader_right = float(any(case.right[place] for place in places))
        small_tokens, escalated = float(case.sample_tokens(seen.sources)), verdict.action == "escalate"
        if verdict.action == "reflect" and self._reflections:
            right = float(self._reflections.grade(self._question, places[0], leader_right))
            small_tokens += self._reflections.tokens[self._question]
        return Played(
            right=case.large.right if escalated else right,
            small_tokens=small_tokens,
            large_tokens=escalated * case.large.tokens,
            escalated=escalated,
            reflected=verdict.action == "reflect",
            samples=len(seen.sources),
            waves=seen.waves,
            confidence=assessment.confidence if places else math.nan,
            leader_right=leader_right,
        )
