"""Reaching the database that a `state` URL names, without blocking the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from allroads.errors import InputError, require_extra
from allroads.files import user_path
from allroads.state.database import Database, StoreError
from allroads.state.sqlite import SqliteDatabase

MOST_WAITING = 64

Result = TypeVar("Result")


def sqlite_path(url: str) -> Path | None:
    """The file of `sqlite:///relative` or `sqlite:////absolute`; None for any other store."""
    name = url.removeprefix("sqlite:///").strip()
    return user_path(name) if url.startswith("sqlite:///") and name != ":memory:" else None


def is_in_memory(url: str | None) -> bool:
    return url is None or (url.startswith("sqlite:///") and sqlite_path(url) is None)


def database_at(url: str | None) -> Database:
    """The database for a URL. It is not opened yet."""
    if url is None or is_in_memory(url):
        return SqliteDatabase(None)
    if path := sqlite_path(url):
        return SqliteDatabase(path.absolute())
    if not url.startswith(("redis://", "rediss://")):
        raise InputError("state: should be a URL such as sqlite:///allroads.db or redis://127.0.0.1:6379")
    require_extra("redis", "redis", "A Redis store")
    from allroads.state.redis import RedisDatabase

    return RedisDatabase(url)


class DatabaseThread:
    """Runs calls to one database on a thread of its own, one at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "allroads-store")

    async def run(self, work: Callable[[Database], Result]) -> Result:
        def run_translating_errors() -> Result:
            with self._database.faults():
                return work(self._database)

        return await asyncio.get_running_loop().run_in_executor(self._thread, run_translating_errors)

    async def close(self) -> None:
        await self.run(lambda database: database.close())


class QueryLimiter:
    """Keeps queries from piling up behind a database that is down or hung."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Timeout, str | None] = {}
        """For each query, a timeout that can end its wait, and the reason once that has been triggered."""

    @asynccontextmanager
    async def admit(self, problem: str | None) -> AsyncIterator[None]:
        """Wrap one query. Raises `StoreError` if there is a `problem` already, or too many are waiting."""
        if problem:
            raise StoreError(problem)
        if len(self._waiting) >= MOST_WAITING:
            raise StoreError("Too many calls are waiting for the store.")
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                self._waiting[timeout] = None
                yield
        except TimeoutError:
            if reason := self._waiting[timeout]:
                raise StoreError(reason) from None
            raise
        except StoreError as error:
            # Fail the other waiting queries now. Each would wait as long, only to fail in the same way.
            del self._waiting[timeout]
            self.fail_waiting(error.message)
            raise
        finally:
            self._waiting.pop(timeout, None)

    def fail_waiting(self, reason: str) -> None:
        """Make every waiting query raise `StoreError`. Its work is cancelled, unless it has begun."""
        for timeout, earlier in self._waiting.items():
            if earlier is None:
                self._waiting[timeout] = reason
                timeout.reschedule(0)
