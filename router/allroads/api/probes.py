"""`/health`, `/ready` and `/metrics`."""

import asyncio

from fastapi import APIRouter, Request, Response

from allroads.api.access import engine_of, require_operator
from allroads.errors import RequestError
from allroads.schema import Json

router = APIRouter(include_in_schema=False)
_READ = ["GET", "HEAD"]


@router.api_route("/health", methods=_READ)
async def health() -> Json:
    return {"status": "ok"}


@router.api_route("/ready", methods=_READ)
async def ready(request: Request) -> Json:
    """Report any problems, but always with a 200: a replica whose store is down can still serve."""
    engine = engine_of(request)
    problems = {
        "state": engine.store.problem,
        "config": request.app.state.config_problem,
        "paused_models": engine.paused_models,
        "failing_models": engine.failing_models,
    }
    found = {key: problem for key, problem in problems.items() if problem}
    status = {"status": "degraded" if found else "ok"}
    try:
        require_operator(request)
    except RequestError:
        return status
    return status | found


@router.api_route("/metrics", methods=_READ)
async def metrics(request: Request) -> Response:
    require_operator(request)
    request.app.state.metrics.store_health(engine_of(request).store.problem is None)
    request.app.state.metrics.tasks(len(asyncio.all_tasks()))
    body, content_type = await asyncio.to_thread(
        request.app.state.metrics.render, engine_of(request).promises
    )
    return Response(body, headers={"content-type": content_type})
