"""Running sums over buckets of time, so that a summary never reads the decisions themselves."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from allroads.state.decision_log.records import TESTS, DecisionRecord, Flag, RequestStatus

MINUTE, HOUR = 60, 3600
REACH = {6 * HOUR: math.inf, HOUR: 32 * 24 * HOUR, MINUTE: 25 * HOUR}
"""For each length of bucket, longest first, how far back it is kept."""
CONFIDENCE_BINS = 20
MOST_TAGS, OTHER_TAGS = 50, "(other)"
"""Clients choose tags, so a process sums only so many apart in a day."""
_SEPARATOR = "\x1f"


class Group(NamedTuple):
    """Requests that are summed together."""

    route: str
    tag: str | None = None
    policy_id: str | None = None
    shadow: bool = False
    audit_chance: float | None = None

    @property
    def key(self) -> str:
        chance = "" if self.audit_chance is None else repr(float(self.audit_chance))
        return _SEPARATOR.join((self.route, self.tag or "", self.policy_id or "", "s" * self.shadow, chance))

    @classmethod
    def parse(cls, key: str) -> "Group":
        if _SEPARATOR not in key:
            return cls(key)
        route, tag, policy_id, shadow, chance = key.rsplit(_SEPARATOR, 4)
        return cls(route, tag or None, policy_id or None, bool(shadow), float(chance) if chance else None)


class TallyKey(NamedTuple):
    seconds: int
    start: int
    group: str
    """A `Group`'s key. Format 1 has the route's name alone."""
    name: str


Tallies = dict[TallyKey, float]


def buckets(moment: float) -> list[tuple[int, int]]:
    """The length and start of each bucket that holds this moment."""
    return [(seconds, int(moment) // seconds * seconds) for seconds in REACH]


def expiry(oldest: float) -> dict[int, float]:
    """For each length of bucket, the start before which it holds nothing that is still needed."""
    return {seconds: max(oldest, time.time() - reach) - seconds for seconds, reach in REACH.items()}


def period_start(since: float) -> int:
    """The first moment from `since` on at which the totals can be cut."""
    seconds = min(length for length, reach in REACH.items() if since >= time.time() - reach)
    return math.ceil(since / seconds) * seconds


def _counts(record: DecisionRecord) -> Iterator[tuple[str, float]]:
    if record.status != RequestStatus.OK:
        yield f"status:{record.status}", 1
        if record.error:
            yield f"error:{record.error}", 1
        return
    yield f"action:{record.action}", 1
    yield "latency_ms", record.latency_ms
    if record.audit_chance is not None:
        yield from (("routed", 1), ("samples", record.samples))
        yield from ((flag, TESTS[flag].holds(vars(record))) for flag in (Flag.DEGRADED, Flag.UNCHECKED))
    if record.confidence is not None:
        # Rounded, so that a vote of 3 in 10 lands in one bin however it was computed.
        index = max(0, min(int(round(record.confidence * CONFIDENCE_BINS, 9)), CONFIDENCE_BINS - 1))
        yield f"confidence:{index}:{record.action}", 1
    if record.audited:
        yield from (("audits", 1), ("compared", record.agrees is not None), ("agreed", bool(record.agrees)))
    if record.verdict:
        yield f"verdict:{record.verdict}", 1


def _money(record: DecisionRecord) -> Iterator[tuple[str, float]]:
    cost, audit_cost = record.cost_usd or 0, record.audit_cost_usd or 0
    yield "estimated_cost", record.estimated_usd
    if record.saved_usd is None:
        yield "cost", sum(call["cost_usd"] or 0 for call in record.calls)
        yield "unpriced", None in (record.cost_usd, record.audit_cost_usd)
        yield "left_out", record.audit_chance is not None and bool(record.calls)
    else:
        yield from (("cost", cost), ("audit_cost", audit_cost), ("priced", 1), ("priced_cost", cost))
        yield "priced_large_cost", record.large_cost_usd or 0
    if record.shadow_cost_usd is not None and record.large_cost_usd is not None:
        yield from (("tried", 1), ("tried_cost", record.shadow_cost_usd))
        yield "tried_large_cost", record.large_cost_usd


class TallySheet:
    """The sums that have not been sent yet."""

    def __init__(self) -> None:
        self._minutes: dict[tuple[int, Group], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._tags: set[str] = set()
        self._day = 0

    def add(self, record: DecisionRecord, sign: int = 1) -> None:
        group = self.group_of(record)
        sums = self._minutes[int(record.time) // MINUTE * MINUTE, group]
        for name, amount in (*_counts(record), *_money(record)):
            if amount:
                sums[name] += sign * amount

    def count(self, route: str, name: str) -> None:
        self._minutes[int(time.time()) // MINUTE * MINUTE, Group(route)][name] += 1

    def group_of(self, record: DecisionRecord) -> Group:
        return self.bounded(
            Group(record.route, record.tag, record.policy_id, record.shadow, record.audit_chance)
        )

    def bounded(self, group: Group) -> Group:
        if group.tag is None:
            return group
        if (day := int(time.time()) // (24 * HOUR)) != self._day:
            self._day, self._tags = day, set()
        if len(self._tags) < MOST_TAGS:
            self._tags.add(group.tag)
        return group if group.tag in self._tags else group._replace(tag=OTHER_TAGS)

    def forget(self, before: float) -> None:
        for key in [key for key in self._minutes if key[0] < before]:
            del self._minutes[key]

    def take(self) -> Tallies:
        tallies: Tallies = defaultdict(float)
        for (minute, group), sums in self._minutes.items():
            for seconds, start in buckets(minute):
                for name, amount in sums.items():
                    tallies[TallyKey(seconds, start, group.key, name)] += amount
        self._minutes.clear()
        return tallies
