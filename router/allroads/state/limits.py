"""The limits on the log. The store remembers them, so that a config which sets none shortens nothing."""

import math
from typing import NamedTuple

from allroads.logs import log
from allroads.state.database import Database, Sieve

DEFAULT_DAYS = 30
# Kept under other names than those that a config set, which always win.
_ADOPTED = "adopted:"
_NAMES = "retention_days", "max_mb"


class Limits(NamedTuple):
    retention_days: float
    max_mb: float
    unset: tuple[str, ...] = ()
    """The names of those that no config has set. They delete no label."""


class LimitKeeper:
    """Its calls block."""

    def __init__(self, retention_days: float | None, max_mb: float | None) -> None:
        given = {"retention_days": retention_days, "max_mb": max_mb}
        self._set = {name: value for name, value in given.items() if value is not None}
        self._seen: dict[str, float] = {}

    def settle(self, database: Database) -> None:
        """Call before each write: after this process's first, a new store would look like an old one."""
        if self._seen:
            return
        defaults = Limits(DEFAULT_DAYS, database.default_max_mb)
        adopted = defaults
        if database.sift(Sieve({}), None, 1)[0]:
            # Young records do not show that the retention was short, so no age is safe to assume.
            adopted = Limits(math.inf, max(defaults.max_mb, _twice_the_size(database)))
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

    def current(self, database: Database) -> Limits:
        """Follows what other processes set, and restores what the store has lost."""
        self.settle(database)
        stored = database.limits()
        if lost := {name: value for name, value in (self._seen | self._set).items() if name not in stored}:
            database.remember_limits({}, lost)
        self._seen |= stored
        return self._in_force()

    def _in_force(self) -> Limits:
        known = self._seen | self._set
        days, mb = (known.get(name, known[_ADOPTED + name]) for name in _NAMES)
        return Limits(days, mb, tuple(name for name in _NAMES if name not in known))


def make_room_for_labels(database: Database) -> None:
    """Double the default size limit of a store that labels have filled, so that it keeps new decisions."""
    max_mb = _twice_the_size(database)
    database.remember_limits({_ADOPTED + "max_mb": max_mb}, {})
    log.warning("labels fill the log, so its limit was raised", max_mb=max_mb, advice="set log.max_mb")


def _twice_the_size(database: Database) -> int:
    return math.ceil(2 * database.size() / 2**20)
