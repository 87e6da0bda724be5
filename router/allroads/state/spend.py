"""What has been spent and reserved against budgets, as this process knows it.

Amounts are kept by scope: a route, a client key or the server. A hold is an amount that is reserved for a
call in flight. Each process announces its holds through the database, so that all keep to one budget.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Period = Literal["hour", "day"]
SECONDS: dict[Period, int] = {"hour": 3600, "day": 86400}
# A process announces its holds every 3 s. After 10 s of silence it is taken for dead, and its holds lapse.
_HEARTBEAT_SECONDS, _SILENT_SECONDS = 3, 10


class BudgetPeriod(NamedTuple):
    """One hour or day of UTC."""

    start: int
    end: int


SpendKey = tuple[BudgetPeriod, str]


class SpendChange(NamedTuple):
    """An addition to one stored total."""

    seen: float
    """The last total read. It replaces the store's if that is lower, as after a loss of data."""
    added: float


class Holds(NamedTuple):
    """What one process has reserved, by scope."""

    until: float
    usd: dict[str, float]


def current_period(period: Period) -> BudgetPeriod:
    start = int(time.time()) // SECONDS[period] * SECONDS[period]
    return BudgetPeriod(start, start + SECONDS[period])


def current_periods() -> list[BudgetPeriod]:
    return [current_period(period) for period in SECONDS]


class Spend:
    """The totals last read from the store, plus what was spent here since."""

    def __init__(self) -> None:
        self.has_budgets = False
        """If set, this process announces itself even when idle, so that the others leave it a share."""
        self._seen: dict[SpendKey, float] = {}
        self._sent: dict[SpendKey, float] = {}
        self._unsent: dict[SpendKey, float] = defaultdict(float)
        self._held: dict[str, float] = {}
        self._calls: Counter[str] = Counter()
        self._announced = Holds(0, {})
        self._others: Sequence[Holds] = ()

    def add(self, scope: str, usd: float) -> None:
        for period in current_periods():
            self._unsent[period, scope] += usd

    def total(self, scope: str, period: Period) -> float:
        key = current_period(period), scope
        return self._seen.get(key, 0.0) + self._sent.get(key, 0.0) + self._unsent.get(key, 0.0)

    def hold(self, scope: str, usd: float) -> None:
        """Reserve an amount for a call, until `release`."""
        self._calls[scope] += 1
        self._held[scope] = self._held.get(scope, 0.0) + usd

    def release(self, scope: str, usd: float) -> None:
        self._calls[scope] -= 1
        self._held[scope] -= usd
        if not self._calls[scope]:
            del self._held[scope]

    @property
    def processes(self) -> int:
        """The number of live processes that share the budgets, this one included."""
        return 1 + len(self._live_others())

    def exposure(self, scope: str, period: Period, more: float) -> float:
        """The most that all processes together may spend, if this one reserves `more`.

        The others' announcements are a moment old, so each is assumed to have added as much since then as
        this one has. That margin is left out for a process's only call, which is limited to its share anyway.
        """
        others, key = self._live_others(), (current_period(period), scope)
        held = self._held.get(scope, 0.0) + more
        unannounced = self._unsent.get(key, 0.0) + held - self._announced.usd.get(scope, 0.0)
        growth = max(0.0, unannounced) if scope in self._held else 0.0
        elsewhere = sum(holds.usd.get(scope, 0.0) + growth for holds in others)
        return self.total(scope, period) + held + elsewhere

    def _live_others(self) -> list[Holds]:
        return [holds for holds in self._others if holds.until > time.time()]

    def take_holds(self) -> Holds | None:
        """The holds to announce, if they have changed or the last announcement will soon lapse."""
        now, last = time.time(), self._announced
        if not (self.has_budgets or self._held):
            self._announced = Holds(0, {})
            return self._announced if last.until else None
        if self._held == last.usd and now < last.until - _SILENT_SECONDS + _HEARTBEAT_SECONDS:
            return None
        self._announced = Holds(now + _SILENT_SECONDS, dict(self._held))
        return self._announced

    def take_changes(self) -> dict[SpendKey, SpendChange]:
        self._sent, self._unsent = self._unsent, defaultdict(float)
        return {key: SpendChange(self._seen.get(key, 0.0), usd) for key, usd in self._sent.items()}

    def adopt(self, shared: Mapping[SpendKey, float], others: Sequence[Holds]) -> None:
        """Adopt the database's totals, which include the last `take_changes`, and the others' holds."""
        periods, earlier = current_periods(), self._seen
        self._seen, self._sent, self._others = dict(shared), {}, others
        for key, usd in earlier.items():
            if key[0] in periods and usd > shared.get(key, 0.0):
                self._seen[key] = usd
                # Queue a change of 0, which carries our total back to a store that has lost it.
                self._unsent[key] += 0


class RunSpend(Spend):
    """What one run of a command has spent. It is not shared, and no new hour or day resets it."""

    _usd = 0.0

    def add(self, scope: str, usd: float) -> None:
        self._usd += usd

    def total(self, scope: str, period: Period) -> float:
        return self._usd
