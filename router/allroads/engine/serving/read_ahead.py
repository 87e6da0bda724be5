"""A call that is read on a task of its own, before it is known whether a client will get it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from allroads.models.replies.parse import Event


class ReadAhead:
    """Read as it comes, so that the ledger has all that the model wrote. Whoever starts one closes it."""

    def __init__(self, events: AsyncGenerator[Event]) -> None:
        self.so_far: list[Event] = []
        self.error: Exception | None = None
        self.has_ended = False
        self._news = asyncio.Event()
        self._task = asyncio.create_task(self._read(events))

    async def events(self) -> AsyncGenerator[Event]:
        """From the first one on. Closing this leaves the call running."""
        given = 0
        while given < len(self.so_far) or not self.has_ended:
            if given < len(self.so_far):
                yield self.so_far[given]
                given += 1
            else:
                await self._news.wait()
        if self.error:
            raise self.error

    async def close(self) -> None:
        if self._task.cancel():
            await asyncio.wait([self._task])

    async def _read(self, events: AsyncGenerator[Event]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self.so_far.append(event)
                    self._tell()
        except Exception as error:  # noqa: BLE001 - `events` raises it
            self.error = error
        finally:
            self.has_ended = True
            self._tell()

    def _tell(self) -> None:
        self._news.set()
        self._news.clear()
