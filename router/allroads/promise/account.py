"""A promise's balance and counts, which all replicas share through the store.

Credit is measured in worse replies. Each unit is either in the shared pool or held by one replica.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from allroads.promise import bound

# Credit beyond this is discarded, so that a good month cannot pay for a bad day.
_MAX_CREDIT = 80.0
# A replica holds at most this much credit, because what it holds is lost if it crashes.
_MAX_HELD = 40.0
_MIN_CREDIT_PER_REPLICA = 1.5 * bound.charge(bound.FLOOR)
HEARTBEAT_SECONDS = 5
_OFFLINE_SECONDS = 3 * HEARTBEAT_SECONDS
_FORGOTTEN_SECONDS = 7 * 86400
# In the `recent` counts, a request's weight halves with every this many later requests.
_HALF_LIFE = 2000
_ROUNDING = 1e-6


class Count(StrEnum):
    """What a promise counts. The values are stored, and shown by `allroads status --json`."""

    REQUESTS = auto()
    """Answered requests that the promise covers."""
    UNCOVERED = auto()
    CHEAP = auto()
    """Served by a small or middle model."""
    FORCED = auto()
    """Cheap replies that a budget or an outage forced, with no chance of a spot check or in spite of one."""
    PAST_BALANCE = auto()
    """Forced replies that the balance did not cover."""
    CHECKED = auto()
    FOUND_WORSE = auto()
    CHECKS_FAILED = auto()
    """Spot checks whose mark is unknown."""
    WORSE_SERVED = auto()
    """An estimate, in which an unknown mark and a forced reply count as worse."""
    CASES = auto()
    """Training cases collected."""
    CASES_FAILED = "studies_failed"
    ASKED_TWICE = auto()
    WORSE_THAN_ITSELF = auto()
    """How often the large model's second reply counted as worse than its first."""
    CASES_USD = "studies_usd"
    SPENT_USD = auto()
    ALWAYS_LARGE_USD = auto()


class ReplicaReport(NamedTuple):
    """What one replica has done since its last report. It is applied once, however often it is sent."""

    replica: str
    number: int
    earned: float
    returned: float
    """Credit that it gives back to the pool."""
    owed: float
    """The charges for forced replies that its own credit did not cover."""
    held: float
    counts: Mapping[str, float]
    is_leaving: bool = False


@dataclass(slots=True)
class ReplicaShare:
    """What the account knows about one replica."""

    number: int
    """The number of its last report."""
    grant: float
    """The credit that it was given in answer to that report."""
    held: float
    time: float
    is_present: bool = True

    def is_forgotten(self, now: float) -> bool:
        """Whether so much time has passed that it will not send its last report again."""
        return now > self.time + (_FORGOTTEN_SECONDS if self.is_present else _OFFLINE_SECONDS)


@dataclass(slots=True)
class Account:
    """The shared state of one promise. Its field names are a stored format."""

    since: float
    pool: float
    balance: float
    """The pool, and what live replicas hold."""
    peak: float
    share: float = 0
    """How much credit each replica should hold."""
    is_suspended: bool = False
    seats: dict[str, ReplicaShare] = field(default_factory=dict)
    """The replicas, by id."""
    counts: dict[str, float] = field(default_factory=dict)
    recent: dict[str, float] = field(default_factory=dict)

    @classmethod
    def new(cls, confidence: float, now: float) -> "Account":
        debt = -bound.starting_debt(confidence)
        return cls(now, debt, debt, debt)

    def apply_report(self, report: ReplicaReport, now: float) -> None:
        """Apply a replica's report, and grant it credit up to its share."""
        if (replica := self.seats.get(report.replica)) and replica.number >= report.number:
            return
        replica = ReplicaShare(report.number, 0, report.held, now, not report.is_leaving)
        self.seats = {name: each for name, each in self.seats.items() if not each.is_forgotten(now)}
        self.seats[report.replica] = replica
        live = [
            each for each in self.seats.values() if each.is_present and now < each.time + _OFFLINE_SECONDS
        ]
        held, counts = sum(each.held for each in live), dict(report.counts)
        self.pool += report.returned - report.owed
        # Look for a deficit before adding the earnings, which may have come after the forced replies. Credit
        # that would have covered them may also have been spent by another replica.
        deficit = -self.pool - held
        if deficit > _ROUNDING and (report.owed or self.peak > 0):
            self.is_suspended = True
            counts[Count.PAST_BALANCE] = min(
                max(0, deficit + min(self.balance, 0)), counts.get(Count.FORCED, 0)
            )
        most = max(_MAX_CREDIT, _MIN_CREDIT_PER_REPLICA * len(live))
        self.pool = min(self.pool + report.earned, max(0.0, most - held))
        self.balance = self.pool + held
        self.peak = max(self.peak, self.balance)
        self.is_suspended &= self.balance < -_ROUNDING
        self.share = min(max(self.balance, 0) / max(len(live), 1), _MAX_HELD)
        replica.grant = max(0.0, min(self.share - replica.held, self.pool)) * replica.is_present
        replica.held, self.pool = replica.held + replica.grant, self.pool - replica.grant
        self._add_counts(counts)

    def _add_counts(self, counts: Mapping[str, float]) -> None:
        decay = 0.5 ** (counts.get(Count.REQUESTS, 0) / _HALF_LIFE)
        for name in {*self.counts, *counts}:
            self.counts[name] = self.counts.get(name, 0) + counts.get(name, 0)
            self.recent[name] = self.recent.get(name, 0) * decay + counts.get(name, 0)
