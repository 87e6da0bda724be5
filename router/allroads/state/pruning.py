"""Keeping the log within its limits, and saying what that cost."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from allroads.logs import log
from allroads.state.database import Database, Deleted, Tier
from allroads.state.limits import Limits, make_room_for_labels

_REPORT_SECONDS = 60
_MOST_BYTES = 2**53


class Pruner:
    """Its calls block."""

    def __init__(self) -> None:
        self._unreported: dict[tuple[str, float], Counter[str]] = defaultdict(Counter)
        self._next_report: dict[tuple[str, float], float] = {}

    def prune(self, database: Database, limits: Limits) -> bool:
        """A bounded amount of work. True if more is left."""
        oldest = max(0, time.time() - limits.retention_days * 86400)
        max_bytes = int(min(limits.max_mb * 2**20, _MOST_BYTES))
        aged = Tier.ALL_BUT_LABELS if "retention_days" in limits.unset else Tier.LABELS
        try:
            if self._count("retention_days", limits.retention_days, database.expire(aged, oldest)):
                return True
            # Each tier is used up before the next is touched.
            for tier in Tier:
                if database.size() <= max_bytes:
                    break
                if tier is Tier.LABELS and "max_mb" in limits.unset:
                    make_room_for_labels(database)
                elif self._count("max_mb", limits.max_mb, database.shrink(tier, max_bytes)):
                    return True
            return False
        finally:
            self.report()

    def report(self, *, is_last: bool = False) -> None:
        """The first deletion at once, then at most a line a minute for each cause."""
        for cause in list(self._unreported):
            if is_last or time.monotonic() >= self._next_report.get(cause, 0):
                self._next_report[cause] = time.monotonic() + _REPORT_SECONDS
                name, limit = cause
                say: Callable[..., object] = log.warning if name == "max_mb" else log.info
                say("deleted from the log", cause=f"log.{name}", limit=limit, **self._unreported.pop(cause))

    def _count(self, name: str, limit: float, deleted: Deleted) -> bool:
        counts = deleted._asdict()
        has_more = bool(counts.pop("has_more"))
        if any(counts.values()):
            self._unreported[name, limit].update(counts)
        return has_more
