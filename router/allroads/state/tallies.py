"""Running sums over buckets of time, so that a summary never reads the decisions themselves."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from allroads.state.records import Audit, Decision

MINUTE, HOUR = 60, 3600
REACH = {6 * HOUR: math.inf, HOUR: 120 * HOUR, MINUTE: 7 * HOUR}
"""For each length of bucket, longest first, how far back it is kept."""
CONFIDENCE_BINS = 20


class TallyKey(NamedTuple):
    seconds: int
    start: int
    route: str
    name: str


Tallies = dict[TallyKey, float]


def buckets(moment: float) -> list[tuple[int, int]]:
    """The length and start of each bucket that holds this moment."""
    return [(seconds, int(moment) // seconds * seconds) for seconds in REACH]


def expiry(oldest: float) -> dict[int, float]:
    """For each length of bucket, the start before which it holds nothing that is still needed."""
    return {seconds: max(oldest, time.time() - reach) - seconds for seconds, reach in REACH.items()}


def _known(amount: float | None) -> float | None:
    return amount if amount is not None and math.isfinite(amount) else None


def _of_decision(decision: Decision) -> Iterator[tuple[str, float]]:
    cost, large_cost = _known(decision.cost_usd), _known(decision.large_cost_usd)
    yield f"action:{decision.action}", 1
    yield "samples", decision.samples
    yield "latency_ms", decision.latency_ms
    yield ("unpriced", 1) if cost is None else ("cost", cost)
    if decision.degraded:
        yield "degraded", 1
    if decision.shadow:
        yield "shadow", 1
    if (confidence := _known(decision.confidence)) is not None:
        # Rounded, so that a vote of 3 in 10 lands in one bin however it was computed.
        index = max(0, min(int(round(confidence * CONFIDENCE_BINS, 9)), CONFIDENCE_BINS - 1))
        yield f"confidence:{index}:{decision.action}", 1
    if decision.action != "bypass" and cost is not None and large_cost is not None:
        yield from (("priced", 1), ("priced_cost", cost), ("priced_large_cost", large_cost))


def _of_audit(audit: Audit) -> Iterator[tuple[str, float]]:
    cost, large_cost = _known(audit.cost_usd), _known(audit.large_cost_usd)
    yield "audits", 1
    yield ("audits_unpriced", 1) if cost is None else ("audit_cost", cost)
    if audit.agrees is not None:
        yield from (("compared", 1), ("agreed", audit.agrees))
    if large_cost is not None:
        yield from (("audits_large_priced", 1), ("audit_large_cost", large_cost))


class TallySheet:
    """The sums that have not been sent yet."""

    def __init__(self) -> None:
        self._minutes: dict[tuple[int, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, record: Decision | Audit) -> None:
        sums = self._minutes[int(record.time) // MINUTE * MINUTE, record.route]
        for name, amount in _of_decision(record) if isinstance(record, Decision) else _of_audit(record):
            sums[name] += amount

    def forget(self, before: float) -> None:
        for key in [key for key in self._minutes if key[0] < before]:
            del self._minutes[key]

    def take(self) -> Tallies:
        tallies: Tallies = defaultdict(float)
        for (minute, route), sums in self._minutes.items():
            for seconds, start in buckets(minute):
                for name, amount in sums.items():
                    tallies[TallyKey(seconds, start, route, name)] += amount
        self._minutes.clear()
        return tallies
