"""This process's view of what each route and client has spent."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

Period = Literal["hour", "day"]
SECONDS: dict[Period, int] = {"hour": 3600, "day": 86400}


class Span(NamedTuple):
    """One hour or day of UTC."""

    start: int
    end: int


SpendKey = tuple[Span, str]


class SpendChange(NamedTuple):
    seen: float
    """The last total read. It replaces the store's if that is lower, as after a loss of data."""
    added: float


def current_span(period: Period) -> Span:
    start = int(time.time()) // SECONDS[period] * SECONDS[period]
    return Span(start, start + SECONDS[period])


def current_spans() -> list[Span]:
    return [current_span(period) for period in SECONDS]


class Ledger:
    """The totals last read from the store, plus what was spent here since."""

    def __init__(self) -> None:
        self._seen: dict[SpendKey, float] = {}
        self._sent: dict[SpendKey, float] = {}
        self._unsent: dict[SpendKey, float] = defaultdict(float)

    def add(self, scope: str, usd: float) -> None:
        for span in current_spans():
            self._unsent[span, scope] += usd

    def total(self, scope: str, period: Period) -> float:
        key = current_span(period), scope
        return self._seen.get(key, 0.0) + self._sent.get(key, 0.0) + self._unsent.get(key, 0.0)

    def take_changes(self) -> dict[SpendKey, SpendChange]:
        self._sent, self._unsent = self._unsent, defaultdict(float)
        return {key: SpendChange(self._seen.get(key, 0.0), usd) for key, usd in self._sent.items()}

    def adopt(self, shared: Mapping[SpendKey, float]) -> None:
        """Take totals that include the changes last taken."""
        spans, earlier = current_spans(), self._seen
        self._seen, self._sent = dict(shared), {}
        for key, usd in earlier.items():
            if key[0] in spans and usd > shared.get(key, 0.0):
                self._seen[key] = usd
                # An empty change carries the total back to a store that has lost it.
                self._unsent[key] += 0
