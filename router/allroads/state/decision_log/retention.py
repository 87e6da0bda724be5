"""Keeping the log within its limits, and saying what that cost.

The limits on the log. The store remembers them, so that a config which sets none shortens nothing.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from allroads.logs import log
from allroads.state.database import Database, Deleted, LogFilter, PruneStep

DEFAULT_DAYS = 30
# Kept under other names than those that a config set, which always win.
_ADOPTED = "adopted:"
_NAMES = "retention_days", "max_mb"


class LogLimits(NamedTuple):
    retention_days: float
    max_mb: float
    unset: tuple[str, ...] = ()
    """The names of those that no config has set. They delete no label."""


class StoredLimits:
    """Its calls block."""

    def __init__(self, retention_days: float | None, max_mb: float | None) -> None:
        given = {"retention_days": retention_days, "max_mb": max_mb}
        self._set = {name: value for name, value in given.items() if value is not None}
        self._seen: dict[str, float] = {}

    def settle(self, database: Database) -> None:
        """Call before each write: after this process's first, a new store would look like an old one."""
        if self._seen:
            return
        defaults = LogLimits(DEFAULT_DAYS, database.default_max_mb)
        adopted = defaults
        if database.sift(LogFilter({}), None, 1)[0]:
            # Young records do not show that the retention was short, so no age is safe to assume.
            adopted = LogLimits(math.inf, max(defaults.max_mb, _twice_the_size(database)))
        fallbacks = {_ADOPTED + name: getattr(adopted, name) for name in _NAMES}
        database.remember_limits(self._set, fallbacks)
        self._seen = fallbacks | database.limits() | self._set
        limits = self._in_force()
        if any(getattr(limits, name) != getattr(defaults, name) for name in limits.unset):
            log.warning(
                "the store has records beyond the default limits, and keeps them",
                retention_days="unlimited" if limits.retention_days == math.inf else limits.retention_days,
                max_mb=limits.max_mb,
                advice="set " + " and ".join(f"log.{name}" for name in limits.unset),
            )

    def current(self, database: Database) -> LogLimits:
        """Follows what other processes set, and restores what the store has lost."""
        self.settle(database)
        stored = database.limits()
        if lost := {name: value for name, value in (self._seen | self._set).items() if name not in stored}:
            database.remember_limits({}, lost)
        self._seen |= stored
        return self._in_force()

    def _in_force(self) -> LogLimits:
        known = self._seen | self._set
        days, mb = (known.get(name, known[_ADOPTED + name]) for name in _NAMES)
        return LogLimits(days, mb, tuple(name for name in _NAMES if name not in known))


def make_room_for_labels(database: Database) -> None:
    """Double the default size limit of a store that labels have filled, so that it keeps new decisions."""
    max_mb = _twice_the_size(database)
    database.remember_limits({_ADOPTED + "max_mb": max_mb}, {})
    log.warning("labels fill the log, so its limit was raised", max_mb=max_mb, advice="set log.max_mb")


def _twice_the_size(database: Database) -> int:
    return math.ceil(2 * database.size() / 2**20)


_REPORT_SECONDS = 60
_MOST_BYTES = 2**53


class Pruner:
    """Its calls block."""

    def __init__(self) -> None:
        self._unreported: dict[tuple[str, float], Counter[str]] = defaultdict(Counter)
        self._next_report: dict[tuple[str, float], float] = {}

    def prune(self, database: Database, limits: LogLimits) -> bool:
        """A bounded amount of work. True if more is left."""
        oldest = max(0, time.time() - limits.retention_days * 86400)
        max_bytes = int(min(limits.max_mb * 2**20, _MOST_BYTES))
        aged = PruneStep.ALL_BUT_LABELS if "retention_days" in limits.unset else PruneStep.LABELS
        try:
            if self._count("retention_days", limits.retention_days, database.expire(aged, oldest)):
                return True
            # Each tier is used up before the next is touched.
            for tier in PruneStep:
                if database.size() <= max_bytes:
                    break
                if tier is PruneStep.LABELS and "max_mb" in limits.unset:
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
