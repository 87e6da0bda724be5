"""The state of a running proxy.

Keeps callers from piling up behind a store that is down or hung.

Which store a `state` URL names.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from allroads.errors import InputError, require_extra
from allroads.files import user_path
from allroads.logs import log
from allroads.policy.protocol import History
from allroads.schema import Json
from allroads.state.database import Database, FeedbackChange, Position, Shared, StoreError, UnusableStoreError
from allroads.state.decision_log.agreement import CLEARED, CONDEMNED, overturning_feedback
from allroads.state.decision_log.backlog import BATCH_BYTES, Shed
from allroads.state.decision_log.records import AuditRecord, DecisionRecord, FeedbackCorrection
from allroads.state.decision_log.retention import Pruner, StoredLimits
from allroads.state.decision_log.search import LogQuery, SearchPage, find
from allroads.state.decision_log.summary import Summary, summarise
from allroads.state.decision_log.tallies import Group
from allroads.state.decision_log.version1 import upgraded
from allroads.state.local import LocalState
from allroads.state.sqlite import SqliteDatabase
from allroads.state.windows import RouteHistory


def sqlite_path(url: str) -> Path | None:
    """The file of `sqlite:///relative` or `sqlite:////absolute`; None for any other store."""
    name = url.removeprefix("sqlite:///").strip()
    return user_path(name) if url.startswith("sqlite:///") and name != ":memory:" else None


def is_in_memory(url: str | None) -> bool:
    return url is None or (url.startswith("sqlite:///") and sqlite_path(url) is None)


def database_at(url: str | None) -> Database:
    if url is None or is_in_memory(url):
        return SqliteDatabase(None)
    if path := sqlite_path(url):
        return SqliteDatabase(path.absolute())
    if not url.startswith(("redis://", "rediss://")):
        raise InputError("state: should be a URL such as sqlite:///allroads.db or redis://127.0.0.1:6379")
    require_extra("redis", "redis", "A Redis store")
    from allroads.state.redis import RedisDatabase

    return RedisDatabase(url)


MOST_WAITING = 64


class QueryLimiter:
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


SYNC_SECONDS = 0.2
_PRUNE_SECONDS = 5
_ARRIVAL_SECONDS = 1.5
"""How long another process may take to write a decision that it has just made."""
_LONGEST_COUNTED_OUTAGE_SECONDS = 86400
_LAST_TRIES_SECONDS = 3
"""How long a stopping process goes on offering its records to a store that is down."""

Result = TypeVar("Result")


class _Connection:
    """A database with a thread of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "allroads-store")

    async def run(self, work: Callable[[Database], Result]) -> Result:
        def guarded() -> Result:
            with self._database.faults():
                return work(self._database)

        return await asyncio.get_running_loop().run_in_executor(self._thread, guarded)

    async def close(self) -> None:
        await self.run(lambda database: database.close())


