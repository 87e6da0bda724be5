"""This process's view of what each route and client has spent, and holds for calls in flight."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Period = Literal["hour", "day"]
SECONDS: dict[Period, int] = {"hour": 3600, "day": 86400}
# A process that has been silent for longer is taken to have died, and its holds lapse.
_HEARTBEAT_SECONDS, _SILENT_SECONDS = 3, 10


class BudgetPeriod(NamedTuple):
    """One hour or day of UTC."""

    start: int
    end: int


SpendKey = tuple[BudgetPeriod, str]


class SpendChange(NamedTuple):
    seen: float
    """The last total read. It replaces the store's if that is lower, as after a loss of data."""
    added: float


class Holds(NamedTuple):
    """What one process has reserved, by scope."""

    until: float
    usd: dict[str, float]


def current_span(period: Period) -> BudgetPeriod:
    start = int(time.time()) // SECONDS[period] * SECONDS[period]
    return BudgetPeriod(start, start + SECONDS[period])


def current_spans() -> list[BudgetPeriod]:
    return [current_span(period) for period in SECONDS]


class Spend:
    """The totals last read from the store, plus what was spent here since."""

    def __init__(self) -> None:
        self.has_budgets = False
        """Whether other processes must leave this one a share of what is left."""
        self._seen: dict[SpendKey, float] = {}
        self._sent: dict[SpendKey, float] = {}
        self._unsent: dict[SpendKey, float] = defaultdict(float)
        self._held: dict[str, float] = {}
        self._calls: Counter[str] = Counter()
        self._announced = Holds(0, {})
        self._others: Sequence[Holds] = ()

    def add(self, scope: str, usd: float) -> None:
        for span in current_spans():
            self._unsent[span, scope] += usd

    def total(self, scope: str, period: Period) -> float:
        key = current_span(period), scope
        return self._seen.get(key, 0.0) + self._sent.get(key, 0.0) + self._unsent.get(key, 0.0)

    def hold(self, scope: str, usd: float) -> None:
        self._calls[scope] += 1
        self._held[scope] = self._held.get(scope, 0.0) + usd

    def release(self, scope: str, usd: float) -> None:
        self._calls[scope] -= 1
        self._held[scope] -= usd
        if not self._calls[scope]:
            del self._held[scope]

    @property
    def processes(self) -> int:
        """How many draw on the budgets, this one included."""
        return 1 + len(self._live_others())

    def exposure(self, scope: str, period: Period, more: float) -> float:
        """The most that can be spent once this process holds `more`, if the others have grown as it has.

        A process's only call is not multiplied so, since it takes no more than that process's share.
        """
        others, key = self._live_others(), (current_span(period), scope)
        held = self._held.get(scope, 0.0) + more
        unannounced = self._unsent.get(key, 0.0) + held - self._announced.usd.get(scope, 0.0)
        growth = max(0.0, unannounced) if scope in self._held else 0.0
        elsewhere = sum(holds.usd.get(scope, 0.0) + growth for holds in others)
        return self.total(scope, period) + held + elsewhere

    def _live_others(self) -> list[Holds]:
        return [holds for holds in self._others if holds.until > time.time()]

    def take_holds(self) -> Holds | None:
        """What to tell the others, if there is news or they would soon think this process dead."""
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
        """Take totals that include the changes last taken."""
        spans, earlier = current_spans(), self._seen
        self._seen, self._sent, self._others = dict(shared), {}, others
        for key, usd in earlier.items():
            if key[0] in spans and usd > shared.get(key, 0.0):
                self._seen[key] = usd
                # An empty change carries the total back to a store that has lost it.
                self._unsent[key] += 0


class RunSpend(Spend):
    """What one run of a command has spent. It is not shared, and no new hour or day resets it."""

    _usd = 0.0

    def add(self, scope: str, usd: float) -> None:
        self._usd += usd

    def total(self, scope: str, period: Period) -> float:
        return self._usd
