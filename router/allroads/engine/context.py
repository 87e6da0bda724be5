"""What a request is answered with: what all requests share, and what is its own."""

from dataclasses import dataclass, field, replace

from allroads.engine.background import Background, Threads
from allroads.engine.budgets import Budgets, Queues, caps_for
from allroads.engine.calls import Calls
from allroads.engine.ledger import Ledger
from allroads.engine.overrides import overridden
from allroads.engine.prompt_cache import PromptCache
from allroads.engine.request import Caller, ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.engine.telemetry import Observer
from allroads.engine.thought_signatures import Signers
from allroads.errors import RequestError
from allroads.policy.protocol import History
from allroads.schema import Json
from allroads.state import Store


@dataclass(frozen=True, slots=True)
class Services:
    """Outlives every configuration."""

    store: Store
    observer: Observer
    background: Background
    threads: Threads
    signers: Signers = field(default_factory=Signers)
    prompts: PromptCache = field(default_factory=PromptCache)
    queues: Queues = field(default_factory=Queues)

    def calls(
        self, routing: Routing, caller: Caller, route: Route | None, *, are_optional: bool = False
    ) -> Calls:
        """Starts a clock and a ledger."""
        budgets = Budgets(self.store.spend, self.queues, caps_for(routing.config, route, caller))
        has_large_model = bool(route and route.settings.escalate_to)
        return Calls(routing, caller, Ledger(budgets, self.observer.called), has_large_model, are_optional)


@dataclass(slots=True)
class Context:
    services: Services
    routing: Routing
    request: ChatRequest
    caller: Caller
    name: str
    """Of the route, or of the model that the request names."""
    route: Route | None
    is_shadow: bool
    wants_steps: bool
    calls: Calls

    @classmethod
    def of(cls, services: Services, routing: Routing, body: Json, caller: Caller, shadow: bool) -> "Context":
        """Raises `RequestError` for a request that cannot be served."""
        request, route, wants_steps = ChatRequest(body), None, False
        if isinstance(target := routing.find(request.model), Route):
            route, wants_steps = overridden(target, request.options) if request.options else (target, False)
            if request.choices > (most := routing.config.limits.max_choices):
                raise RequestError(
                    400, f"n can be at most {most} for a route (limits.max_choices).", param="n"
                )
        is_shadow = shadow and route is not None and route.settings.shadow
        calls = services.calls(routing, caller, route)
        return cls(services, routing, request, caller, target.name, route, is_shadow, wants_steps, calls)

    @property
    def budgets(self) -> Budgets:
        return self.calls.ledger.budgets

    @property
    def history(self) -> History:
        return self.services.store.history(self.name)

    def afterwards(self) -> "Context":
        """For work that no client waits for, which has its own deadline and ledger."""
        return replace(
            self, calls=self.services.calls(self.routing, self.caller, self.route, are_optional=True)
        )
