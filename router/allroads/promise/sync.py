"""Shares promises between replicas through the store, and refits their plans in the background."""

import asyncio
import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial

from pydantic import TypeAdapter, ValidationError

from allroads.config.routes import Promise, RouteSettings
from allroads.fitting.cases import Case
from allroads.logs import log
from allroads.policy.settings import PolicySettings, SampleRange
from allroads.policy.tuned.policy import TunedPolicy
from allroads.prices import Price
from allroads.promise.account import HEARTBEAT_SECONDS, Account, Count, ReplicaReport
from allroads.promise.credit import LocalCredit
from allroads.promise.plan import FitInput, PromisePlan
from allroads.promise.rules import KEPT_CASES, is_fit_due
from allroads.promise.status import PromiseStatus, status_of
from allroads.state import Store, StoreError
from allroads.state.store import SYNC_SECONDS

_ACCOUNT, _PLAN, _FITTER, _CASE = "account", "plan", "fitter", "case "
_FIT_SECONDS = 120
_PLAN_SECONDS = 1

_accounts, _cases = TypeAdapter(Account), TypeAdapter(Case)


class PromiseSync:
    """Keeps one promise's credit, training cases and plan in step with the store, and refits the plan."""

    def __init__(self, store: Store, key: str, route: RouteSettings, prices: Mapping[str, Price]) -> None:
        assert route.promise
        self.credit = LocalCredit(route.promise.max_worse_share)
        self.plan: PromisePlan | None = None
        self.route, self.prices = route, prices
        self._store, self._key, self._promise = store, key, route.promise
        self._unsent: deque[Case] = deque(maxlen=KEPT_CASES)
        self._tasks: list[asyncio.Task[None]] = []
        self._fitted: tuple[PolicySettings, PromisePlan, PolicySettings, TunedPolicy] | None = None

    @property
    def total_cases(self) -> int:
        return int(self.credit.counts.get(Count.CASES, 0))

    def add_case(self, case: Case) -> None:
        self._unsent.append(case)
        self.credit.count(Count.CASES)

    def fitted_policy(self, own: PolicySettings) -> tuple[PolicySettings, TunedPolicy] | None:
        """The settings and policy to use in place of the route's `own`, or None before the first fit."""
        if (plan := self.plan) is None:
            return None
        if not (self._fitted and self._fitted[0] is own and self._fitted[1] is plan):
            no_thresholds = {"samples": SampleRange(), "escalate": None, "reflect": None}
            settings = own.model_copy(update={**no_thresholds, "scorer": "vote", "tuned": plan.tuning})
            self._fitted = own, plan, settings, TunedPolicy(plan.tuning, self.route.sample, self.route.ladder)
        *_, settings, policy = self._fitted
        return settings, policy.with_cost_weight_times(self.credit.cost_weight_factor)

    def status(self, route: str) -> PromiseStatus:
        account = self.credit.account or Account.new(self._promise.confidence, time.time())
        return status_of(route, self._promise, account, self.plan, is_overdrawn=self.credit.is_overdrawn)

    async def start(self) -> None:
        with _logging_failure("be read"):
            await self._exchange_with_store()
            await self._read_plan()
        self._tasks = [asyncio.create_task(work) for work in (self._keep_in_sync(), self._keep_fitted())]

    async def close(self) -> None:
        """Stop, and return this process's credit to the shared pool."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with _logging_failure("be saved"):
            # The first exchange may only resend an earlier, unconfirmed report. A second then sends the last.
            if not (await self._exchange_with_store(is_leaving=True)).is_leaving:
                await self._exchange_with_store(is_leaving=True)

    async def _keep_in_sync(self) -> None:
        last_exchange = time.monotonic()
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            if self.credit.has_changes or time.monotonic() > last_exchange + HEARTBEAT_SECONDS:
                with _logging_failure("be saved"):
                    await self._exchange_with_store()
                last_exchange = time.monotonic()

    async def _exchange_with_store(self, *, is_leaving: bool = False) -> ReplicaReport:
        """Send this replica's report and its new training cases, and read the account back."""
        report = self.credit.report(is_leaving=is_leaving)
        stored = await self._store.change_document(
            self._key, _ACCOUNT, partial(self._account_after_report, report)
        )
        self.credit.confirm(_accounts.validate_json(stored))
        # Cases leave the queue before the write, so a failed write loses them, which does no harm.
        fresh = [
            self._unsent.popleft()
            for _ in range(min(int(report.counts.get(Count.CASES, 0)), len(self._unsent)))
        ]
        if fresh:
            # Once `KEPT_CASES` are stored, each new case overwrites the oldest.
            numbered = enumerate(fresh, self.total_cases - len(fresh))
            documents = {f"{_CASE}{number % KEPT_CASES}": _cases.dump_json(case) for number, case in numbered}
            await self._store.write_documents(self._key, documents)
        return report

    def _account_after_report(self, report: ReplicaReport, stored: bytes | None) -> bytes:
        now = time.time()
        account = _accounts.validate_json(stored) if stored else Account.new(self._promise.confidence, now)
        account.apply_report(report, now)
        return _accounts.dump_json(account)

    async def _keep_fitted(self) -> None:
        while True:
            await asyncio.sleep(_PLAN_SECONDS)
            with _logging_failure("be refitted"):
                if is_fit_due(self.total_cases, self.plan):
                    await self._read_plan()
                if is_fit_due(self.total_cases, self.plan) and await self._claim_fit():
                    await self._refit()

    async def _read_plan(self) -> None:
        self.plan = await _stored_plan(self._store, self._key) or self.plan

    async def _claim_fit(self) -> bool:
        """Try to become the one replica that fits the next plan. If that one fails, its claim expires."""
        claim = f"{self.plan.cases if self.plan else 0} {time.time()} {id(self)}".encode()

        def claim_unless_taken(stored: bytes | None) -> bytes:
            after, since, _ = (stored or b"- 0 -").split()
            is_taken = after == claim.split()[0] and time.time() < float(since) + _FIT_SECONDS
            return stored if stored and is_taken else claim

        return await self._store.change_document(self._key, _FITTER, claim_unless_taken) == claim

    async def _refit(self) -> None:
        total_cases, stored = self.total_cases, await self._store.documents(self._key, _CASE)

        def build_fit_input() -> bytes:
            route, settings = self.route, self.route.policy
            return (
                FitInput(
                    max_worse_percent=self._promise.max_worse_percent,
                    cases=[_cases.validate_json(stored[name]) for name in sorted(stored)],
                    total_cases=total_cases,
                    prices={name: self.prices[name] for name in (*route.sample, *route.ladder)},
                    large_price=self.prices[route.escalate_to[0]],
                    ladder=route.ladder,
                    open_ended=settings.open_ended,
                    start=settings.tuned.answer if settings.tuned else {},
                )
                .model_dump_json()
                .encode()
            )

        # The fit runs in a subprocess, so that the server neither does the work nor loads numpy.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "allroads.promise.fitting"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        try:
            async with asyncio.timeout(_FIT_SECONDS):
                fitted, _ = await process.communicate(await asyncio.to_thread(build_fit_input))
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        plan = PromisePlan.model_validate_json(fitted)
        await self._store.write_documents(self._key, {_PLAN: fitted})
        self.plan = plan


