"""The status of a promise, as figures and as sentences, for `allroads status`, the dashboard and metrics."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from allroads.config.routes import Promise
from allroads.prices import dollars
from allroads.promise import bound
from allroads.promise.account import Account, Count
from allroads.promise.plan import PromisePlan

# A low balance counts as used up, rather than still growing, once it is this far below its peak.
_FALL = 2.0
# This many requests after the warm-up, its cost no longer affects the `recent` counts.
_FADED_REQUESTS = 8000


class PromiseState(StrEnum):
    """The states that docs/promise.md describes."""

    WARMING_UP = auto()
    HOLDING = auto()
    TIGHTENING = auto()
    SUSPENDED = auto()


@dataclass(frozen=True, slots=True)
class PromiseStatus:
    """How one route's promise stands. A percentage is None until it has been measured."""

    route: str
    state: PromiseState
    requests_left: int | None
    """While warming up or suspended, how many more requests until cheap replies can be served."""
    max_worse_percent: float
    confidence: float
    bound_percent: float | None
    """With that confidence, the share of worse replies so far is under this. None while suspended."""
    estimated_worse_percent: float | None
    recent_worse_percent: float | None
    saving_percent: float | None
    recent_saving_percent: float | None
    saved_usd: float
    """The saving against the large model alone, after every call that the promise made."""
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
    """Work out a promise's status. `is_overdrawn` reports a suspension that the account may not show yet."""
    counts, recent = (
        {name: each.get(name, 0.0) for name in Count} for each in (account.counts, account.recent)
    )
    state = PromiseState.SUSPENDED if is_overdrawn else _state_of_account(account)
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
        saving_percent=_percent(_saved_usd(counts), counts[Count.ALWAYS_LARGE_USD]),
        recent_saving_percent=_percent(_saved_usd(recent), recent[Count.ALWAYS_LARGE_USD]),
        saved_usd=round(_saved_usd(counts), 9),
        large_differs_percent=_percent(counts[Count.WORSE_THAN_ITSELF], counts[Count.ASKED_TWICE]),
        saves_nothing=bool(plan and not plan.saves) or _is_losing_money(promise, counts, recent),
        would_save_at_percent=plan.would_save_at if plan else None,
        balance=round(account.balance, 3),
        since=account.since,
        counts={name.value: math.ceil(counts[name]) for name in whole},
        summary=[],
    )
    return replace(status, summary=_summary_sentences(status))


def _state_of_account(account: Account) -> PromiseState:
    if account.is_suspended:
        return PromiseState.SUSPENDED
    if account.peak <= 0:
        return PromiseState.WARMING_UP
    is_spent = account.balance < min(bound.charge(bound.FLOOR), account.peak - _FALL)
    # If worse replies were found from the start, the balance never had a peak to fall from.
    is_charged = account.balance < _FALL and account.counts.get(Count.FOUND_WORSE, 0) > _FALL
    return PromiseState.TIGHTENING if is_spent or is_charged else PromiseState.HOLDING


def _is_losing_money(promise: Promise, counts: dict[Count, float], recent: dict[Count, float]) -> bool:
    """Whether the route costs more than the large model, long after its warm-up."""
    warm_up = bound.starting_debt(promise.confidence) / promise.max_worse_share
    return counts[Count.REQUESTS] > 2 * warm_up + _FADED_REQUESTS and _saved_usd(recent) <= 0


def _saved_usd(counts: dict[Count, float]) -> float:
    return counts[Count.ALWAYS_LARGE_USD] - counts[Count.SPENT_USD]


def _percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def _state_sentence(status: PromiseStatus) -> str:
    left = f"{status.requests_left or 0:,}"
    kept = (
        f"With {100 * status.confidence:g}% confidence, under {status.max_worse_percent:g}% of the replies "
        "so far were worse than the large model's."
    )
    return {
        PromiseState.WARMING_UP: f"Warming up: the large model will answer about {left} more requests before "
        "any cheap reply is served.",
        PromiseState.HOLDING: f"Holding: the promise is being kept. {kept}",
        PromiseState.TIGHTENING: "Tightening: spot checks found worse replies, so more requests now go to "
        f"the large model. The promise is still being kept. {kept}",
        PromiseState.SUSPENDED: "Suspended: the promise is not kept, because a budget or an outage forced "
        "the route to serve too many cheap replies. It resumes once the large model has answered about "
        f"{left} more requests.",
    }[status.state]


def _summary_sentences(status: PromiseStatus) -> list[str]:
    counts, sentences = status.counts, [_state_sentence(status)]
    if counts[Count.PAST_BALANCE] and status.state != PromiseState.SUSPENDED:
        sentences.append(
            f"It was suspended earlier, for {counts[Count.PAST_BALANCE]:,} replies that a budget or an "
            "outage forced. The large model has since answered enough requests to restore it."
        )
    if counts[Count.CHECKED]:
        sentences.append(
            f"An estimated {status.estimated_worse_percent:.1f}% of {counts[Count.REQUESTS]:,} replies were "
            f"worse, judging by {counts[Count.CHECKED]:,} spot checks against the large model."
        )
    if (saving := status.saving_percent) is not None:
        outcome = f"saved {saving:.0f}%" if saving >= 0 else f"cost {-saving:.0f}% more"
        sentences.append(
            f"Compared with using only the large model, the route has {outcome} "
            f"({dollars(abs(status.saved_usd))}). That includes the cost of spot checks and grading."
        )
    if status.saves_nothing:
        other = status.would_save_at_percent
        remedy = f"A promise of {other:g}% would." if other else "A larger one, or a cheaper grader, might."
        sentences.append(
            f"A promise of {status.max_worse_percent:g}% saves nothing on this traffic. {remedy}"
        )
    if (differs := status.large_differs_percent) is not None:
        advice = " So even the large model would break this promise. Add a `grader`, or raise the percentage."
        is_too_strict = differs > status.max_worse_percent
        sentences.append(
            f"The large model was asked {counts[Count.ASKED_TWICE]:,} requests twice, and on {differs:.0f}% "
            f"its second reply counted as worse than its first.{advice if is_too_strict else ''}"
        )
    if counts[Count.CASES_FAILED] > counts[Count.CASES]:
        sentences.append(
            f"{counts[Count.CASES_FAILED]:,} attempts to collect a training case failed, so the route learns "
            "slowly or not at all. Either a cheap model or the grader is failing, or the large model's "
            "replies are cut off. Run `allroads check`."
        )
    if counts[Count.UNCOVERED]:
        sentences.append(
            f"{counts[Count.UNCOVERED]:,} requests were not covered by the promise, because they matched a "
            "bypass rule or overrode the policy."
        )
    return sentences
