"""The `sql` check on the user's own database."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from allroads.checks.sql.check import MAX_QUERIES
from allroads.checks.sql.connection import Connection, UnavailableError, UserDatabase
from allroads.checks.sql.replies import SqlReply, find_sql
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import CheckResult, CheckStatus, Kind, Sample
from allroads.confidence.work_limit import run_in_thread
from allroads.errors import InputError, require_extra
from allroads.files import user_path
from allroads.logs import log

if TYPE_CHECKING:
    from allroads.checks.sql.database_trial import DatabaseTrial

_RETRY_SECONDS = 5
_SPARE_SECONDS = 5
"""Time for waiting for a connection and making it, on top of the time for the queries."""

T = TypeVar("T")


class DatabaseCheck:
    """Runs each reply's query on the user's database, read-only, and compares queries by their rows."""

    name = "sql"
    covers: Kind | None = Kind.SQL

    def __init__(
        self, url: str, *, timeout: float = 2.0, max_rows: int = 1000, max_connections: int = 4
    ) -> None:
        """`timeout` is in seconds for each query. A result of more than `max_rows` rows is not compared."""
        if not (timeout > 0 and max_rows > 0 and max_connections > 0):
            raise InputError("The sql check's timeout, max_rows and max_connections must be above 0.")
        self._database = _database_at(url, timeout)
        self.dialect, self.timeout, self.max_rows = self._database.dialect, timeout, max_rows
        # Each thread has at most one connection, so this also limits connections.
        self._new_threads = partial(ThreadPoolExecutor, max_connections, "allroads-sql")
        self._threads = self._new_threads()
        self._retry_at = 0.0

    def start(self, request: RequestView) -> "DatabaseRequestCheck":
        return DatabaseRequestCheck(self, request)

    async def probe(self) -> None:
        def read_catalog() -> None:
            with self._database.connect() as connection:
                connection.definitions(["allroads"])
            self._retry_at = 0.0

        await self.in_thread(read_catalog, queries=1)

    async def aclose(self) -> None:
        """Wait for the queries in progress, and end the threads. Later use starts new ones."""
        threads, self._threads = self._threads, self._new_threads()
        await asyncio.to_thread(threads.shutdown)

    async def in_thread(self, work: Callable[[], T], queries: int) -> T:
        """Do `work` on one of this check's threads. Raises `UnavailableError` if it is overdue."""
        try:
            async with asyncio.timeout(queries * self.timeout + _SPARE_SECONDS):
                return await run_in_thread(work, self._threads)
        except TimeoutError:
            raise UnavailableError("The sql check's database did not answer in time.") from None

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Open a connection. After a failure, fail at once for a few seconds, so that nobody waits."""
        if time.monotonic() < self._retry_at:
            raise UnavailableError("The sql check's database is down.")
        try:
            with self._database.connect() as connection:
                yield connection
        except UnavailableError:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            raise


class DatabaseRequestCheck:
    """`DatabaseCheck` at work on one request."""

    def __init__(self, check: DatabaseCheck, request: RequestView) -> None:
        self._check, self._request = check, request
        self._trial: DatabaseTrial | None = None

    async def run(self, replies: Sequence[Sample], large: Sequence[Sample] = ()) -> list[CheckResult | None]:
        found = [find_sql(self._request, sample) for sample in (*replies, *large)]
        if not (distinct := [*dict.fromkeys(filter(None, found))][:MAX_QUERIES]):
            return [None] * len(found)
        missing = CheckResult(CheckStatus.UNKNOWN)
        try:
            results = await self._check.in_thread(lambda: self._results(distinct), len(distinct))
        except UnavailableError as error:
            log.warning("a check is not working", check=self._check.name, problem=str(error))
            results, missing = {}, CheckResult(CheckStatus.UNKNOWN, unavailable=True)
        return [results.get(reply, missing) if reply else None for reply in found]

    def _results(self, replies: list[SqlReply]) -> dict[SqlReply, CheckResult | None]:
        from allroads.checks.sql.database_trial import DatabaseTrial

        check = self._check
        self._trial = self._trial or DatabaseTrial(self._request.text, check.dialect, check.max_rows)
        return self._trial.results(replies, check.connect)


def _database_at(url: str, timeout: float) -> UserDatabase:
    if url.startswith(("postgresql://", "postgres://")):
        require_extra("postgres", "psycopg", "The sql check on PostgreSQL")
        from allroads.checks.sql.postgres_database import UserPostgres

        return UserPostgres(url, timeout)
    if url.startswith("sqlite:///") and (name := url.removeprefix("sqlite:///")) not in ("", ":memory:"):
        from allroads.checks.sql.sqlite_database import UserSqlite

        return UserSqlite(user_path(name), timeout)
    raise InputError("The sql check's url should be like sqlite:///shop.db or postgresql://user@host/shop")
