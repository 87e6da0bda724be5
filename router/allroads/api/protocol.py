"""uvicorn's HTTP protocol, with the writes of one turn of the event loop sent together.

uvicorn writes a reply's head and body, and each event of a burst, with a system call each. That adds
a seventh to a pass-through's CPU. Nothing waits here for data that has not arrived.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Past this, write at once, so that a slow client still pauses its stream.
_MOST_BYTES = 65_536


class _Gathering:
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
        if len(self._pending) > _MOST_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data, self._pending = self._pending, bytearray()
        if data and not self._transport.is_closing():
            self._transport.write(data)


class GatheringProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Gathering(transport)))
