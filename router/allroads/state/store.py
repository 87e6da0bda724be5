"""The state of a running proxy."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from allroads.confidence.answers import AnswerReader
from allroads.confidence.replies import split_thinking
from allroads.logs import log
from allroads.policy.protocol import History
from allroads.schema import Json
from allroads.state.database import Database, Feedback, Shared, StoreError, UnusableStoreError
from allroads.state.encoding import clean
from allroads.state.local import LocalState
from allroads.state.records import Audit, Decision
from allroads.state.spend import Period
from allroads.state.summary import Summary, summarise
from allroads.state.urls import database_at, is_in_memory
from allroads.state.windows import RouteHistory

SYNC_SECONDS = 0.2
MAX_RECENT = 500
_PRUNE_SECONDS = 5
_ARRIVAL_SECONDS = 1.5
"""How long another process may take to write a decision that it has just made."""
_LONGEST_COUNTED_OUTAGE_SECONDS = 86400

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

    The queries are coroutines, and raise `StoreError` while the store is down.
    With no URL, everything stays in this process's memory.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        retention_days: float = 30,
        max_mb: float | None = None,
        window_size: int = 1000,
    ) -> None:
        self.problem: str | None = None
        self._retention_seconds = retention_days * 86400
        self._local = LocalState(window_size)
        self._private = is_in_memory(url)
        self._writer = _Connection(database_at(url, max_mb))
        # A slow query must not hold up the log.
        self._reader = self._writer if self._private else _Connection(database_at(url, max_mb))
        self._syncing = asyncio.Lock()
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
            self._background = None
            await self.flush()
            if self.problem:
                log.error("stopping with state unsaved", problem=self.problem)
        await self._reader.close()
        await self._writer.close()

    def history(self, route: str) -> History:
        return RouteHistory(self._local.windows, route)

    def log(self, record: Decision | Audit) -> None:
        self._local.log(record)

    def spend(self, scope: str, usd: float) -> None:
        if 0 < usd < math.inf:
            self._local.ledger.add(scope, usd)

    def spent(self, scope: str, period: Period) -> float:
        return self._local.ledger.total(scope, period)

    async def flush(self) -> None:
        """Send what was written so far, and read what others wrote. A failure sets `problem`."""
        await self._sync()
        # The first batch may have been an old one, sent again; a backlog takes several more.
        while self.problem is None and await self._sync():
            pass

    async def decision(self, decision_id: str) -> Json | None:
        """The fields of a `Decision`, with `audit` and `feedback`, each None if absent."""
        return await self._query(lambda database: database.decision(clean(decision_id)))

    async def recent(
        self,
        route: str | None = None,
        client: str | None = None,
        action: str | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> list[Json]:
        """Decisions, newest first. For the next page, `before` is the id of the last one."""
        wanted = {"route": route, "client": client, "action": action}
        filters = {field: clean(value) for field, value in wanted.items() if value is not None}
        limit, after = max(0, min(limit, MAX_RECENT)), clean(before) if before else None
        return await self._query(lambda database: database.recent(filters, limit, after))

    async def summary(self, route: str | None = None, since: float = 0) -> Summary:
        """`since` is a Unix time. It is rounded down to the start of a bucket: see `tallies.REACH`."""
        return await self._query(lambda database: summarise(database, route, since))

    async def feedback(self, decision_id: str, answer: str, client: str | None = None) -> bool:
        """Store the true answer durably. False if there is no such decision, or it is not this client's."""
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        decision = await self._reader.run(lambda database: database.decision(clean(decision_id)))
        decision = decision or await self.decision(decision_id)
        while decision is None and time.monotonic() < deadline:
            await asyncio.sleep(SYNC_SECONDS)
            decision = await self.decision(decision_id)
        if decision is None and self.problem:
            raise StoreError(self.problem)
        if decision is None or client not in {None, decision["client"]}:
            return False
        answer = clean(answer)
        correct = await asyncio.to_thread(_served_right, decision["text"] or {}, answer)
        feedback = Feedback(decision["id"], decision["time"], decision["route"], answer, correct)
        await self._reader.run(lambda database: database.add_feedback(feedback))
        return True

    async def _query(self, work: Callable[[Database], Result]) -> Result:
        if self.problem is None and (self._local.backlog or self._syncing.locked()):
            await self._sync()
        return await self._reader.run(work)

    async def _keep_in_sync(self) -> None:
        while True:
            try:
                if not await self._sync():
                    await asyncio.sleep(SYNC_SECONDS)
            except Exception as error:  # noqa: BLE001 - if this task ended, the log would stop in silence
                self._report(f"the store failed: {type(error).__name__}")
                await asyncio.sleep(SYNC_SECONDS)

    async def _sync(self) -> bool:
        """One exchange with the store. True if there is more to do at once."""
        async with self._syncing:
            batch, versions = self._local.next_batch(), self._local.window_versions()
            more = bool(self._local.backlog)

            def exchange(database: Database) -> Shared:
                if batch:
                    database.write(batch)
                return database.read(versions)

            try:
                self._local.confirm(await self._writer.run(exchange))
            except StoreError as error:
                self._report(str(error))
                self._local.tallies.forget(time.time() - _LONGEST_COUNTED_OUTAGE_SECONDS)
            else:
                self._report(None)
            await self._prune_if_due()
            return more and self.problem is None

    async def _prune_if_due(self) -> None:
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + _PRUNE_SECONDS
            oldest = time.time() - self._retention_seconds
            # A store that cannot be written shows in the next exchange.
            with suppress(StoreError):
                if await self._writer.run(lambda database: database.prune(oldest)):
                    self._next_prune = 0

    def _report(self, problem: str | None) -> None:
        if problem and not self.problem:
            log.warning("serving on local state", problem=problem)
        elif self.problem and not problem:
            log.info("the store is back", records_dropped=self._local.dropped)
            self._local.dropped = 0
        self.problem = problem


def _served_right(text: Json, true_answer: str) -> bool | None:
    """None where the reply was not stored."""
    if not isinstance(reply := text.get("reply"), str):
        return None
    reader = AnswerReader(text.get("question") or "")
    served = reader.find(split_thinking(reply)[1])
    return served is not None and reader.same(served, reader.tidy(true_answer) or true_answer)
