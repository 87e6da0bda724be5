"""Keeps one promise's meter, cases and plan in step with the store, and has the plan refitted."""

import asyncio
import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from pydantic import TypeAdapter, ValidationError

from allroads.config.routes import Promise
from allroads.fitting.cases import Case
from allroads.logs import log
from allroads.promise.account import HEARTBEAT_SECONDS, Account, Count, ReplicaReport
from allroads.promise.credit import LocalCredit
from allroads.promise.plan import KEPT_CASES, FitInput, PromisePlan, is_due
from allroads.promise.status import PromiseStatus, status_of
from allroads.state import Store, StoreError
from allroads.state.store import SYNC_SECONDS

_ACCOUNT, _PLAN, _FITTER, _CASE = "account", "plan", "fitter", "case "
_FIT_SECONDS = 120
_PLAN_SECONDS = 1

_accounts, _cases = TypeAdapter(Account), TypeAdapter(Case)

Assign = Callable[[list[Case], int], FitInput]
"""From the cases, and how many have been studied."""


class PromiseSync:
    def __init__(self, store: Store, key: str, promise: Promise, assign: Assign) -> None:
        self.meter = LocalCredit(promise.max_worse_share)
        self.plan: PromisePlan | None = None
        self.assign = assign
        self._store, self._key, self._promise = store, key, promise
        self._unsent: deque[Case] = deque(maxlen=KEPT_CASES)
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def studied(self) -> int:
        return int(self.meter.counts.get(Count.CASES, 0))

    def add(self, case: Case) -> None:
        self._unsent.append(case)
        self.meter.count(Count.CASES)

    def status(self, route: str) -> PromiseStatus:
        account = self.meter.account or Account.opened(self._promise.confidence, time.time())
        return status_of(route, self._promise, account, self.plan, is_overdrawn=self.meter.is_overdrawn)

    async def start(self) -> None:
        with _surviving("be read"):
            await self._exchange()
            await self._read_plan()
        self._tasks = [asyncio.create_task(work) for work in (self._keep_in_sync(), self._keep_fitted())]

    async def close(self) -> None:
        """Gives its credit back, for the next process."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with _surviving("be saved"):
            # The first statement may be an old one, sent again.
            if not (await self._exchange(is_leaving=True)).is_leaving:
                await self._exchange(is_leaving=True)

    async def _keep_in_sync(self) -> None:
        heard = time.monotonic()
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            if self.meter.has_news or time.monotonic() > heard + HEARTBEAT_SECONDS:
                with _surviving("be saved"):
                    await self._exchange()
                heard = time.monotonic()

    async def _exchange(self, *, is_leaving: bool = False) -> ReplicaReport:
        statement = self.meter.statement(is_leaving=is_leaving)
        stored = await self._store.change_document(self._key, _ACCOUNT, partial(self._settled, statement))
        self.meter.confirm(_accounts.validate_json(stored))
        # Each takes the place of the oldest. One that is lost in an outage is only one fewer to learn from.
        fresh = [
            self._unsent.popleft()
            for _ in range(min(int(statement.counts.get(Count.CASES, 0)), len(self._unsent)))
        ]
        if fresh:
            numbered = enumerate(fresh, self.studied - len(fresh))
            documents = {f"{_CASE}{number % KEPT_CASES}": _cases.dump_json(case) for number, case in numbered}
            await self._store.write_documents(self._key, documents)
        return statement

    def _settled(self, statement: ReplicaReport, stored: bytes | None) -> bytes:
        now = time.time()
        account = _accounts.validate_json(stored) if stored else Account.opened(self._promise.confidence, now)
        account.settle(statement, now)
        return _accounts.dump_json(account)

    async def _keep_fitted(self) -> None:
        while True:
            await asyncio.sleep(_PLAN_SECONDS)
            with _surviving("be refitted"):
                if is_due(self.studied, self.plan):
                    await self._read_plan()
                if is_due(self.studied, self.plan) and await self._claim_the_fit():
                    await self._refit()

    async def _read_plan(self) -> None:
        self.plan = await _stored_plan(self._store, self._key) or self.plan

    async def _claim_the_fit(self) -> bool:
        """One replica fits each plan. If it dies or fails, another may try once its time is up."""
        claim = f"{self.plan.cases if self.plan else 0} {time.time()} {id(self)}".encode()

        def claimed(stored: bytes | None) -> bytes:
            after, since, _ = (stored or b"- 0 -").split()
            is_taken = after == claim.split()[0] and time.time() < float(since) + _FIT_SECONDS
            return stored if stored and is_taken else claim

        return await self._store.change_document(self._key, _FITTER, claimed) == claim

    async def _refit(self) -> None:
        studied, stored = self.studied, await self._store.documents(self._key, _CASE)

        def written() -> bytes:
            cases = [_cases.validate_json(stored[name]) for name in sorted(stored)]
            return self.assign(cases, studied).model_dump_json().encode()

        # A process of its own, so that neither the work nor its libraries weigh on the server.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "allroads.promise.fitting"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        try:
            async with asyncio.timeout(_FIT_SECONDS):
                fitted, _ = await process.communicate(await asyncio.to_thread(written))
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        plan = PromisePlan.model_validate_json(fitted)
        await self._store.write_documents(self._key, {_PLAN: fitted})
        self.plan = plan


@contextlib.contextmanager
def _surviving(task: str) -> Iterator[None]:
    """The meter keeps the promise on the credit that it holds, whatever becomes of the store or the fit."""
    try:
        yield
    except StoreError:
        # The store reports its own outages.
        pass
    except Exception as error:  # noqa: BLE001 - if these tasks ended, they would end in silence
        log.error(f"the promise could not {task}", problem=type(error).__name__)


async def stored_status(store: Store, key: str, route: str, promise: Promise) -> PromiseStatus:
    """From the store alone, for a process that serves nothing."""
    stored = (await store.documents(key, _ACCOUNT)).get(_ACCOUNT)
    account = _accounts.validate_json(stored) if stored else Account.opened(promise.confidence, time.time())
    return status_of(route, promise, account, await _stored_plan(store, key))


async def _stored_plan(store: Store, key: str) -> PromisePlan | None:
    """One that another release wrote may not be readable, and is then fitted again."""
    stored = (await store.documents(key, _PLAN)).get(_PLAN)
    with contextlib.suppress(ValidationError):
        return PromisePlan.model_validate_json(stored) if stored else None
    return None
