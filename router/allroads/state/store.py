"""The state of a running proxy."""

import time
from collections import Counter, deque
from typing import Literal

from allroads.policy.moves import History
from allroads.state.records import Audit, Decision
from allroads.state.windows import RouteHistory, Windows

SECONDS = {"hour": 3600, "day": 86400}


class Store:
    def __init__(
        self, url: str | None = None, *, retention_days: float = 30, window_size: int = 1000
    ) -> None:
        self.problem: str | None = None
        self._windows = Windows(window_size)
        self._records: deque[Decision | Audit] = deque(maxlen=10_000)
        self._spend: dict[tuple[str, str, float], float] = Counter()  # type: ignore[assignment]

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def history(self, route: str) -> History:
        return RouteHistory(self._windows, route)

    def log(self, record: Decision | Audit) -> None:
        self._records.append(record)

    def spend(self, scope: str, usd: float) -> None:
        for period, seconds in SECONDS.items():
            self._spend[scope, period, time.time() // seconds] += usd

    def spent(self, scope: str, period: Literal["hour", "day"]) -> float:
        return self._spend[scope, period, time.time() // SECONDS[period]]
