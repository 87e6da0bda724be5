"""The application: its routes, and what runs while it serves."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from allroads.api import dashboard, routes
from allroads.api.dialects.base import ChatDialect
from allroads.api.dialects.handler import answer
from allroads.api.dialects.messages import MessagesDialect, count_tokens
from allroads.api.dialects.responses import ResponsesDialect
from allroads.api.errors import error_response
from allroads.api.metrics import Metrics
from allroads.api.middleware import Endpoint, RequestMiddleware
from allroads.api.reloading import watch_config
from allroads.config import Config
from allroads.engine import Engine, Tracing, configured_store
from allroads.errors import RequestError
from allroads.schema import invalid_request

_DIRECT_ROUTES: dict[str, Endpoint] = {
    "/v1/chat/completions": partial(answer, ChatDialect),
    "/v1/responses": partial(answer, ResponsesDialect),
    "/v1/messages": partial(answer, MessagesDialect),
    "/v1/messages/count_tokens": count_tokens,
    "/v1/embeddings": routes.embeddings,
}


def create_app(config: Config, *, source: Path | None = None, host: str = "127.0.0.1") -> RequestMiddleware:
    """Build the ASGI application. With `source`, changes to that config file are applied while serving."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with app.state.engine:
            await app.state.engine.warm()
            watcher = asyncio.create_task(watch_config(app, source, host)) if source else None
            try:
                yield
            finally:
                if watcher:
                    watcher.cancel()

    app = FastAPI(
        title="allroads",
        lifespan=lifespan,
        # These pages load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        exception_handlers={
            HTTPException: _no_such_route,
            RequestValidationError: _invalid,
            Exception: _reraise,
        },
    )
    app.state.metrics = Metrics()
    store, tracing = configured_store(config), Tracing.from_environment(is_server=True)
    app.state.engine = Engine(config, store=store, observer=app.state.metrics, tracing=tracing)
    app.state.host = host
    app.state.started = int(time.time())
    app.state.config_problem = None
    # The middleware calls these itself. FastAPI knows them only to answer a wrong method or a trailing slash.
    for path, endpoint in _DIRECT_ROUTES.items():
        app.add_route(path, endpoint, ["POST"])
    for router in (routes.router, routes.probes, dashboard.router):
        app.include_router(router)
    return RequestMiddleware(app, _DIRECT_ROUTES)


async def _reraise(request: Request, error: Exception) -> Response:
    """Leave an error to `RequestMiddleware`, which writes the error responses of all routes."""
    raise error


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    # FastAPI starts each place with "body" or "query".
    first["loc"] = first["loc"][1:]
    return error_response(invalid_request(first), request.scope)


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    path = request.url.path
    if path.startswith("/v1/v1/messages"):
        hint = " An Anthropic client's base_url should not end in /v1."
    elif path in ("/", "/v1", "/v1/"):
        hint = " allroads is running: chat is at POST /v1/chat/completions, and the dashboard at /dashboard."
    else:
        hint = "" if path.startswith("/v1/") else " A client's base_url should end in /v1."
    return error_response(
        RequestError(error.status_code, f"There is no {request.method} {path[:200]}.{hint}"), request.scope
    )
