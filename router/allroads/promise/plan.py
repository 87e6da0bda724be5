"""What a promise learns from its training cases, and the id under which all its state is stored."""

import hashlib

from pydantic import BaseModel

from allroads import checks
from allroads.confidence import compare
from allroads.config import Config
from allroads.fitting.cases import Case
from allroads.policy.settings import OpenEnded
from allroads.policy.tuned.settings import Tuning, Weights
from allroads.prices import Price
from allroads.wire import dumps

_SHAPES_REPLIES = {"model", "base_url", "params", "drop_params"}
_SHAPES_CHECKS = {"name", "url", "path"}
_SHAPES_COMPARISON = {"answer_pattern", "json_fields", "prompt", "temperature", "open_ended"}


def promise_id(config: Config, name: str) -> str:
    """Hash everything that a promise's evidence depends on. If any of it changes, the promise starts anew."""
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
    # A database's URL is a secret, which is dumped as stars. So a new password keeps the evidence.
    checking = [entry.settings.model_dump(mode="json", include=_SHAPES_CHECKS) for entry in route.checks]
    about = [name, route.promise.model_dump(), roles, comparing, compare.VERSION]
    if checking:
        about += [checking, checks.VERSION]
    return f"promise-{hashlib.sha256(dumps(about)).hexdigest()[:16]}"


class PromisePlan(BaseModel, frozen=True):
    """A fitted policy, and how often to spot-check what it accepts."""

    tuning: Tuning
    chance: float
    """The chance of a spot check, for a reply that the policy accepts."""
    cases: int
    """How many training cases had been collected when it was fitted."""
    cost: float
    """Its cost on those cases, as a share of sending them all to the large model."""
    would_save_at: float | None = None
    """If it saves nothing, the smallest promise that would, in percent."""

    @property
    def saves(self) -> bool:
        return bool(self.tuning.waves)


class FitInput(BaseModel, frozen=True):
    """Everything that a fit needs. It holds no text."""

    max_worse_percent: float
    cases: list[Case]
    total_cases: int
    """How many cases have been collected in all. Only the latest are kept."""
    prices: dict[str, Price]
    large_price: Price
    ladder: tuple[str, ...]
    open_ended: OpenEnded
    start: Weights
    """The weights of the route's own tuned policy, which the fit stays near until the cases say otherwise."""