class Store:
    """Requests use the plain methods, which are local and instant. A background task shares what they wrote.

    The queries are coroutines, and raise `StoreError` at once while there is a `problem`.
    A limit of None is not set, and the store keeps the one that it has.
    With no URL, everything stays in this process's memory.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        retention_days: float | None = None,
        max_mb: float | None = None,
        window_size: int = 1000,
    ) -> None:
        self.problem: str | None = None
        self._limits, self._pruner, self._gate = (
            StoredLimits(retention_days, max_mb),
            Pruner(),
            QueryLimiter(),
        )
        self.on_shed: Callable[[Shed], None] = lambda _: None
        self._local = LocalState(window_size, self._count_shed)
        self.spend = self._local.spend
        self._shed: Counter[Shed] = Counter()
        self._has_a_batch = asyncio.Event()
        self._private = is_in_memory(url)
        self._writer = _Connection(database_at(url))
        # A slow query must not hold up the log.
        self._reader = self._writer if self._private else _Connection(database_at(url))
        self._syncing = asyncio.Lock()
        self._has_read = False
        self._next_prune = 0.0
        self._background: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Raises `InputError` for a store that can never work. One that is merely down sets `problem`."""
        if self._private or self._background:
            return
        try:
            await self._writer.run(lambda database: database.connect())
        except UnusableStoreError:
            raise
        except StoreError as error:
            self._report(str(error))
        else:
            await self._sync()
        self._background = asyncio.create_task(self._keep_in_sync())

    async def close(self) -> None:
        if self._background:
            self._background.cancel()
            await asyncio.wait([self._background])
            self._background, self.spend.has_budgets = None, False
            await self._save()
        await self._reader.close()
        await self._writer.close()
        self._pruner.report(is_last=True)

    def history(self, route: str) -> History:
        return RouteHistory(self._local.windows, route)

    def log(self, record: DecisionRecord) -> DecisionRecord:
        """Gives the record as it is kept, which may be without its text."""
        self._local.tallies.add(record)
        return record if self._queue(record) else replace(record, text=None)

    def amend(self, earlier: DecisionRecord, later: DecisionRecord, audit: AuditRecord | None = None) -> None:
        """Replace a logged decision, in the totals too."""
        self._local.tallies.add(earlier, -1)
        self.log(later)
        if audit:
            if (correct := overturning_feedback(later.agrees, later.worse, later.shadow)) is not None:
                group = self._local.tallies.group_of(later).key
                audit = replace(
                    audit, overturn=FeedbackCorrection(correct, group, CLEARED if later.worse else CONDEMNED)
                )
            self._queue(audit)

    async def flush(self) -> None:
        """Send what was written so far, and read what others wrote. A failure sets `problem`."""
        await self._sync()
        # The first batch may have been an old one, sent again; a backlog takes several more.
        while self.problem is None and await self._sync():
            pass

    async def decision(self, decision_id: str) -> Json | None:
        """The fields of a `DecisionRecord`, with `feedback`."""
        found = await self._query(lambda database: database.decision(decision_id))
        return found and upgraded(found)

    async def search(self, search: LogQuery, limit: int, before: Position | None = None) -> SearchPage:
        """For the next page, `before` is the `rest` of this one."""
        return await self._query(lambda database: find(database, search, limit, before))

    async def summary(
        self, route: str | None = None, since: float = 0, tag: str | None = None, policy_id: str | None = None
    ) -> Summary:
        """`since` is a Unix time, which is rounded up by `tallies.period_start`."""
        filters = _given(route=route, tag=tag, policy_id=policy_id)
        return await self._query(lambda database: summarise(database, filters, since))

    async def awaited_decision(self, decision_id: str) -> Json | None:
        """As `decision`, with a short wait for one that another process has only just made."""
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        stored = await self._query(lambda database: database.decision(decision_id), after_sync=False)
        found = upgraded(stored) if stored else await self.decision(decision_id)
        while found is None and time.monotonic() < deadline:
            await asyncio.sleep(SYNC_SECONDS)
            found = await self.decision(decision_id)
        return found

    async def add_feedback(self, decision: Json, answer: str | None, correct: bool | None) -> None:
        """Durable on return."""
        group = self._local.tallies.bounded(Group(*(decision[field] for field in Group._fields)))
        feedback = FeedbackChange(decision["id"], decision["time"], group.key, answer or "", correct)
        await self._query(lambda database: database.add_feedback(feedback), after_sync=False)

    async def documents(self, owner: str, prefix: str) -> dict[str, bytes]:
        return await self._query(lambda database: database.documents(owner, prefix), after_sync=False)

    async def write_documents(self, owner: str, documents: Mapping[str, bytes]) -> None:
        await self._write(lambda database: database.write_documents(owner, documents))

    async def change_document(self, owner: str, name: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """Atomic among all processes, and durable on return. After a `StoreError` it may have been done."""
        return await self._write(lambda database: database.change_document(owner, name, change))

    async def _write(self, work: Callable[[Database], Result]) -> Result:
        if self.problem:
            raise StoreError(self.problem)
        return await self._writer.run(work)

    def _queue(self, record: DecisionRecord | AuditRecord) -> bool:
        is_whole = self._local.backlog.add(record)
        if self._local.backlog.size > BATCH_BYTES and self.problem is None:
            self._has_a_batch.set()
        return is_whole

    def _count_shed(self, what: Shed, route: str) -> None:
        self._shed[what] += 1
        self._local.tallies.count(route, f"shed:{what}")
        self.on_shed(what)

    async def _query(self, work: Callable[[Database], Result], *, after_sync: bool = True) -> Result:
        async with self._gate.entered(self.problem):
            if after_sync and (self._local.backlog.size or self._syncing.locked()):
                await self._sync()
                if self.problem:
                    raise StoreError(self.problem)
            return await self._reader.run(work)

    async def _save(self) -> None:
        deadline = time.monotonic() + _LAST_TRIES_SECONDS
        await self.flush()
        while self.problem and self._local.unsaved_records() and time.monotonic() < deadline:
            await asyncio.sleep(SYNC_SECONDS)
            await self.flush()
        if self.problem:
            log.error(
                "stopping with state unsaved", problem=self.problem, records=self._local.unsaved_records()
            )

    async def _keep_in_sync(self) -> None:
        while True:
            try:
                if not await self._sync():
                    self._has_a_batch.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(SYNC_SECONDS):
                            await self._has_a_batch.wait()
            except Exception as error:  # noqa: BLE001 - if this task ended, the log would stop in silence
                self._report(f"the store failed: {type(error).__name__}")
                await asyncio.sleep(SYNC_SECONDS)

    async def _sync(self) -> bool:
        """One exchange with the store. True if there is more to do at once."""
        async with self._syncing:
            more = False
            try:
                more = await self._exchange()
            except StoreError as error:
                self._report(str(error))
                self._local.tallies.forget(time.time() - _LONGEST_COUNTED_OUTAGE_SECONDS)
            else:
                self._report(None)
            await self._prune_if_due()
            return more and self.problem is None

    async def _exchange(self) -> bool:
        if not self._has_read:
            # A store that takes no writes can still say what was spent.
            self._local.confirm(await self._writer.run(lambda database: database.read({})))
            self._has_read = True
        batch, versions = self._local.next_batch(), self._local.window_versions()
        more = bool(self._local.backlog.size)

        def exchange(database: Database) -> Shared:
            self._limits.settle(database)
            if batch:
                database.write(batch)
            return database.read(versions)

        self._local.confirm(await self._writer.run(exchange))
        return more

    async def _prune_if_due(self) -> None:
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + _PRUNE_SECONDS
            # A store that cannot be written shows in the next exchange.
            with suppress(StoreError):
                if await self._writer.run(self._prune):
                    self._next_prune = 0

    def _prune(self, database: Database) -> bool:
        return self._pruner.prune(database, self._limits.current(database))

    def _report(self, problem: str | None) -> None:
        if problem and not self.problem:
            log.warning("serving on local state", problem=problem)
        elif self.problem and not problem:
            log.info("the store is back")
        if self._shed and not problem:
            log.warning(
                "the log could not keep everything", texts=self._shed["text"], records=self._shed["record"]
            )
            self._shed.clear()
        if problem:
            self._gate.turn_away(problem)
        self.problem = problem


def _given(**filters: str | None) -> dict[str, str]:
    return {field: value for field, value in filters.items() if value is not None}
