"""The `allroads` field of a request: step scores, and changes to the policy within the config's limits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

from pydantic import PositiveInt, model_validator

from allroads.confidence.scoring.scorers import ScorerName
from allroads.confidence.scoring.stepwise import StepScorerName
from allroads.config.server import LimitSettings
from allroads.engine.request.parse import Caller, ChatRequest
from allroads.engine.request.routes import Route
from allroads.errors import RequestError
from allroads.policy import build_policy
from allroads.policy.settings import OpenEnded, PromptName, ReflectionSettings, SampleRange, Threshold
from allroads.schema import Json, Names, Settings, validate_request

_KEYS_THAT_REBUILD_POLICY = {"samples", "escalate", "reflect", "scorer"}


class _SampleCounts(Settings):
    """The sample counts that a request asks for. Counts over the route's limit are lowered, not refused."""

    min: PositiveInt | None = None
    max: PositiveInt | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _accept_a_single_number(cls, counts: object, handler: Callable[[object], Self]) -> Self:
        return handler(counts if isinstance(counts, dict) else {"min": counts, "max": counts})

    def clamped(self, most: int) -> SampleRange:
        counts = {"min": self.min and min(self.min, most), "max": min(self.max or most, most)}
        return validate_request(SampleRange, counts, "allroads")


class Overrides(Settings):
    """The keys of a request's `allroads` field."""

    steps: bool = False
    step_scorer: StepScorerName | None = None
    samples: _SampleCounts | None = None
    escalate: Threshold | None = None
    """Null switches escalation off, as for `reflect`."""
    reflect: ReflectionSettings | None = None
    scorer: ScorerName | None = None
    prompt: PromptName | None = None
    open_ended: OpenEnded | None = None
    json_fields: Names | None = None

    @property
    def policy_changes(self) -> Json:
        """The given keys that change how the policy decides, with their values."""
        given = {key: value for key, value in self if key in self.model_fields_set - {"steps", "step_scorer"}}
        return {
            key: value for key, value in given.items() if value is not None or key in ("escalate", "reflect")
        }


def refuse_too_many_choices(route: Route, choices: int, limits: LimitSettings) -> None:
    """Refuse too high an `n`. Each choice can be a call, so a route's limit on samples limits `n` too."""
    bounds, most, name = route.settings.overrides, limits.max_choices, "limits.max_choices"
    if choices > 1 and (bounds.max_samples or not (bounds.allow or route.settings.promise)):
        own = bounds.max_samples or route.policy_settings.samples.bounds(len(route.settings.sample))[1]
        most, name = min((most, name), (own, "its `overrides`"))
    if choices > most:
        raise RequestError(400, f"n can be at most {most} for this route ({name}).", param="n")


def refuse_costlier_options(route: Route, request: ChatRequest, caller: Caller) -> None:
    """Refuse options that can raise the route's spending, from a key that may not name its large models."""
    models = route.settings.escalate_to or route.settings.sample
    if not (caller.key and (barred := [name for name in models if not caller.key.may_use(name)])):
        return
    asked = validate_request(Overrides, request.options, "allroads")
    costlier = [
        f"allroads.{key}" for key in asked.policy_changes if not _cannot_raise_cost(route, asked, key)
    ]
    if request.choices > 1:
        costlier.append("n")
    if costlier:
        problem = (
            f"This key may not use '{barred[0]}', so it may not raise the route's cost with `{costlier[0]}`."
        )
        raise RequestError(403, problem, code="override_not_allowed", param=costlier[0].partition(".")[0])


def _cannot_raise_cost(route: Route, asked: Overrides, key: str) -> bool:
    """Whether an override is certain to cost no more than the route's own policy."""
    settings, value = route.policy_settings, getattr(asked, key)
    if key in _KEYS_THAT_REBUILD_POLICY and (settings.tuned or route.settings.promise):
        return False
    if isinstance(value, _SampleCounts):
        least, most = settings.samples.bounds(pool := len(route.settings.sample))
        own_least, own_most = value.clamped(route.settings.overrides.max_samples or most).bounds(pool)
        return own_least <= least and own_most <= most
    if isinstance(value, Threshold) and (own := getattr(settings, key)):
        name = "lowest_percent" if own.below is None else "below"
        is_lower = getattr(value, name) is not None and getattr(value, name) <= getattr(own, name)
        return is_lower and value.model_dump(exclude={name}) == own.model_dump(exclude={name})
    return value in (None, getattr(settings, key)) or (key, value) == ("open_ended", "accept")


def apply_overrides(route: Route, options: Json) -> tuple[Route, bool]:
    """Apply a request's overrides to its route. Also returns whether the request wants step scores."""
    limits, settings = route.settings.overrides, route.policy_settings
    asked = validate_request(Overrides, options, "allroads")
    if asked.step_scorer not in (None, "nibs", settings.step_scorer):
        problem = (
            f"The step scorer '{asked.step_scorer}' needs a model, so the route's policy must choose it."
        )
        raise RequestError(400, problem, param="allroads")

    changes: Json = asked.policy_changes | ({"step_scorer": asked.step_scorer} if asked.step_scorer else {})
    if asked.policy_changes and not limits.allow:
        raise RequestError(400, f"The route '{route.name}' allows no policy overrides.", param="allroads")
    if asked.samples:
        most = limits.max_samples or settings.samples.bounds(len(route.settings.sample))[1]
        changes["samples"] = asked.samples.clamped(most)
    for key in ("escalate", "reflect"):
        if rule := changes.get(key):
            name, cap = (
                ("lowest_percent", limits.max_lowest_percent)
                if rule.below is None
                else ("below", limits.max_below)
            )
            changes[key] = rule.model_copy(update={name: min(getattr(rule, name), cap)})
    is_bounded = limits.max_below < 1 or limits.max_lowest_percent < 100
    if changes.get("open_ended") == "escalate" and is_bounded and settings.open_ended != "escalate":
        changes["open_ended"] = "check"
    if changes.keys() & _KEYS_THAT_REBUILD_POLICY and settings.tuned:
        if "escalate" not in changes:
            problem = f"The route '{route.name}' has a tuned policy. To replace it, give `escalate` too."
            raise RequestError(400, problem, param="allroads")
        changes["tuned"] = None
    if changes:
        settings = settings.model_copy(update=changes)
        policy = (
            build_policy(settings, route.settings.sample, route.settings.ladder)
            if changes.keys() & _KEYS_THAT_REBUILD_POLICY
            else route.policy
        )
        route = replace(route, policy_settings=settings, policy=policy)
    if asked.policy_changes:
        route = replace(route, uses_own_policy=False, policy_id=f"{route.policy_id}+overrides")
    return route, asked.steps or asked.step_scorer is not None
