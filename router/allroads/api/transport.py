"""Bodies in, JSON out, and noticing when a client hangs up."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import TypeVar
from urllib.parse import quote

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from allroads.api.access import caller_of, engine_of
from allroads.api.error_shapes import error_body
from allroads.backends import UpstreamError
from allroads.config.server import Limits
from allroads.engine import Caller, Delivery
from allroads.errors import RequestError
from allroads.logs import log
from allroads.schema import Json
from allroads.wire import MOST_VALUES, dumps, has_too_many_values, loads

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


async def _read_body(request: Request, limits: Limits) -> bytearray:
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
