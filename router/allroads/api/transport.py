"""Routes whose bodies FastAPI validates and documents, behind our own keys and limits.

Bodies in, JSON out, and noticing when a client hangs up.

An error's body: Anthropic's shape on Anthropic's paths, and OpenAI's on all others.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from allroads.api.access import caller_of, engine_of
from allroads.config.server import LimitSettings
from allroads.engine import Caller, Delivery
from allroads.errors import RequestError
from allroads.logs import log
from allroads.models import UpstreamError
from allroads.schema import Json
from allroads.wire import MOST_VALUES, dumps, has_too_many_values, loads

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    431: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def is_anthropic(path: str) -> bool:
    """Also where a wrong base_url has put something before the path."""
    return "/v1/messages" in path


def error_body(error: RequestError, path: str, request_id: str | None) -> Json:
    return anthropic_error(error, request_id) if is_anthropic(path) else error.body


def anthropic_error(error: RequestError, request_id: str | None) -> Json:
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # Anthropic's errors have no code, so its clients look for these words before they shorten a history.
    opening = "prompt is too long: " if error.code == "context_length_exceeded" else ""
    told = {"type": kind, "message": opening + error.message, "code": error.code, "param": error.param}
    return {"type": "error", "error": told, "request_id": request_id}


Result = TypeVar("Result")

_IN_HEADERS = {
    key: f"x-allroads-{key.replace('_', '-')}"
    for key in ("id", "action", "confidence", "compared_as", "samples", "cost_usd", "degraded")
}
_HEADER_CHARS = 200
_SLOWEST_BYTES_A_SECOND = 50_000
_HEADER_SAFE = " !\"#$&'()*+,/:;<=>?@[\\]^`{|}"


async def admitted(request: Request, read: Callable[[Json, Caller], Result]) -> tuple[Caller, Result]:
    """A request for a model's work. If it gets no further than this, it is still logged."""
    caller, body = caller_of(request), {}
    try:
        body = await read_json(request, caller)
        return caller, read(body, caller)
    except (RequestError, ClientDisconnect) as error:
        is_gone = isinstance(error, ClientDisconnect)
        engine_of(request).turn_away(
            caller, asyncio.CancelledError() if is_gone else error, body.get("model")
        )
        raise


async def read_json(request: Request, caller: Caller | None) -> Json:
    config = engine_of(request).config
    request.scope["admit"](config, caller.key if caller else None)
    body = await _read_body(request, config.limits)
    if has_too_many_values(body):
        raise RequestError(413, f"The request holds more than {MOST_VALUES:,} commas and brackets.")
    try:
        parsed = loads(bytes(body))
    except ValueError as error:
        raise RequestError(400, f"The request is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RequestError(400, "The request should be a JSON object.")
    return parsed


async def _read_body(request: Request, limits: LimitSettings) -> bytearray:
    declared, body = request.headers.get("content-length", ""), bytearray()
    most, too_large = limits.max_body_mb * 1e6, f"larger than {limits.max_body_mb:g} MB (limits.max_body_mb)"
    if declared.isdigit() and int(declared) > most:
        raise RequestError(413, f"The request is {too_large}.")
    try:
        async with asyncio.timeout(limits.client_seconds) as patience:
            async for piece in request.stream():
                body += piece
                if len(body) > most:
                    raise RequestError(413, f"The request is {too_large}.")
                # Bytes buy time, so a slow line is served and a trickle is not.
                if len(body) > _SLOWEST_BYTES_A_SECOND:
                    bought = (patience.when() or 0) + len(piece) / _SLOWEST_BYTES_A_SECOND
                    patience.reschedule(
                        min(bought, asyncio.get_running_loop().time() + limits.client_seconds)
                    )
    except TimeoutError:
        raise RequestError(408, "The request's body came too slowly.", code="request_timeout") from None
    return body


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(body), status, headers, "application/json")


def error_response(error: RequestError, scope: Scope) -> Response:
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else {}
    if error.status == 408:
        headers["connection"] = "close"
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    # OpenAI's and Anthropic's SDKs would repeat the whole fan-out twice more, after our own retries.
    if (isinstance(error, UpstreamError) and error.retry_after is None) or error.code in (
        "insufficient_quota",
        "loop_detected",
    ):
        headers["x-should-retry"] = "false"
    return json_response(error_body(error, scope["path"], scope["request_id"]), error.status, headers)


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    log.error("request failed", exc_info=error)
    return RequestError(
        500, "allroads failed on this request. Its log has the cause, under the x-request-id."
    )


def report_headers(delivery: Delivery) -> dict[str, str]:
    """The `allroads` object as headers. Gateways log those, so by default none holds a model's text."""
    report, cost, decision = delivery.report, delivery.cost_usd, delivery.outcome.decision
    headers = {} if cost is None else {"x-litellm-response-cost": f"{cost:.12f}"}
    if not (report and decision):
        return headers
    headers |= {
        name: str(report[key]).lower() for key, name in _IN_HEADERS.items() if report[key] is not None
    }
    headers["x-allroads-served-by"] = _quoted(report["served_by"])
    # The report's own reason can name a field of the replies.
    headers["x-allroads-reason"] = _quoted(decision.reason.phrase)
    if report["answer"] is not None and delivery.context.routing.config.server.answer_header:
        headers["x-allroads-answer"] = quote(report["answer"][:_HEADER_CHARS].strip(), _HEADER_SAFE)
    return headers


@lru_cache(256)
def _quoted(text: str) -> str:
    return quote(text[:_HEADER_CHARS].strip(), _HEADER_SAFE + "%")


async def while_connected(receive: Receive, work: Awaitable[Result]) -> Result:
    """Cancel the work and raise `ClientDisconnect` if the client hangs up. Read the body first."""
    working = asyncio.current_task()
    assert working

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        working.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await work
    except asyncio.CancelledError:
        if watcher.done() and not working.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


_AS_JSON = [(b"content-type", b"application/json")]


def guarded_router(admit: Callable[[Request], Caller | None]) -> APIRouter:
    """`admit` raises for a caller who may not use the routes. Handlers find its result in `state.caller`."""

    class GuardedRoute(APIRoute):
        """FastAPI alone would read a body of any size before any check, and insist on its type."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handler = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                request.state.caller = admit(request)
                return await handler(await _read_ahead(request) if request.method == "POST" else request)

            return guarded

    return APIRouter(route_class=GuardedRoute)


async def _read_ahead(request: Request) -> Request:
    unread: list[Message] = [
        {"type": "http.request", "body": dumps(await read_json(request, request.state.caller))}
    ]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return Request({**request.scope, "headers": _AS_JSON}, receive)
