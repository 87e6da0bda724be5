"""What a promise has learnt, and how much of its traffic it goes on learning from.

What a promise's evidence is about. When any of it changes, the evidence starts anew.
"""

import hashlib
from collections.abc import Mapping

from pydantic import BaseModel

from allroads.confidence import compare
from allroads.config import Config
from allroads.fitting.cases import Case
from allroads.policy.settings import OpenEnded
from allroads.policy.tuned.settings import Tuning, Weights
from allroads.prices import Price
from allroads.promise.account import Count
from allroads.wire import dumps

_SHAPES_REPLIES = {"model", "base_url", "params", "drop_params"}
_SHAPES_COMPARISON = {"answer_pattern", "json_fields", "prompt", "temperature", "open_ended"}


def promise_id(config: Config, name: str) -> str:
    route = config.routes[name]
    assert route.promise
    roles = {
        role: [
            (model, config.models[model].model_dump(include=_SHAPES_REPLIES, exclude_defaults=True))
            for model in models
        ]
        for role, models in route.model_names.items()
        if role in ("sample", "ladder", "escalate_to", "grader")
    }
    comparing = route.policy.model_dump(include=_SHAPES_COMPARISON, exclude_defaults=True)
    about = name, route.promise.model_dump(), roles, comparing, compare.VERSION
    return f"promise-{hashlib.sha256(dumps(about)).hexdigest()[:16]}"


FIRST_CASES = 200
KEPT_CASES = 500
# Later, this share of the requests that go up by chance are studied, and at most this share of all.
_STUDIED, _MOST_STUDIED = 0.4, 0.1
_STUDY_BUDGET = 0.03
"""As a share of always-large."""
HOPELESS = 0.9
"""With a chance of going up above this, samples cost more than they can save."""


class PromisePlan(BaseModel, frozen=True):
    tuning: Tuning
    chance: float
    """Of going up, for a reply that the policy accepts."""
    cases: int
    """How many had been studied when it was fitted."""
    cost: float
    """As a share of always-large, on the cases that it was fitted to."""
    would_save_at: float | None = None
    """Where it saves nothing: the least promise, in percent, that would."""

    @property
    def saves(self) -> bool:
        return bool(self.tuning.waves)


class FitInput(BaseModel, frozen=True):
    """All that a fit needs. It holds no text."""

    max_worse_percent: float
    cases: list[Case]
    studied: int
    prices: dict[str, Price]
    large_price: Price
    ladder: tuple[str, ...]
    open_ended: OpenEnded
    start: Weights
    """The weights of the route's own tuned policy, which the fit stays near until the cases say otherwise."""


def study_chance(counts: Mapping[str, float], least_chance: float, plan: PromisePlan | None) -> float:
    """Never above a cheap reply's chance of going up, so that the cases are a fair sample of all requests."""
    if (tried := counts.get(Count.CASES, 0) + counts.get(Count.STUDIES_FAILED, 0)) < FIRST_CASES:
        return least_chance
    chance = (
        _STUDIED * _MOST_STUDIED if plan and not plan.saves else min(_STUDIED * least_chance, _MOST_STUDIED)
    )
    # With a dear grader, a study costs many large calls.
    large_call = counts.get(Count.ALWAYS_LARGE_USD, 0) / max(counts.get(Count.REQUESTS, 0), 1)
    study = counts.get(Count.STUDIES_USD, 0) / tried
    return min(chance, _STUDY_BUDGET * large_call / study) if study else chance


def is_due(studied: int, plan: PromisePlan | None) -> bool:
    return studied >= (plan.cases + KEPT_CASES // 10 if plan else FIRST_CASES)
