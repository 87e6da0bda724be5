"""Requests that go straight to one model: by a rule, or because the small models cannot take them."""

from dataclasses import dataclass

from allroads.config.models import ModelSettings
from allroads.config.routes import BypassRule
from allroads.engine import thought_signatures as signatures
from allroads.engine.request import Caller, ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.errors import RequestError
from allroads.schema import Json


@dataclass(frozen=True, slots=True)
class Direct:
    """Models to try in turn, each with the body that it is sent."""

    attempts: list[tuple[str, Json]]
    reason: str


def obstacle(model: ModelSettings, request: ChatRequest) -> str | None:
    """Why this model cannot take the request, if it cannot."""
    if request.images and not model.images:
        return "the request has images or other media"
    if request.has_tools and (not model.tools or model.kind == "local"):
        return "the request has tools"
    if model.context_tokens and request.prompt_tokens + (request.token_limit or 0) > model.context_tokens:
        return "the prompt is too long"
    return None


def large_attempts(routing: Routing, route: Route, request: ChatRequest) -> list[tuple[str, Json]]:
    """The large models that can take the request. Where none says that it can, all get the chance."""
    names = route.settings.escalate_to
    able = [name for name in names if not obstacle(routing.models[name].settings, request)]
    body = signatures.without_signatures(request.body)
    return [(name, body) for name in able or names]


def find_bypass(
    routing: Routing, route: Route, request: ChatRequest, caller: Caller, signers: signatures.Signers
) -> Direct | None:
    settings = route.settings
    if signed := signatures.open_loop(request.messages):
        signer = signers.of(signed)
        if signer not in routing.models:
            # Another replica served the last turn. The models that sign are mostly large ones.
            signer = (settings.escalate_to or settings.sample)[0]
        attempts = [(str(signer), request.body), *large_attempts(routing, route, request)]
        return Direct(attempts, "a signed tool loop stays with its model")
    for rule in settings.bypass:
        if _matches(rule, request, caller):
            name = rule.to or settings.sample[0]
            if rule.to or not obstacle(routing.models[name].settings, request):
                return Direct([(name, signatures.without_signatures(request.body))], f"bypass: {rule.name}")
    obstacles = {name: obstacle(routing.models[name].settings, request) for name in settings.sample}
    if reason := next(filter(None, obstacles.values()), None):
        body = signatures.without_signatures(request.body)
        able = [(name, body) for name, found in obstacles.items() if not found]
        attempts = large_attempts(routing, route, request) + able
        attempts.sort(key=lambda attempt: obstacle(routing.models[attempt[0]].settings, request) is not None)
        if not attempts:
            raise RequestError(
                400, f"No model of the route '{route.name}' can answer: {reason}.", param="messages"
            )
        return Direct(attempts, reason)
    return None


def _matches(rule: BypassRule, request: ChatRequest, caller: Caller) -> bool:
    question = request.question
    return (
        (not rule.starts_with or question.lstrip().startswith(rule.starts_with))
        and (not rule.contains or any(text in question for text in rule.contains))
        and all(caller.headers.get(name.lower()) == value for name, value in rule.header.items())
        and rule.has_tools in (None, request.has_tools)
        and (not rule.min_prompt_tokens or request.prompt_tokens >= rule.min_prompt_tokens)
    )
