"""`/v1/score`, `/v1/feedback`, and the routes for probes and Prometheus."""

import asyncio

from fastapi import Request, Response
from pydantic import Field

from allroads.api.access import caller_of, engine_of
from allroads.api.transport import json_response, read_json, while_connected
from allroads.confidence.scoring import ScoreRequest
from allroads.errors import InputError, MissingExtraError, RequestError
from allroads.schema import Settings, validate_request


class _Feedback(Settings):
    id: str = Field(min_length=1, max_length=200)
    answer: str = Field(min_length=1, max_length=10_000)


async def score(request: Request) -> Response:
    caller = caller_of(request)
    asked = validate_request(ScoreRequest, await read_json(request))
    try:
        async with while_connected(request.receive):
            return json_response(await engine_of(request).score(asked, caller))
    except (InputError, MissingExtraError) as error:
        raise RequestError(400, str(error)) from None


async def feedback(request: Request) -> Response:
    caller, store = caller_of(request), engine_of(request).store
    given = validate_request(_Feedback, await read_json(request))
    if not await store.feedback(given.id, given.answer, caller.key.client if caller.key else None):
        problem = "No decision has this id. Send the `allroads.id` of a reply that this key received."
        raise RequestError(404, problem, param="id")
    return json_response({"id": given.id, "object": "feedback", "answer": given.answer})


async def health(request: Request) -> Response:
    return json_response({"status": "ok"})


async def ready(request: Request) -> Response:
    """Always 200: a replica that serves on local state is worth more than none."""
    engine = engine_of(request)
    problems = {
        "state": engine.store.problem,
        "config": request.app.state.config_problem,
        "paused_models": engine.paused_models,
    }
    found = {key: problem for key, problem in problems.items() if problem}
    return json_response({"status": "degraded" if found else "ok", **found})


async def metrics(request: Request) -> Response:
    request.app.state.metrics.store_health(engine_of(request).store.problem is None)
    request.app.state.metrics.tasks(len(asyncio.all_tasks()))
    body, content_type = await asyncio.to_thread(request.app.state.metrics.render)
    return Response(body, headers={"content-type": content_type})
