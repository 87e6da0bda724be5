"""A promise's balance and counts, as all replicas share them. Credit is in the pool or with one replica."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from allroads.promise import bound

# Credit beyond this is let go, so that a good month cannot pay for a bad day.
_MOST_CREDIT = 80.0
# A replica holds no more than it can use, since what it holds is lost if it dies.
_MOST_HELD = 40.0
_LEAST_FOR_A_REPLICA = 1.5 * bound.charge(bound.FLOOR)
HEARTBEAT_SECONDS = 5
_SILENT_SECONDS = 3 * HEARTBEAT_SECONDS
_FORGOTTEN_SECONDS = 7 * 86400
# The recent figures give a request half its weight after this many more.
_HALF_LIFE = 2000
_ROUNDING = 1e-6


class Count(StrEnum):
    REQUESTS = auto()
    """Answered, and covered by the promise."""
    UNCOVERED = auto()
    CHEAP = auto()
    """Served by a small or middle model."""
    FORCED = auto()
    """Of those, with no toss or against it."""
    PAST_BALANCE = auto()
    """Of those, beyond what the balance covered."""
    CHECKED = auto()
    FOUND_WORSE = auto()
    CHECKS_FAILED = auto()
    WORSE_SERVED = auto()
    """An estimate, in which a failed check and a forced reply count as worse."""
    CASES = auto()
    STUDIES_FAILED = auto()
    ASKED_TWICE = auto()
    WORSE_THAN_ITSELF = auto()
    STUDIES_USD = auto()
    SPENT_USD = auto()
    ALWAYS_LARGE_USD = auto()


class ReplicaReport(NamedTuple):
    """What one replica has to report. An account applies it once, however often it is sent."""

    replica: str
    number: int
    earned: float
    returned: float
    owed: float
    """For forced replies that its own credit did not cover."""
    held: float
    counts: Mapping[str, float]
    is_leaving: bool = False


@dataclass(slots=True)
class ReplicaShare:
    number: int
    grant: float
    """In answer to that statement."""
    held: float
    time: float
    is_present: bool = True

    def is_forgotten(self, now: float) -> bool:
        """By then it will not send a statement again."""
        return now > self.time + (_FORGOTTEN_SECONDS if self.is_present else _SILENT_SECONDS)


@dataclass(slots=True)
class Account:
    since: float
    pool: float
    balance: float
    """The pool, and what live replicas hold."""
    peak: float
    share: float = 0
    """What each replica is to hold."""
    is_suspended: bool = False
    seats: dict[str, ReplicaShare] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    recent: dict[str, float] = field(default_factory=dict)

    @classmethod
    def opened(cls, confidence: float, now: float) -> "Account":
        debt = -bound.starting_debt(confidence)
        return cls(now, debt, debt, debt)

    def settle(self, statement: ReplicaReport, now: float) -> None:
        if (seat := self.seats.get(statement.replica)) and seat.number >= statement.number:
            return
        seat = ReplicaShare(statement.number, 0, statement.held, now, not statement.is_leaving)
        self.seats = {name: each for name, each in self.seats.items() if not each.is_forgotten(now)}
        self.seats[statement.replica] = seat
        live = [each for each in self.seats.values() if each.is_present and now < each.time + _SILENT_SECONDS]
        held, counts = sum(each.held for each in live), dict(statement.counts)
        self.pool += statement.returned - statement.owed
        # Before the earnings, which may have come later. What one replica owes, another may since have spent.
        deficit = -self.pool - held
        if deficit > _ROUNDING and (statement.owed or self.peak > 0):
            self.is_suspended = True
            counts[Count.PAST_BALANCE] = min(
                max(0, deficit + min(self.balance, 0)), counts.get(Count.FORCED, 0)
            )
        most = max(_MOST_CREDIT, _LEAST_FOR_A_REPLICA * len(live))
        self.pool = min(self.pool + statement.earned, max(0.0, most - held))
        self.balance = self.pool + held
        self.peak = max(self.peak, self.balance)
        self.is_suspended &= self.balance < -_ROUNDING
        self.share = min(max(self.balance, 0) / max(len(live), 1), _MOST_HELD)
        seat.grant = max(0.0, min(self.share - seat.held, self.pool)) * seat.is_present
        seat.held, self.pool = seat.held + seat.grant, self.pool - seat.grant
        self._count(counts)

    def _count(self, counts: Mapping[str, float]) -> None:
        fading = 0.5 ** (counts.get(Count.REQUESTS, 0) / _HALF_LIFE)
        for name in {*self.counts, *counts}:
            self.counts[name] = self.counts.get(name, 0) + counts.get(name, 0)
            self.recent[name] = self.recent.get(name, 0) * fading + counts.get(name, 0)
