"""What the page asks for. These routes serve the page alone, and change with it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Literal

from fastapi import Request, Response
from pydantic import Field

from allroads.api.access import engine_of
from allroads.api.dashboard.explanation import explain
from allroads.api.dashboard.guard import require_admin
from allroads.api.dashboard.page import HEADERS
from allroads.api.dashboard.reasoning import rebuild
from allroads.api.dashboard.thresholds import thresholds
from allroads.api.transport import json_response, read_json, while_connected
from allroads.confidence.settings import ScoringSettings
from allroads.engine import Caller, Engine, Outcome
from allroads.errors import RequestError
from allroads.schema import Json, Settings, validate_request
from allroads.state import StoreError
from allroads.wire import text_of

PAGE_SIZE = 25
_PREVIEW_CHARS = 200


class _Scope(Settings):
    route: str | None = None
    hours: float | None = Field(None, gt=0)

    @property
    def since(self) -> float:
        return max(0, time.time() - self.hours * 3600) if self.hours else 0


class _Listing(_Scope):
    action: Literal["accept", "reflect", "escalate", "bypass"] | None = None
    before: str | None = None


class _Question(Settings):
    route: str
    question: str = Field(min_length=1)


async def overview(request: Request) -> Response:
    """Answers while the store is down too, since that is when its problems are wanted."""
    require_admin(request)
    engine, scope = engine_of(request), validate_request(_Scope, dict(request.query_params))
    summary, store_problem = None, engine.store.problem
    try:
        summary = await engine.store.summary(scope.route, scope.since)
    except StoreError as error:
        store_problem = error.message
    routes = [
        {
            "name": name,
            "tuned": route.policy.tuned is not None,
            "audited": route.shadow or route.audit_percent > 0,
            "thresholds": thresholds(route.policy, engine.store.history(name).window("confidence")),
        }
        for name, route in engine.config.routes.items()
    ]
    problems = {
        "state": store_problem,
        "config": request.app.state.config_problem,
        "paused_models": ", ".join(engine.paused_models),
    }
    return _private(
        {
            "summary": summary,
            "routes": routes,
            "models": list(engine.config.models),
            "has_client_keys": bool(engine.config.server.api_keys),
            "problems": {kind: problem for kind, problem in problems.items() if problem},
        }
    )


async def decisions(request: Request) -> Response:
    require_admin(request)
    asked = validate_request(_Listing, dict(request.query_params))
    found = await engine_of(request).store.recent(
        asked.route, action=asked.action, limit=PAGE_SIZE + 1, before=asked.before
    )
    rows = [_without_samples(row, _PREVIEW_CHARS) for row in found if row["time"] >= asked.since]
    return _private({"decisions": rows[:PAGE_SIZE], "has_more": len(rows) > PAGE_SIZE})


async def decision(request: Request) -> Response:
    require_admin(request)
    engine = engine_of(request)
    if (found := await engine.store.decision(request.path_params["id"])) is None:
        raise RequestError(404, "No decision has this id. It is not logged yet, or no longer kept.")
    return _private(await _opened(engine, found))


async def ask(request: Request) -> Response:
    require_admin(request)
    engine, asked = engine_of(request), validate_request(_Question, await read_json(request))
    body = {"model": asked.route, "messages": [{"role": "user", "content": asked.question}]}
    started = time.monotonic()
    async with while_connected(request.receive):
        outcome = await engine.open(body, Caller(request.scope["request_id"]), shadow=False).answer()
    record = _as_decision(asked, outcome, 1000 * (time.monotonic() - started))
    with suppress(StoreError):
        logged = await engine.store.decision(record["id"])
        record["large_cost_usd"] = logged and logged["large_cost_usd"]
    return _private(await _opened(engine, record))


def _as_decision(asked: _Question, outcome: Outcome, latency_ms: float) -> Json:
    """As the log would hold it, were text stored and the store up."""
    report, candidates = outcome.report, outcome.assessment.candidates
    text = {
        "question": asked.question,
        "answer": report["answer"],
        "answers": [candidate.to_json() for candidate in candidates if report["answer"] is not None],
        "reply": text_of(outcome.reply["choices"][0]["message"].get("content")),
        "samples": [asdict(sample) for sample in outcome.samples],
    }
    return {
        **report,
        **report["usage"],
        "time": time.time(),
        "route": asked.route,
        "votes": [len(candidate.samples) for candidate in candidates],
        "shadow": False,
        "latency_ms": latency_ms,
        "text": text,
    }


async def _opened(engine: Engine, record: Json) -> Json:
    text, audit, reasoning = record["text"], record.get("audit"), None
    if text and text["samples"]:
        route = engine.config.routes.get(record["route"])
        reasoning = await asyncio.to_thread(rebuild, text, route.policy if route else ScoringSettings())
    return _without_samples(record) | {
        "why": explain(record),
        "reply": text and text["reply"],
        "reasoning": reasoning,
        "audit": audit and {"agrees": audit["agrees"]},
        "stores_text": engine.config.log.text,
    }


def _without_samples(record: Json, chars: int | None = None) -> Json:
    text = record["text"]
    fields = {key: value for key, value in record.items() if key != "text"}
    return fields | {"question": text and text["question"][:chars]}


def _private(body: Json) -> Response:
    return json_response(body, headers=HEADERS)
