"""What the page asks for. These routes serve the page alone, and change with it."""

import asyncio
import time
from dataclasses import asdict
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from allroads.api.access import engine_of, require_admin
from allroads.api.dashboard.explanation import explain
from allroads.api.dashboard.page import HEADERS
from allroads.api.dashboard.reasoning import rebuild
from allroads.api.dashboard.thresholds import thresholds
from allroads.api.transport import json_response, while_connected
from allroads.api.typed import guarded_router
from allroads.confidence.settings import ScoringSettings
from allroads.engine import Caller, Engine, reporting
from allroads.errors import RequestError
from allroads.policy.protocol import Action
from allroads.schema import Json, Settings
from allroads.state import StoreError
from allroads.state.tallies import period_start

PAGE_SIZE = 25
_PREVIEW_CHARS = 200

router = guarded_router(require_admin)


class _Scope(Settings):
    route: str | None = None
    hours: float | None = Field(None, gt=0)

    @property
    def since(self) -> float:
        """The same for the totals and the list."""
        return period_start(max(0, time.time() - self.hours * 3600)) if self.hours else 0


class _Figures(_Scope):
    tag: str | None = None
    policy_id: str | None = None


class _Listing(_Scope):
    action: Action | None = None
    before: str | None = None


class _Question(Settings):
    route: str
    question: str = Field(min_length=1)


@router.get("/overview")
async def overview(request: Request, scope: Annotated[_Figures, Query()]) -> Response:
    """Answers while the store is down too, since that is when its problems are wanted."""
    engine = engine_of(request)
    summary, store_problem = None, engine.store.problem
    try:
        summary = await engine.store.summary(scope.route, scope.since, scope.tag, scope.policy_id)
    except StoreError as error:
        store_problem = error.message
    routes = [
        {
            "name": name,
            "tuned": route.policy.tuned is not None,
            "shadow": route.shadow,
            "audited": route.shadow or route.audit_percent > 0,
            "promised": route.promise is not None,
            # A promise puts a policy of its own in place of the route's.
            "thresholds": []
            if route.promise
            else thresholds(route.policy, engine.store.history(name).window("confidence")),
        }
        for name, route in engine.config.routes.items()
    ]
    problems = {
        "state": store_problem,
        "config": request.app.state.config_problem,
        "paused_models": ", ".join(engine.paused_models),
        "failing_models": ", ".join(engine.failing_models),
    }
    return _private(
        {
            "summary": summary,
            "routes": routes,
            "promises": [*map(asdict, engine.promises)],
            "models": list(engine.config.models),
            "has_client_keys": bool(engine.config.server.api_keys),
            "problems": {kind: problem for kind, problem in problems.items() if problem},
        }
    )


@router.get("/decisions")
async def decisions(request: Request, asked: Annotated[_Listing, Query()]) -> Response:
    found = await engine_of(request).store.recent(
        asked.route, action=asked.action, limit=PAGE_SIZE + 1, before=asked.before
    )
    rows = [_without_samples(row, _PREVIEW_CHARS) for row in found if row["time"] >= asked.since]
    return _private({"decisions": rows[:PAGE_SIZE], "has_more": len(rows) > PAGE_SIZE})


@router.get("/decisions/{name}")
async def decision(request: Request, name: str) -> Response:
    engine = engine_of(request)
    if (found := await engine.store.decision(name)) is None:
        raise RequestError(404, "No decision has this id. It is not logged yet, or no longer kept.")
    return _private(await _opened(engine, found))


@router.post("/ask")
async def ask(request: Request, asked: _Question) -> Response:
    engine = engine_of(request)
    body = {"model": asked.route, "messages": [{"role": "user", "content": asked.question}]}
    delivery = engine.open(body, Caller(request.scope["request_id"]), shadow=False)
    await while_connected(request.receive, delivery.whole())
    assert delivery.outcome.record
    # As the log would hold it, were text stored and the store up.
    record = asdict(delivery.outcome.record) | {"text": reporting.text_of(delivery.context, delivery.outcome)}
    return _private(await _opened(engine, record))


async def _opened(engine: Engine, record: Json) -> Json:
    text, reasoning = record["text"], None
    if text and text["samples"]:
        route = engine.config.routes.get(record["route"])
        reasoning = await asyncio.to_thread(rebuild, text, route.policy if route else ScoringSettings())
    return _without_samples(record) | {
        "why": explain(record),
        "reply": text and text["reply"],
        "reasoning": reasoning,
        "stores_text": engine.config.log.text,
    }


def _without_samples(record: Json, chars: int | None = None) -> Json:
    text = record["text"]
    fields = {key: value for key, value in record.items() if key != "text"}
    return fields | {"question": text and text["question"][:chars]}


def _private(body: Json) -> Response:
    return json_response(body, headers=HEADERS)
