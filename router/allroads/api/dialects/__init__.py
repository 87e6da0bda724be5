"""One handler for every API that asks for a chat reply. A dialect translates at its two ends."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from fastapi import Request, Response

from allroads.api.access import engine_of
from allroads.api.dialects.events import EventStream, event
from allroads.api.transport import admitted, json_response, report_headers, while_connected
from allroads.engine import Caller, Delivery
from allroads.errors import RequestError
from allroads.models.replies.parse import Completion
from allroads.schema import Json

_DONE = b"data: [DONE]\n\n"


class Dialect(Protocol):
    """Made for one request."""

    chat_body: Json
    shows_thinking: bool

    def check(self, reply: Completion) -> None:
        """Raise if this API cannot carry the reply."""

    def whole(self, reply: Json) -> Json: ...

    def piece(self, chunk: Json) -> bytes: ...

    def ending(self, error: RequestError | None) -> bytes: ...

    def reword(self, error: RequestError) -> None:
        """Name the faulty parameter as this API does."""


class Chat:
    shows_thinking = True

    def __init__(self, body: Json, caller: Caller) -> None:
        self.chat_body = body

    def check(self, reply: Completion) -> None: ...

    def whole(self, reply: Json) -> Json:
        return reply

    def piece(self, chunk: Json) -> bytes:
        return event(chunk)

    def ending(self, error: RequestError | None) -> bytes:
        return event(error.body) + _DONE if error else _DONE

    def reword(self, error: RequestError) -> None: ...


async def answer(speaking: Callable[[Json, Caller], Dialect], request: Request) -> Response:
    engine = engine_of(request)
    caller, dialect = await admitted(request, speaking)
    if not dialect.shows_thinking:
        caller = replace(caller, sees_thinking=False)
    try:
        delivery = engine.open(dialect.chat_body, caller)
        if delivery.context.request.stream:
            return EventStream(
                _pieces(delivery, dialect),
                lambda: report_headers(delivery),
                dialect.ending,
                engine.config.server.keep_alive_seconds,
            )
        reply = await while_connected(request.receive, delivery.whole(dialect.check))
    except RequestError as error:
        dialect.reword(error)
        raise
    return json_response(dialect.whole(reply), headers=report_headers(delivery))


async def _pieces(delivery: Delivery, dialect: Dialect) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(delivery.chunks(dialect.check)) as chunks:
            async for chunk in chunks:
                if data := dialect.piece(chunk):
                    yield data
    except RequestError as error:
        dialect.reword(error)
        raise
