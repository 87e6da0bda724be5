"""Keeps callers from piling up behind a store that is down or hung."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from allroads.state.database import StoreError

MOST_WAITING = 64


class Gate:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.Timeout, str | None] = {}
        """Each caller's way out, with the reason once it has been sent there."""

    @asynccontextmanager
    async def entered(self, problem: str | None) -> AsyncIterator[None]:
        if problem:
            raise StoreError(problem)
        if len(self._waiting) >= MOST_WAITING:
            raise StoreError("Too many calls are waiting for the store.")
        way_out = asyncio.timeout(None)
        try:
            async with way_out:
                self._waiting[way_out] = None
                yield
        except TimeoutError:
            if reason := self._waiting[way_out]:
                raise StoreError(reason) from None
            raise
        except StoreError as error:
            # The others would each wait as long, to learn the same.
            del self._waiting[way_out]
            self.turn_away(error.message)
            raise
        finally:
            self._waiting.pop(way_out, None)

    def turn_away(self, reason: str) -> None:
        """Fail all who wait. Their work is cancelled, unless it has begun."""
        for way_out, earlier in self._waiting.items():
            if earlier is None:
                self._waiting[way_out] = reason
                way_out.reschedule(0)
