"""The request handler that all three dialects share."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache
from urllib.parse import quote

from fastapi import Request, Response

from allroads.api.access import engine_of
from allroads.api.dialects.base import Dialect
from allroads.api.dialects.sse import EventStream
from allroads.api.transport import json_response, read_request, while_connected
from allroads.engine import Caller, Delivery
from allroads.errors import RequestError
from allroads.schema import Json

_IN_HEADERS = {
    key: f"x-allroads-{key.replace('_', '-')}"
    for key in ("id", "action", "confidence", "compared_as", "samples", "cost_usd", "degraded")
}
_HEADER_CHARS = 200
_HEADER_SAFE = " !\"#$&'()*+,/:;<=>?@[\\]^`{|}"


async def answer(dialect_for: Callable[[Json, Caller], Dialect], request: Request) -> Response:
    """Read the request in its dialect, run it through the engine, and write the reply in the same dialect."""
    engine = engine_of(request)
    caller, dialect = await read_request(request, dialect_for)
    if not dialect.shows_thinking:
        caller = replace(caller, sees_thinking=False)
    try:
        delivery = engine.open(dialect.chat_body, caller)
        if delivery.context.request.stream:
            return EventStream(
                _stream(delivery, dialect),
                lambda: _report_headers(delivery),
                dialect.stream_end,
                engine.config.server.keep_alive_seconds,
            )
        reply = await while_connected(request.receive, delivery.whole(dialect.check))
    except RequestError as error:
        _rename_parameter(error, dialect)
        raise
    return json_response(dialect.whole(reply), headers=_report_headers(delivery))


async def _stream(delivery: Delivery, dialect: Dialect) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(delivery.chunks(dialect.check)) as chunks:
            async for chunk in chunks:
                if data := dialect.stream_chunk(chunk):
                    yield data
    except RequestError as error:
        _rename_parameter(error, dialect)
        raise


def _rename_parameter(error: RequestError, dialect: Dialect) -> None:
    error.param = dialect.parameter_names.get(error.param or "", error.param)


def _report_headers(delivery: Delivery) -> dict[str, str]:
    """The `allroads` object as headers. Gateways log those, so by default none holds a model's text."""
    report, cost, decision = delivery.report, delivery.cost_usd, delivery.outcome.decision
    headers = {} if cost is None else {"x-litellm-response-cost": f"{cost:.12f}"}
    if not (report and decision):
        return headers
    headers |= {
        name: str(report[key]).lower() for key, name in _IN_HEADERS.items() if report[key] is not None
    }
    headers["x-allroads-served-by"] = _quoted(report["served_by"])
    # Not the report's reason, which can quote a field name from the replies.
    headers["x-allroads-reason"] = _quoted(decision.reason.phrase)
    if report["answer"] is not None and delivery.context.routing.config.server.answer_header:
        headers["x-allroads-answer"] = quote(report["answer"][:_HEADER_CHARS].strip(), _HEADER_SAFE)
    return headers


@lru_cache(256)
def _quoted(text: str) -> str:
    return quote(text[:_HEADER_CHARS].strip(), _HEADER_SAFE + "%")
