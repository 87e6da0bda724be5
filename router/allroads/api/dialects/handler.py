"""The request handler that all three dialects share."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from fastapi import Request, Response

from allroads.api.access import engine_of
from allroads.api.dialects.base import Dialect
from allroads.api.dialects.sse import EventStream
from allroads.api.transport import admitted, json_response, report_headers, while_connected
from allroads.engine import Caller, Delivery
from allroads.errors import RequestError
from allroads.schema import Json


async def answer(dialect_for: Callable[[Json, Caller], Dialect], request: Request) -> Response:
    """Read the request in its dialect, run it through the engine, and write the reply in the same dialect."""
    engine = engine_of(request)
    caller, dialect = await admitted(request, dialect_for)
    if not dialect.shows_thinking:
        caller = replace(caller, sees_thinking=False)
    try:
        delivery = engine.open(dialect.chat_body, caller)
        if delivery.context.request.stream:
            return EventStream(
                _stream(delivery, dialect),
                lambda: report_headers(delivery),
                dialect.stream_end,
                engine.config.server.keep_alive_seconds,
            )
        reply = await while_connected(request.receive, delivery.whole(dialect.check))
    except RequestError as error:
        _rename_parameter(error, dialect)
        raise
    return json_response(dialect.whole(reply), headers=report_headers(delivery))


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