class Promises(dict[str, PromiseSync]):
    """This process's promises, by id. One that a reload removes is kept, for its requests in flight."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    async def start(self, key: str, route: RouteSettings, prices: Mapping[str, Price]) -> None:
        """Start keeping a route's promise, or give a running one the settings of a reloaded config."""
        if key in self:
            self[key].route, self[key].prices = route, prices
        else:
            self[key] = PromiseSync(self._store, key, route, prices)
            await self[key].start()

    async def close(self) -> None:
        while self:
            await self.popitem()[1].close()


@contextlib.contextmanager
def _logging_failure(task: str) -> Iterator[None]:
    """Log an error and carry on. The local credit keeps the promise even if the store or a fit fails."""
    try:
        yield
    except StoreError:
        # The store reports its own outages.
        pass
    except Exception as error:  # noqa: BLE001 - the background tasks must keep running
        log.error(f"the promise could not {task}", problem=type(error).__name__)


async def stored_status(store: Store, key: str, route: str, promise: Promise) -> PromiseStatus:
    """Read a promise's status from the store, for a process that serves no requests."""
    stored = (await store.documents(key, _ACCOUNT)).get(_ACCOUNT)
    account = _accounts.validate_json(stored) if stored else Account.new(promise.confidence, time.time())
    return status_of(route, promise, account, await _stored_plan(store, key))


async def _stored_plan(store: Store, key: str) -> PromisePlan | None:
    """Read the stored plan. One from another release may be unreadable, and is then fitted again."""
    stored = (await store.documents(key, _PLAN)).get(_PLAN)
    with contextlib.suppress(ValidationError):
        return PromisePlan.model_validate_json(stored) if stored else None
    return None
