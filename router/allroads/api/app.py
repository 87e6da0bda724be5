"""The application: its routes, and what runs while it serves."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from allroads.api import chat, dashboard, operations
from allroads.api.metrics import Metrics
from allroads.api.middleware import Front
from allroads.api.reloading import follow
from allroads.api.responses import responses
from allroads.api.transport import error_response
from allroads.config import Config
from allroads.engine import Engine, configured_store
from allroads.errors import RequestError

# Plain routes: bodies go upstream as they came, so FastAPI's parsing and encoding would be paid for nothing.
_ROUTES = (
    ("POST", "/v1/chat/completions", chat.chat_completions),
    ("POST", "/v1/responses", responses),
    ("POST", "/v1/embeddings", chat.embeddings),
    ("GET", "/v1/models", chat.models),
    ("GET", "/v1/models/{name:path}", chat.models),
    ("POST", "/v1/score", operations.score),
    ("POST", "/v1/feedback", operations.feedback),
    ("GET", "/health", operations.health),
    ("GET", "/ready", operations.ready),
    ("GET", "/metrics", operations.metrics),
    *dashboard.ROUTES,
)


def create_app(config: Config, *, source: Path | None = None, host: str = "127.0.0.1") -> FastAPI:
    """With a `source`, changes to that file are applied while serving."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with app.state.engine:
            await app.state.engine.warm()
            follower = asyncio.create_task(follow(app, source, host)) if source else None
            try:
                yield
            finally:
                if follower:
                    follower.cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={HTTPException: _no_such_route})
    app.state.metrics = Metrics()
    app.state.engine = Engine(config, store=configured_store(config), observer=app.state.metrics)
    app.state.host = host
    app.state.started = int(time.time())
    app.state.config_problem = None
    app.add_middleware(Front)
    for method, path, endpoint in _ROUTES:
        app.add_route(path, endpoint, [method])
    return app


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    path = request.url.path
    if path == "/v1/messages":
        hint = " Anthropic-style clients need a gateway such as LiteLLM in front of allroads."
    elif path in ("/", "/v1", "/v1/"):
        hint = " allroads is running: chat is at POST /v1/chat/completions, and the dashboard at /dashboard."
    else:
        hint = "" if path.startswith("/v1/") else " A client's base_url should end in /v1."
    return error_response(
        RequestError(error.status_code, f"There is no {request.method} {path[:200]}.{hint}")
    )
