"""The routes that are not chat: feedback, scoring, models, embeddings, probes and metrics."""

import asyncio
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, model_validator

from allroads.api.access import caller_of, engine_of, require_operator
from allroads.api.transport import guarded_router, json_response, read_request, while_connected
from allroads.confidence.standalone import ScoreRequest
from allroads.errors import InputError, MissingExtraError, RequestError
from allroads.schema import Json, Settings
from allroads.wire import dumps

router = guarded_router(caller_of)
probes = APIRouter(include_in_schema=False)
"""`/health`, `/ready` and `/metrics`, which take no client key."""
_READ_METHODS = ["GET", "HEAD"]


def _as_text(answer: object) -> object:
    return dumps(answer).decode() if isinstance(answer, dict | list | bool) else answer


class Feedback(Settings):
    id: str = Field(min_length=1, max_length=200)
    answer: Annotated[str | None, BeforeValidator(_as_text)] = Field(None, min_length=1, max_length=100_000)
    correct: StrictBool | None = None

    @model_validator(mode="after")
    def _check_has_answer_or_correct(self) -> Self:
        if self.answer is None and self.correct is None:
            raise ValueError("give the true `answer`, or `correct` as true or false")
        return self


class StoredFeedback(BaseModel):
    id: str
    object: Literal["feedback"] = "feedback"
    answer: str | None
    correct: bool | None


@router.post("/v1/feedback")
async def feedback(request: Request, given: Feedback) -> StoredFeedback:
    storing = engine_of(request).feedback(request.state.caller, given.id, given.answer, given.correct)
    correct = await while_connected(request.receive, storing)
    return StoredFeedback(id=given.id, answer=given.answer, correct=correct)


@router.post("/v1/score")
async def score(request: Request, asked: ScoreRequest) -> Json:
    try:
        return await while_connected(request.receive, engine_of(request).score(asked, request.state.caller))
    except (InputError, MissingExtraError) as error:
        raise RequestError(400, str(error)) from None


@router.get("/v1/models")
async def models(request: Request) -> Json:
    return {"object": "list", "data": list(_models_for_caller(request).values())}


@router.get("/v1/models/{name:path}")
async def model(request: Request, name: str) -> Json:
    listed = _models_for_caller(request)
    if found := listed.get(name) or listed.get(engine_of(request).config.default_route or ""):
        return found | {"id": name}
    raise RequestError(404, f"The model '{name}' does not exist.", code="model_not_found", param="model")


async def embeddings(request: Request) -> Response:
    caller, body = await read_request(request, lambda body, _: body)
    return json_response(await while_connected(request.receive, engine_of(request).embed(body, caller)))


def _models_for_caller(request: Request) -> dict[str, Json]:
    config, created, key = engine_of(request).config, request.app.state.started, request.state.caller.key
    return {
        name: {"id": name, "object": "model", "created": created, "owned_by": "allroads"}
        for name in (*config.routes, *config.models)
        if not key or key.may_use(name)
    }


@probes.api_route("/health", methods=_READ_METHODS)
async def health() -> Json:
    return {"status": "ok"}


@probes.api_route("/ready", methods=_READ_METHODS)
async def ready(request: Request) -> Json:
    """Report any problems, but always with a 200: a replica whose store is down can still serve."""
    engine = engine_of(request)
    problems = {
        "state": engine.store.problem,
        "config": request.app.state.config_problem,
        "paused_models": engine.paused_models,
        "failing_models": engine.failing_models,
        "failing_checks": engine.failing_checks,
    }
    found = {key: problem for key, problem in problems.items() if problem}
    status = {"status": "degraded" if found else "ok"}
    try:
        require_operator(request)
    except RequestError:
        return status
    return status | found


@probes.api_route("/metrics", methods=_READ_METHODS)
async def metrics(request: Request) -> Response:
    require_operator(request)
    engine, server_metrics = engine_of(request), request.app.state.metrics
    server_metrics.set_store_health(engine.store.problem is None)
    server_metrics.set_task_count(len(asyncio.all_tasks()))
    body, content_type = await asyncio.to_thread(server_metrics.render, engine.promises)
    return Response(body, headers={"content-type": content_type})
