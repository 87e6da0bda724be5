"""The engine: one for a process, whether it sits behind the HTTP API, in a gateway or under `eval`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, Field, StrictInt

from allroads.backends import Backend
from allroads.backends.upstream import Upstream
from allroads.confidence.scoring import ScoreRequest, score_request
from allroads.config import Config
from allroads.engine.budgets import wallet_for
from allroads.engine.calls import calls_for
from allroads.engine.collection import Collected, collect
from allroads.engine.deliberation import Deliberation
from allroads.engine.exchange import Exchange, Outcome
from allroads.engine.observer import Observer
from allroads.engine.request import Caller, ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.engine.scoring import Judge, judged, prepare
from allroads.engine.services import Background, Services
from allroads.errors import RequestError
from allroads.schema import Items, Json, validate_request
from allroads.state import Store

_AUDIT_DRAIN_SECONDS = 5


class _Embedding(BaseModel):
    model: str = Field(max_length=1000, exclude=True)
    input: str | Items[str] | Items[StrictInt] | Items[Items[StrictInt]]
    encoding_format: str | None = None
    dimensions: int | None = None
    user: str | None = None


def configured_store(config: Config) -> Store:
    return Store(config.state, retention_days=config.log.retention_days, max_mb=config.log.max_mb)


class Engine:
    """An async context manager. With no `store`, state is in memory. `backends` replace named models."""

    def __init__(
        self,
        config: Config,
        *,
        store: Store | None = None,
        observer: Observer | None = None,
        backends: Mapping[str, Backend] | None = None,
        inline: bool = False,
    ) -> None:
        self.store = store or Store()
        self._backends = backends or {}
        self._routing = Routing(config, self._backends)
        self._retired: list[Upstream] = []
        background = Background(config.limits.max_requests)
        self._services = Services(self.store, observer or Observer(), background, inline)

    @property
    def config(self) -> Config:
        return self._routing.config

    @property
    def paused_models(self) -> list[str]:
        return [name for name, model in self._routing.models.items() if model.breaker.is_open]

    async def __aenter__(self) -> Self:
        await self.store.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._services.background.drain(_AUDIT_DRAIN_SECONDS)
        for model in (*self._routing.models.values(), *self._retired):
            await model.backend.close()
        self._services.threads.shutdown(wait=False, cancel_futures=True)
        await self.store.close()

    async def warm(self) -> None:
        """Load now what the first request would wait for, and raise if something is missing."""
        await _warm(self._routing)

    async def reload(self, config: Config) -> None:
        """Serve new requests by `config`. If it raises, nothing has changed."""
        routing = await asyncio.to_thread(Routing, config, self._backends, self._routing)
        await _warm(routing)
        # Requests in flight may still be using these. Their idle connections close by themselves.
        replaced = (
            model for name, model in self._routing.models.items() if routing.models.get(name) is not model
        )
        self._retired += [model for model in replaced if model.settings.kind == "http"]
        self._routing = routing

    def open(self, body: Json, caller: Caller | None = None, *, shadow: bool = True) -> Exchange:
        """Check a chat request. Nothing is called yet. `shadow=False` treats a shadow route as a live one."""
        return Exchange(self._services, self._routing, body, caller or Caller(), shadow=shadow)

    async def complete(self, body: Json, caller: Caller | None = None) -> Json:
        return await self.open(body, caller).complete()

    async def answer(self, body: Json) -> Outcome:
        return await self.open(body).answer()

    async def call(self, model: str, body: Json) -> Json:
        """One model's own reply, outside any route and any log."""
        calls = calls_for(self._routing, Caller(), self._services.observer)
        return await calls.complete(self._model(model), body, "bypass")

    async def collect(self, body: Json, reflect: Sequence[str] = (), samples: int | None = None) -> Collected:
        request, routing = ChatRequest(body), self._routing
        route = routing.find(request.model)
        if not isinstance(route, Route) or not route.settings.escalate_to:
            raise RequestError(400, f"'{route.name}' is not a route with a large model.", param="model")
        calls = calls_for(routing, Caller(), self._services.observer)
        deliberation = Deliberation(self._services, routing, route, request, calls)
        return await collect(routing, deliberation, request, reflect, samples)

    async def embed(self, body: Any, caller: Caller) -> Json:
        asked = validate_request(_Embedding, body)
        model, wallet = self._model(asked.model), wallet_for(self.store, None, caller)
        wallet.pressure(can_economise=False)
        calls = calls_for(self._routing, caller, self._services.observer)
        reply = await calls.embed(model, asked.model_dump(exclude_none=True))
        wallet.charge(calls.made)
        return reply

    async def score(self, request: ScoreRequest, caller: Caller) -> Json:
        """`matcher: llm` is judged by the default route's judge, or the first route's."""
        calls, judge = calls_for(self._routing, caller, self._services.observer), None
        route = self._routing.routes.get(self.config.default_route or next(iter(self._routing.routes), ""))
        wallet = wallet_for(self.store, route, caller)
        if route and request.matcher == "llm":
            wallet.pressure(can_economise=False)
            model = self._routing.models[route.settings.judge or route.settings.sample[0]]
            judge = Judge(model, calls, calls.allowance.deadline)
        try:
            return await judged(self._services, judge, lambda: score_request(request, judge))
        finally:
            wallet.charge(calls.made)

    def _model(self, name: str) -> Upstream:
        if name in self._routing.models:
            return self._routing.models[name]
        problem = f"'{name}' is not one of the configured models: {', '.join(self._routing.models)}."
        raise RequestError(404, problem, code="model_not_found", param="model")


async def _warm(routing: Routing) -> None:
    sampled = {name for route in routing.routes.values() for name in route.settings.sample}
    for name, model in routing.models.items():
        # A large in-process model takes gigabytes, so it waits until it is needed.
        if name in sampled or model.settings.kind != "local":
            await model.backend.warm()
    for route in routing.routes.values():
        await asyncio.to_thread(prepare, route.rules)
