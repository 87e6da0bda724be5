"""The endpoint."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager

from fastapi import Request, Response

from allroads.api.access import caller_of, engine_of
from allroads.api.chat import early_headers
from allroads.api.responses.request import ResponsesRequest
from allroads.api.responses.writer import Writer
from allroads.api.transport import (
    EventStream,
    event,
    json_response,
    read_json,
    report_headers,
    while_connected,
)
from allroads.engine import Exchange
from allroads.errors import RequestError
from allroads.schema import Json

_OWN_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}


async def responses(request: Request) -> Response:
    engine, caller = engine_of(request), caller_of(request)
    asked = ResponsesRequest(await read_json(request))
    writer = Writer(f"resp_{caller.id}", asked)
    with _own_parameter_names():
        exchange = engine.open(asked.chat_body, caller)
        if exchange.request.stream:
            return EventStream(
                _events(exchange, writer),
                lambda: early_headers(exchange),
                lambda error: _encoded(writer.fail(error)),
                engine.config.server.keep_alive_seconds,
            )
        async with while_connected(request.receive):
            reply = await exchange.complete()
    return json_response(writer.whole(reply), headers=report_headers(exchange.report))


async def _events(exchange: Exchange, writer: Writer) -> AsyncGenerator[bytes]:
    with _own_parameter_names():
        async with aclosing(exchange.stream()) as chunks:
            async for chunk in chunks:
                if data := _encoded(writer.add(chunk)):
                    yield data
    yield _encoded(writer.finish())


def _encoded(events: Iterable[Json]) -> bytes:
    return b"".join(b"event: %b\n%b" % (data["type"].encode(), event(data)) for data in events)


@contextmanager
def _own_parameter_names() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        error.param = _OWN_NAMES.get(error.param or "", error.param)
        raise
