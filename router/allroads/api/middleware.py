"""Around every request: an id, the limit on requests in flight, OpenAI-shaped errors and a metric.

Plain ASGI, because Starlette's BaseHTTPMiddleware hides a client's hang-up.
"""

import structlog
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from allroads.api.transport import as_request_error, error_response
from allroads.engine.request import new_request_id
from allroads.errors import RequestError
from allroads.logs import log

_CLIENT_CLOSED = 499


class Front:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        state, status = scope["app"].state, None
        request_id = scope["request_id"] = new_request_id()
        # The server starts each request's task from a clean context.
        structlog.contextvars.bind_contextvars(request_id=request_id)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        # Probes and the dashboard must still answer when the queue is full.
        is_work = scope["method"] == "POST"
        self._in_flight += is_work
        try:
            if is_work and self._in_flight > state.engine.config.limits.max_requests:
                problem = "Too many requests are in flight (limits.max_requests)."
                raise RequestError(503, problem, code="overloaded", retry_after=1)
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = _CLIENT_CLOSED
            log.info("the client hung up")
        except Exception as error:  # noqa: BLE001 - every failure owes the client a well-formed error
            refusal = as_request_error(error)
            log.info("refused", status=refusal.status, code=refusal.code)
            if status is None:
                await error_response(refusal)(scope, receive, send_with_id)
        finally:
            self._in_flight -= is_work
            state.metrics.request(scope["path"], status or _CLIENT_CLOSED)
