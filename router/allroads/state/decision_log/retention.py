"""Keeps the decision log within `log.retention_days` and `log.max_mb`.

What is deleted, and in which order, is decided here. A database only carries out each `PruneBatch`.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from allroads.logs import log
from allroads.state.database import Database, Deleted, LogFilter, PruneAction, PruneBatch, PruneStep
from allroads.state.decision_log.tallies import expired_buckets

DEFAULT_DAYS = 30
# A limit that allroads chose itself is stored with this prefix, so that one from a config always wins.
_ADOPTED = "adopted:"
_NAMES = "retention_days", "max_mb"
_REPORT_SECONDS = 60
# A pruning batch is kept small, so that it does not hold up the log's writes or Redis's other clients.
_BATCH_ROWS, _BATCH_BYTES = 2000, 8 << 20

_TEXT = PruneStep("text", unlabelled=PruneAction.DROP_TEXT, labelled=PruneAction.KEEP)
_UNLABELLED = PruneStep("plain", unlabelled=PruneAction.DELETE, labelled=PruneAction.KEEP)
_ALL_BUT_LABELS = PruneStep("all_but_labels", unlabelled=PruneAction.DELETE, labelled=PruneAction.DROP_TEXT)
_EVERYTHING = PruneStep("labels", unlabelled=PruneAction.DELETE, labelled=PruneAction.DELETE)
_STEPS_FOR_SIZE = _TEXT, _UNLABELLED, _ALL_BUT_LABELS, _EVERYTHING
"""What a store over its size limit gives up, in order. Each step is finished before the next begins."""


class LogLimits(NamedTuple):
    """The limits in force."""

    retention_days: float
    max_mb: float
    unset: tuple[str, ...] = ()
    """The names of those that no config has set. Labels are never deleted to meet those."""


class StoredLimits:
    """Works out the limits from this process's config and from those that the database remembers.

    It remembers them so that a process whose config sets none does not delete what another meant to keep.
    The methods call the database, and so block.
    """

    def __init__(self, retention_days: float | None, max_mb: float | None) -> None:
        given = {"retention_days": retention_days, "max_mb": max_mb}
        self._configured = {name: value for name, value in given.items() if value is not None}
        self._seen: dict[str, float] = {}

    def register(self, database: Database) -> None:
        """Store this config's limits, once, with defaults for the others.

        Call it before the first write, since the defaults depend on whether the database is empty.
        """
        if self._seen:
            return
        defaults = LogLimits(DEFAULT_DAYS, database.default_max_mb)
        adopted = defaults
        if database.search(LogFilter({}), None, 1)[0]:
            # An earlier release wrote these records, under limits that we cannot know. Keep them all.
            adopted = LogLimits(math.inf, max(defaults.max_mb, _twice_the_size_mb(database)))
        fallbacks = {_ADOPTED + name: getattr(adopted, name) for name in _NAMES}
        database.remember_limits(self._configured, fallbacks)
        self._seen = fallbacks | database.limits() | self._configured
        limits = self._limits_in_force()
        if any(getattr(limits, name) != getattr(defaults, name) for name in limits.unset):
            log.warning(
                "the store has records beyond the default limits, and keeps them",
                retention_days="unlimited" if limits.retention_days == math.inf else limits.retention_days,
                max_mb=limits.max_mb,
                advice="set " + " and ".join(f"log.{name}" for name in limits.unset),
            )

    def current(self, database: Database) -> LogLimits:
        """The limits, with any that other processes have set. Writes back any that the database lost."""
        self.register(database)
        stored = database.limits()
        if lost := {
            name: value for name, value in (self._seen | self._configured).items() if name not in stored
        }:
            database.remember_limits({}, lost)
        self._seen |= stored
        return self._limits_in_force()

    def _limits_in_force(self) -> LogLimits:
        known = self._seen | self._configured
        days, mb = (known.get(name, known[_ADOPTED + name]) for name in _NAMES)
        return LogLimits(days, mb, tuple(name for name in _NAMES if name not in known))


def _make_room_for_labels(database: Database) -> None:
    """Double the default size limit of a store that labels have filled, so that it keeps new decisions."""
    max_mb = _twice_the_size_mb(database)
    database.remember_limits({_ADOPTED + "max_mb": max_mb}, {})
    log.warning("labels fill the log, so its limit was raised", max_mb=max_mb, advice="set log.max_mb")


def _twice_the_size_mb(database: Database) -> int:
    return math.ceil(2 * database.size() / 2**20)


class Pruner:
    """Deletes what is over the limits, and logs how much that was. `prune` blocks on the database."""

    def __init__(self) -> None:
        # Both dicts are keyed by a limit's name and value, such as ("max_mb", 256).
        self._unreported: dict[tuple[str, float], Counter[str]] = defaultdict(Counter)
        self._next_report: dict[tuple[str, float], float] = {}

    def prune(self, database: Database, limits: LogLimits) -> bool:
        """Do a bounded amount of pruning. Returns whether there may be more to do."""
        try:
            return self._prune_by_age(database, limits) or self._prune_by_size(database, limits)
        finally:
            self.report()

    def report(self, *, is_last: bool = False) -> None:
        """Log the deletions: the first at once, and then at most one line a minute for each limit."""
        for cause in list(self._unreported):
            if is_last or time.monotonic() >= self._next_report.get(cause, 0):
                self._next_report[cause] = time.monotonic() + _REPORT_SECONDS
                name, limit = cause
                say: Callable[..., object] = log.warning if name == "max_mb" else log.info
                say("deleted from the log", cause=f"log.{name}", limit=limit, **self._unreported.pop(cause))

    def _prune_by_age(self, database: Database, limits: LogLimits) -> bool:
        oldest = max(0, time.time() - limits.retention_days * 86400)
        step = _ALL_BUT_LABELS if "retention_days" in limits.unset else _EVERYTHING
        deleted = database.prune(PruneBatch(step, _BATCH_ROWS, _BATCH_BYTES, until_time=oldest))
        self._count_deleted("retention_days", limits.retention_days, deleted)
        database.expire_totals(expired_buckets(oldest))
        return deleted.has_more

    def _prune_by_size(self, database: Database, limits: LogLimits) -> bool:
        max_size = limits.max_mb * 2**20
        for step in _STEPS_FOR_SIZE:
            if database.size() <= max_size:
                break
            if step is _EVERYTHING and "max_mb" in limits.unset:
                _make_room_for_labels(database)
                break
            deleted = database.prune(PruneBatch(step, _BATCH_ROWS, _BATCH_BYTES, until_size=max_size))
            self._count_deleted("max_mb", limits.max_mb, deleted)
            if deleted.has_more:
                return True
        return False

    def _count_deleted(self, name: str, limit: float, deleted: Deleted) -> None:
        counts = deleted._asdict()
        del counts["has_more"]
        if any(counts.values()):
            self._unreported[name, limit].update(counts)
