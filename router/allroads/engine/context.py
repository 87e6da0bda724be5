"""What a request is answered with: what all requests share, and what is its own.

What the engine tells whoever counts.
"""

from dataclasses import dataclass, field, replace
from itertools import chain

from allroads.confidence.compare.schemas import refuse_slow_patterns
from allroads.engine.background import Background, Threads
from allroads.engine.money.budgets import Budgets, Cap, Queues, caps_for
from allroads.engine.money.calls import Calls
from allroads.engine.money.ledger import Call, Ledger
from allroads.engine.money.prompt_cache import PromptCache
from allroads.engine.promise.registry import Promises
from allroads.engine.request.overrides import check_choices, overridden, refuse_dearer
from allroads.engine.request.parse import Caller, ChatRequest
from allroads.engine.request.routes import Route, Routing
from allroads.engine.request.thought_signatures import Signers
from allroads.engine.tracing import Span, Tracing
from allroads.models.compat.constraints import CONSTRAINTS, refuse_unless_taken
from allroads.policy.protocol import History
from allroads.schema import Json
from allroads.state import DecisionRecord, Store


class Observer:
    """Ignores everything. Subclasses must return at once."""

    def called(self, call: Call) -> None: ...

    def ended(self, record: DecisionRecord) -> None:
        """The client has its reply or its error, or has gone."""

    def closed(self, record: DecisionRecord) -> None:
        """Once for each request, when any audit has ended too and its record is final."""

    def copies(self, model: str) -> None:
        """Samples that should have differed were identical."""

    def shed(self, what: str) -> None:
        """The log could not keep a `text` or a whole `record`."""


@dataclass(frozen=True, slots=True)
class Services:
    """Outlives every configuration."""

    store: Store
    promises: Promises
    observer: Observer
    background: Background
    threads: Threads
    tracing: Tracing
    run_caps: tuple[Cap, ...] = ()
    """On all that this engine spends, beside the config's budgets."""
    signers: Signers = field(default_factory=Signers)
    prompts: PromptCache = field(default_factory=PromptCache)
    queues: Queues = field(default_factory=Queues)

    def calls(
        self,
        routing: Routing,
        caller: Caller,
        target: Route | str | None,
        *,
        are_optional: bool = False,
        is_shadow: bool = False,
    ) -> Calls:
        """Starts a clock and a ledger, for a request to a route or to the model of that name."""
        caps = [*caps_for(routing.config, target, caller, self.store.spend), *self.run_caps]
        budgets = Budgets(self.queues, caps, is_shadow)
        has_large_model = isinstance(target, Route) and bool(target.settings.escalate_to)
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
        caller.check_may_use((target := routing.find(request.model)).name)
        if isinstance(target, Route):
            refuse_dearer(target, request, caller)
            route, wants_steps = overridden(target, request.options) if request.options else (target, False)
            check_choices(target, request.choices, routing.config.limits)
            refuse_slow_patterns(request.asked)
        if not CONSTRAINTS.isdisjoint(request.body):
            called = chain(*route.settings.model_names.values()) if route else [target.name]
            for name in called:
                refuse_unless_taken(request.body, name, routing.models[name].settings)
        is_shadow = shadow and route is not None and route.settings.shadow
        calls = services.calls(routing, caller, route or target.name, is_shadow=is_shadow)
        return cls(services, routing, request, caller, target.name, route, is_shadow, wants_steps, calls)

    @property
    def budgets(self) -> Budgets:
        return self.calls.ledger.budgets

    @property
    def history(self) -> History:
        return self.services.store.history(self.name)

    def start_span(self) -> Span:
        body, forwarded = self.request.body, self.routing.config.server.forward_headers
        return self.services.tracing.request(
            self.caller, self.name, body, forwarded, streams=self.request.stream
        )

    def afterwards(self) -> "Context":
        """For work that no client waits for, which has its own deadline and ledger."""
        return replace(
            self, calls=self.services.calls(self.routing, self.caller, self.route, are_optional=True)
        )
