"""uvicorn's HTTP protocol, with limits on headers and stalled clients, and with fewer system calls."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from allroads.api.errors import error_body
from allroads.errors import RequestError
from allroads.wire import dumps

# More than this is written at once, so that a slow client still causes back-pressure.
_MOST_PENDING_BYTES = 65_536
_MOST_HEAD_BYTES = 131_072
_HEAD_TOO_LARGE = RequestError(431, f"The request's headers are larger than {_MOST_HEAD_BYTES >> 10} kB.")


class _BatchingTransport:
    """Joins the writes of one iteration of the event loop into one. It never waits for more data.

    uvicorn makes a system call for each event of a stream, which adds about a seventh to the stream's CPU.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._pending = bytearray()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._loop.call_soon(self._flush)
        self._pending += data
        if len(self._pending) > _MOST_PENDING_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def write_eof(self) -> None:
        self._flush()
        self._transport.write_eof()

    def _flush(self) -> None:
        data, self._pending = self._pending, bytearray()
        if data and not self._transport.is_closing():
            self._transport.write(data)


class HttpProtocol(HttpToolsProtocol):
    """Refuses huge headers, and hangs up on a client that stops sending a request or reading a response.

    uvicorn by itself accepts headers of any size, and waits forever.
    """

    url = b""
    _head_bytes: int | None = 0
    """The size of the request line and headers so far. None while a body is being read."""
    _ended_a_head = False
    _request_timer: asyncio.TimerHandle | None = None
    _response_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _BatchingTransport(transport)))
        self._request_timer = self._hang_up_after(self.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._request_timer)
        _cancel(self._response_timer)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if (self._head_bytes or 0) > _MOST_HEAD_BYTES:
            return
        was_in_head, self._ended_a_head = self._head_bytes is not None, False
        super().data_received(data)
        if not was_in_head or self._ended_a_head or self._head_bytes is None or data == b"\r\n":
            return
        if not self._head_bytes:
            _cancel(self._request_timer)
            self._request_timer = self._hang_up_after(self._client_seconds)
        self._head_bytes += len(data)
        if self._head_bytes > _MOST_HEAD_BYTES:
            head = b"HTTP/1.1 431 Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n"
            body = dumps(error_body(_HEAD_TOO_LARGE, self.url.decode("latin-1"), None))
            self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            # Closing now would reset the connection before a client that is still sending reads this.
            self.transport.write_eof()

    def on_headers_complete(self) -> None:
        self._head_bytes, self._ended_a_head = None, True
        _cancel(self._request_timer)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._response_timer = self._hang_up_after(self._client_seconds)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._response_timer)

    @property
    def _client_seconds(self) -> float:
        return float(self.app.state.engine.config.limits.client_seconds)

    def _hang_up_after(self, seconds: float) -> asyncio.TimerHandle:
        return self.loop.call_later(seconds, self.transport.abort)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
