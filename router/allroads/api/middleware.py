"""What every request gets: an id, a place among those in flight, well-formed errors and a metric."""

import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import structlog
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from allroads.api.errors import as_request_error, error_response, is_anthropic_path
from allroads.config import Config
from allroads.config.server import ClientKey
from allroads.engine.request.parse import new_request_id
from allroads.errors import AllroadsError, RequestError
from allroads.logs import log

Endpoint = Callable[[Request], Awaitable[Response]]

_CLIENT_CLOSED = 499
_MINUTE = 60
# With several keys, a key is refused once it has more than this many requests in flight per free place.
_IN_FLIGHT_PER_FREE_PLACE = 3


async def _send_without_traceback(send: Send, message: Message) -> None:
    """Report an expected error at start-up by its message alone."""
    if message["type"] == "lifespan.startup.failed" and isinstance(error := sys.exception(), AllroadsError):
        message["message"] = str(error)
    await send(message)


class RequestMiddleware:
    """Wraps the FastAPI application. It is plain ASGI, since `BaseHTTPMiddleware` hides a hang-up.

    `direct_routes` are called without FastAPI, whose parsing and encoding they do not need.
    """

    def __init__(self, app: FastAPI, direct_routes: Mapping[str, Endpoint]) -> None:
        self.state = app.state
        self._engine, self._metrics = app.state.engine, app.state.metrics
        self._direct_routes = direct_routes
        self._app = app
        self._admission = Admission()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, partial(_send_without_traceback, send))
            return
        status, request_id = None, new_request_id()
        # The id need not be unbound, since uvicorn starts each request's task with a clean context.
        structlog.contextvars.bind_contextvars(request_id=request_id)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                if is_anthropic_path(scope["path"]):
                    message["headers"].append((b"request-id", request_id.encode()))
            await send(message)

        admitted: list[ClientKey | None] = []

        def admit(config: Config, key: ClientKey | None) -> None:
            """Count the request as in flight. Probes have no body and skip this, so they always answer."""
            self._admission.enter(config, key)
            admitted.append(key)

        scope.update(engine=self._engine, request_id=request_id, admit=admit, bound_to=self.state.host)
        try:
            endpoint = self._direct_routes.get(scope["path"]) if scope["method"] == "POST" else None
            respond = await endpoint(Request(scope, receive)) if endpoint else self._app
            await respond(scope, receive, send_with_id)
        except ClientDisconnect:
            status = _CLIENT_CLOSED
        except Exception as error:  # noqa: BLE001 - every failure owes the client a well-formed error
            refusal = as_request_error(error)
            log.info("refused", status=refusal.status, code=refusal.code)
            if status is None:
                await error_response(refusal, scope)(scope, receive, send_with_id)
        finally:
            for key in admitted:
                self._admission.leave(key)
            self._metrics.count_request(scope["path"], status or _CLIENT_CLOSED)


class Admission:
    """Refuses requests over `limits.max_requests` or a key's rate. Each worker counts for itself."""

    def __init__(self) -> None:
        self._total = 0
        self._in_flight: Counter[str | None] = Counter()
        self._started: defaultdict[str, deque[float]] = defaultdict(deque)

    def enter(self, config: Config, key: ClientKey | None) -> None:
        """Count a request in, or raise a 503 or a 429. Call `leave` when a counted request ends."""
        client, left = key.client if key else None, config.limits.max_requests - self._total
        if left <= 0 or (
            len(config.server.api_keys) > 1
            and self._in_flight[client] > _IN_FLIGHT_PER_FREE_PLACE * (left - 1)
        ):
            problem = "Too many requests are in flight (limits.max_requests)."
            raise RequestError(503, problem, code="overloaded", retry_after=1)
        if key and key.requests_per_minute:
            started, now = self._started[key.client], time.monotonic()
            while started and started[0] <= now - _MINUTE:
                started.popleft()
            if len(started) >= key.requests_per_minute:
                problem = f"This key may make {key.requests_per_minute} requests a minute."
                raise RequestError(
                    429, problem, code="rate_limit_exceeded", retry_after=started[0] + _MINUTE - now
                )
            started.append(now)
        self._total += 1
        self._in_flight[client] += 1

    def leave(self, key: ClientKey | None) -> None:
        self._total -= 1
        self._in_flight[key.client if key else None] -= 1
