"""What a period's traffic cost and saved, and how often it agreed with always-large."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from allroads.state.database import Database
from allroads.state.tallies import CONFIDENCE_BINS, HOUR, MINUTE, REACH, TallyKey

_Z_95 = 1.959964
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, 24 * HOUR)
_MAX_POINTS = 120

Sums = defaultdict[str, float]
Actions = dict[str, int]


@dataclass(frozen=True, slots=True)
class Proportion:
    """A share with its 95% Wilson interval, and the number of cases behind it."""

    value: float
    low: float
    high: float
    count: int


@dataclass(frozen=True, slots=True)
class Savings:
    """Over the routed requests whose prices are known. Always-large is estimated where it was not called."""

    requests: int
    cost_usd: float
    audit_usd: float
    always_large_usd: float
    saved_usd: float
    """After audit spend. Negative in shadow mode, where the policy's saving is only on paper."""


@dataclass(frozen=True, slots=True)
class AuditFigure:
    """For the routes that have audits, each weighted by its traffic. Always-large is measured."""

    audits: int
    agreement: Proportion | None
    cost_share: float | None
    """Of always-large, audit spend included. None if a price is unknown."""
    policy_cost_share: float | None
    """The same without audit spend."""


@dataclass(frozen=True, slots=True)
class Summary:
    routes: list[str]
    """Every route with traffic in the period, whichever one was asked for."""
    requests: int
    actions: Actions
    degraded: int
    shadow: int
    mean_samples: float | None
    """Of routed requests: a bypass draws none."""
    mean_latency_ms: float | None
    spend_usd: float | None
    """Audits included. None if any price is unknown."""
    known_spend_usd: float
    unpriced_requests: int
    savings: Savings | None
    audit: AuditFigure | None
    accuracy: Proportion | None
    """Of served answers, by feedback. Whoever sends feedback chose these cases: they are no random sample."""
    step_seconds: int
    timeline: list[tuple[int, Actions]]
    """The start of every step from the first with traffic until now."""
    confidence: list[Actions]
    """Equal bins from 0 to 1. Each holds its lower edge, and the last holds 1."""


def wilson(share: float, size: float, count: int) -> Proportion:
    spread = _Z_95**2 / size
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(max(0, spread * share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return Proportion(share, max(0, min(share, middle - half)), min(1, max(share, middle + half)), count)


def _actions(sums: Sums, prefix: str = "action:") -> Actions:
    return {
        name.removeprefix(prefix): round(count) for name, count in sums.items() if name.startswith(prefix)
    }


def _routed(sums: Sums) -> int:
    return sum(count for action, count in _actions(sums).items() if action != "bypass")


def _agreement(routes: list[Sums]) -> Proportion | None:
    """Routes audit at different rates, so each audit stands for as many requests as its route implies."""
    weighted = [(max(_routed(sums) / sums["audits"], 1), sums) for sums in routes]
    if not (total := sum(weight * sums["compared"] for weight, sums in weighted)):
        return None
    share = sum(weight * sums["agreed"] for weight, sums in weighted) / total
    effective_size = total**2 / sum(weight**2 * sums["compared"] for weight, sums in weighted)
    return wilson(share, effective_size, round(sum(sums["compared"] for sums in routes)))


def _audit_figure(all_routes: Iterable[Sums]) -> AuditFigure | None:
    if not (routes := [sums for sums in all_routes if sums["audits"]]):
        return None
    share = policy_share = None
    if all(sums["priced"] and sums["audits_large_priced"] and not sums["audits_unpriced"] for sums in routes):
        policy = sum(_routed(sums) * sums["priced_cost"] / sums["priced"] for sums in routes)
        large = sum(_routed(sums) * sums["audit_large_cost"] / sums["audits_large_priced"] for sums in routes)
        if large:
            policy_share = policy / large
            share = policy_share + sum(sums["audit_cost"] for sums in routes) / large
    return AuditFigure(round(sum(sums["audits"] for sums in routes)), _agreement(routes), share, policy_share)


def _savings(sums: Sums) -> Savings | None:
    if not sums["priced"]:
        return None
    cost, audit, large = sums["priced_cost"], sums["audit_cost"], sums["priced_large_cost"]
    return Savings(round(sums["priced"]), cost, audit, large, large - cost - audit)


def _timeline(tallies: list[tuple[TallyKey, float]], seconds: int) -> tuple[int, list[tuple[int, Actions]]]:
    counted = [(key, count) for key, count in tallies if key.name.startswith("action:")]
    if not counted:
        return seconds, []
    first, last = (
        min(key.start for key, _ in counted),
        max(int(time.time()), *(key.start for key, _ in counted)),
    )
    step = next((s for s in _STEPS if s >= seconds and last - first < s * _MAX_POINTS), _STEPS[-1])
    points: dict[int, Sums] = {start: Sums(float) for start in range(first // step * step, last + 1, step)}
    for key, count in counted:
        points[key.start // step * step][key.name] += count
    return step, [(start, _actions(sums)) for start, sums in points.items()]


def _read(database: Database, since: float) -> tuple[int, list[tuple[TallyKey, float]]]:
    """From the shortest buckets that reach back to `since`, or to the first traffic after it."""
    for seconds, shorter in pairwise(REACH):
        reached = time.time() - REACH[shorter]
        if since < reached:
            tallies = database.tallies(seconds, since // seconds * seconds)
            if any(key.start < reached for key, _ in tallies):
                return seconds, tallies
    return MINUTE, database.tallies(MINUTE, since // MINUTE * MINUTE)


def summarise(database: Database, route: str | None, since: float) -> Summary:
    seconds, everything = _read(database, since)
    tallies = [(key, amount) for key, amount in everything if route in {None, key.route}]
    sums = Sums(float)
    by_route: dict[str, Sums] = defaultdict(lambda: Sums(float))
    for key, amount in tallies:
        sums[key.name] += amount
        by_route[key.route][key.name] += amount
    requests, routed, graded = sum(_actions(sums).values()), _routed(sums), round(sums["graded"])
    spend = sums["cost"] + sums["audit_cost"]
    step, timeline = _timeline(tallies, seconds)
    return Summary(
        routes=sorted({key.route for key, _ in everything}),
        requests=requests,
        actions=_actions(sums),
        degraded=round(sums["degraded"]),
        shadow=round(sums["shadow"]),
        mean_samples=sums["samples"] / routed if routed else None,
        mean_latency_ms=sums["latency_ms"] / requests if requests else None,
        spend_usd=None if sums["unpriced"] or sums["audits_unpriced"] else spend,
        known_spend_usd=spend,
        unpriced_requests=round(sums["unpriced"]),
        savings=_savings(sums),
        audit=_audit_figure(by_route.values()),
        accuracy=wilson(sums["correct"] / graded, graded, graded) if graded else None,
        step_seconds=step,
        timeline=timeline,
        confidence=[_actions(sums, f"confidence:{index}:") for index in range(CONFIDENCE_BINS)],
    )
