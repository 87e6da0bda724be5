"""How a promise stands, for people and for scripts."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from allroads.config.routes import Promise
from allroads.prices import dollars
from allroads.promise import bound
from allroads.promise.account import Account, Count
from allroads.promise.plan import PromisePlan

# A balance this far under its peak and under one full charge has been spent, and is not merely young.
_FALL = 2.0
_FADED_REQUESTS = 8000


class PromiseState(StrEnum):
    WARMING_UP = auto()
    HOLDING = auto()
    TIGHTENING = auto()
    SUSPENDED = auto()


@dataclass(frozen=True, slots=True)
class PromiseStatus:
    """Shares are in percent, and None until there is something to take a share of."""

    route: str
    state: PromiseState
    requests_left: int | None
    """Until cheap replies can be served, while warming up or suspended."""
    max_worse_percent: float
    confidence: float
    bound_percent: float | None
    """With that confidence, the share of worse replies so far is under this. None while suspended."""
    estimated_worse_percent: float | None
    recent_worse_percent: float | None
    saving_percent: float | None
    recent_saving_percent: float | None
    saved_usd: float
    """Against always-large, after every sample, check, study and grader call."""
    large_differs_percent: float | None
    """How often a second reply of the large model would itself count as worse."""
    saves_nothing: bool
    would_save_at_percent: float | None
    balance: float
    since: float
    counts: dict[str, int]
    summary: list[str]


def status_of(
    route: str, promise: Promise, account: Account, plan: PromisePlan | None, *, is_overdrawn: bool = False
) -> PromiseStatus:
    """`is_overdrawn` is this replica's own news, which the account may not have yet."""
    counts, recent = (
        {name: each.get(name, 0.0) for name in Count} for each in (account.counts, account.recent)
    )
    state = PromiseState.SUSPENDED if is_overdrawn else _state(account)
    is_waiting = state in (PromiseState.WARMING_UP, PromiseState.SUSPENDED)
    whole = (name for name in Count if name != Count.WORSE_SERVED and not name.endswith("_usd"))
    status = PromiseStatus(
        route=route,
        state=state,
        requests_left=math.ceil(max(0, -account.balance) / promise.max_worse_share) if is_waiting else None,
        max_worse_percent=promise.max_worse_percent,
        confidence=promise.confidence,
        bound_percent=None if state == PromiseState.SUSPENDED else promise.max_worse_percent,
        estimated_worse_percent=_percent(counts[Count.WORSE_SERVED], counts[Count.REQUESTS]),
        recent_worse_percent=_percent(recent[Count.WORSE_SERVED], recent[Count.REQUESTS]),
        saving_percent=_percent(_saved(counts), counts[Count.ALWAYS_LARGE_USD]),
        recent_saving_percent=_percent(_saved(recent), recent[Count.ALWAYS_LARGE_USD]),
        saved_usd=round(_saved(counts), 9),
        large_differs_percent=_percent(counts[Count.WORSE_THAN_ITSELF], counts[Count.ASKED_TWICE]),
        saves_nothing=bool(plan and not plan.saves) or _is_losing(promise, counts, recent),
        would_save_at_percent=plan.would_save_at if plan else None,
        balance=round(account.balance, 3),
        since=account.since,
        counts={name.value: math.ceil(counts[name]) for name in whole},
        summary=[],
    )
    return replace(status, summary=_sentences(status))


def _state(account: Account) -> PromiseState:
    if account.is_suspended:
        return PromiseState.SUSPENDED
    if account.peak <= 0:
        return PromiseState.WARMING_UP
    is_spent = account.balance < min(bound.charge(bound.FLOOR), account.peak - _FALL)
    # Where worse replies have come from the start, the balance never had a peak to fall from.
    is_charged = account.balance < _FALL and account.counts.get(Count.FOUND_WORSE, 0) > _FALL
    return PromiseState.TIGHTENING if is_spent or is_charged else PromiseState.HOLDING


def _is_losing(promise: Promise, counts: dict[Count, float], recent: dict[Count, float]) -> bool:
    """Whatever its plan expects, once the warm-up has faded from the recent figures."""
    warm_up = bound.starting_debt(promise.confidence) / promise.max_worse_share
    return counts[Count.REQUESTS] > 2 * warm_up + _FADED_REQUESTS and _saved(recent) <= 0


def _saved(counts: dict[Count, float]) -> float:
    return counts[Count.ALWAYS_LARGE_USD] - counts[Count.SPENT_USD]


def _percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def _sentences(status: PromiseStatus) -> list[str]:
    counts, promised = status.counts, f"{status.max_worse_percent:g}%"
    kept = f"With {100 * status.confidence:g}% confidence, under {promised} of the replies so far were worse."
    said = [
        {
            PromiseState.WARMING_UP: f"Warming up: the large model answers about "
            f"{status.requests_left or 0:,} more requests before a cheap reply is served.",
            PromiseState.HOLDING: f"Holding. {kept}",
            PromiseState.TIGHTENING: f"Tightening: worse replies were found, so more requests go up. {kept}",
            PromiseState.SUSPENDED: "Suspended: a budget or an outage forced cheap replies past the "
            "balance, so the promise is not kept. The large model must answer about "
            f"{status.requests_left or 0:,} requests to make up for them.",
        }[status.state]
    ]
    if counts[Count.PAST_BALANCE] and status.state != PromiseState.SUSPENDED:
        said.append(
            f"It was suspended earlier, for {counts[Count.PAST_BALANCE]:,} replies, since made up for."
        )
    if counts[Count.CHECKED]:
        said.append(
            f"An estimated {status.estimated_worse_percent:.1f}% of {counts[Count.REQUESTS]:,} replies were "
            f"worse, from {counts[Count.CHECKED]:,} checks."
        )
    if (saving := status.saving_percent) is not None:
        outcome = f"saved {saving:.0f}%" if saving >= 0 else f"cost {-saving:.0f}% more"
        said.append(
            f"With every check and grader call counted, it has {outcome} ({dollars(abs(status.saved_usd))}) "
            "against the large model alone."
        )
    if status.saves_nothing:
        other = status.would_save_at_percent
        remedy = f"One of {other:g}% would." if other else "A larger one, or a cheaper grader, may."
        said.append(f"A promise of {promised} saves nothing on this traffic. {remedy}")
    if (differs := status.large_differs_percent) is not None:
        limit = " Even it would break this promise, so add a `grader` or promise more."
        said.append(
            f"Asked twice, the large model counted as worse than itself on {differs:.0f}% of "
            f"{counts[Count.ASKED_TWICE]:,} requests.{limit * (differs > status.max_worse_percent)}"
        )
    if counts[Count.STUDIES_FAILED] > counts[Count.CASES]:
        said.append(
            f"{counts[Count.STUDIES_FAILED]:,} studies failed, so it learns slowly or not at all: a cheap "
            "model or the grader is failing, or the large model's replies are cut. Run `allroads check`."
        )
    if counts[Count.UNCOVERED]:
        said.append(f"{counts[Count.UNCOVERED]:,} requests were not covered: bypass rules and overrides.")
    return said
