"""Writing server-sent events to a client."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from allroads.api.errors import as_request_error
from allroads.api.transport import while_connected
from allroads.errors import RequestError
from allroads.schema import Json
from allroads.wire import dumps

# One newline: some clients take a comment that ends in a blank line for an empty event.
_KEEP_ALIVE = b": keep-alive\n"
_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


def data_event(data: Json) -> bytes:
    return b"data: %b\n\n" % dumps(data)


def named_events(events: Iterable[Json]) -> bytes:
    """Events whose `event:` line repeats their `type`, as the Messages and Responses APIs send them."""
    return b"".join(b"event: %b\n%b" % (data["type"].encode(), data_event(data)) for data in events)


class EventStream(Response):
    """A streamed response that sends keep-alive comments while it waits, and stops if the client hangs up.

    The status and headers are sent with the first event or keep-alive, so an early failure is an ordinary
    HTTP error. `ending` gives the last bytes, after success or a later failure.
    """

    def __init__(
        self,
        events: AsyncGenerator[bytes],
        headers: Callable[[], Mapping[str, str]],
        ending: Callable[[RequestError | None], bytes],
        keep_alive_seconds: float,
    ) -> None:
        self.background = None
        self._events = events
        self._late_headers = headers
        self._ending = ending
        self._keep_alive_seconds = keep_alive_seconds
        self._has_begun = False
        self._last_write = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        failure, keep_alive = None, asyncio.create_task(self._keep_alive(send))
        try:
            await while_connected(receive, self._relay(send))
        except Exception as error:
            if isinstance(error, ClientDisconnect) or not self._has_begun:
                raise
            failure = as_request_error(error)
        finally:
            keep_alive.cancel()
        await self._write(send, self._ending(failure), is_last=True)

    async def _relay(self, send: Send) -> None:
        async with aclosing(self._events) as events:
            async for data in events:
                await self._write(send, data)

    async def _keep_alive(self, send: Send) -> None:
        while True:
            quiet = time.monotonic() - self._last_write
            if quiet >= self._keep_alive_seconds:
                await self._write(send, _KEEP_ALIVE)
            else:
                await asyncio.sleep(self._keep_alive_seconds - quiet)

    async def _write(self, send: Send, data: bytes, *, is_last: bool = False) -> None:
        """Send whole events only, so that a keep-alive cannot land inside one."""
        self._last_write = time.monotonic()
        if not self._has_begun:
            self._has_begun = True
            headers = [(k.encode(), v.encode()) for k, v in {**_HEADERS, **self._late_headers()}.items()]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": data, "more_body": not is_last})
