"""How often served answers equal the large model's or are worse, and for how many requests that is known."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

_Z_95 = 1.959964

CLEARED, CONDEMNED = "cleared_by_feedback", "condemned_by_feedback"

Sums = defaultdict[str, float]


@dataclass(frozen=True, slots=True)
class Proportion:
    """A share with its 95% Wilson interval, and the number of cases behind it."""

    value: float
    low: float
    high: float
    count: int


@dataclass(frozen=True, slots=True)
class Agreement:
    """The three counts add up to the routed requests that were answered."""

    share: Proportion | None
    covered: int
    """Requests that the compared audits are a random sample of."""
    not_compared: int
    """Requests like those whose audit found no short answer, failed or was never made."""
    not_open: int
    """Requests that had no chance of an audit."""


@dataclass(frozen=True, slots=True)
class Worse:
    """Of the requests that `Agreement` covers. The counts are of audits."""

    share: Proportion
    rests_on: Literal["grader", "agreement"]
    differed: int
    graded: int
    """Of those that differed. The others count as worse."""
    grader_failed: int
    """Of those graded. They count as worse too."""
    overturned: int
    """By feedback."""


def overturning_feedback(agrees: bool | None, worse: bool | None, shadow: bool) -> bool | None:
    """The `correct` that reverses `worse`, if any does. A reply that agrees is never the worse one."""
    if agrees is not False:
        return None
    if shadow:
        # The client has judged the large model's reply, and none is worse than a wrong one.
        return False if worse else None
    return worse


def wilson(share: float, size: float, count: int) -> Proportion:
    spread = _Z_95**2 / size
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(max(0, spread * share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return Proportion(share, max(0, min(share, middle - half)), min(1, max(share, middle + half)), count)


def agreement(strata: Sequence[tuple[float, Sums]]) -> Agreement:
    """From each chance of an audit, with the sums of the requests that had it."""
    not_open = round(sum(sums["routed"] for chance, sums in strata if not chance))
    were_open = round(sum(sums["routed"] for chance, sums in strata if chance))
    weighted = _weighted(strata)
    covered = round(sum(weight * sums["compared"] for weight, sums in weighted))
    share = _share(weighted, lambda sums: sums["agreed"]) if covered else None
    return Agreement(share, covered, max(0, were_open - covered), not_open)


def worse(strata: Sequence[tuple[float, Sums]]) -> Worse | None:
    if not (weighted := _weighted(strata)):
        return None

    def total(name: str) -> int:
        return round(sum(sums[name] for _, sums in weighted))

    def count(sums: Sums) -> float:
        cleared = sums["agreed"] + sums["verdict:not_worse"] + sums[CLEARED]
        return sums["compared"] - cleared + sums[CONDEMNED]

    graded = sum(total(f"verdict:{verdict}") for verdict in ("worse", "not_worse", "failed"))
    return Worse(
        _share(weighted, count),
        "grader" if graded else "agreement",
        total("compared") - total("agreed"),
        graded,
        total("verdict:failed"),
        total(CLEARED) + total(CONDEMNED),
    )


def _weighted(strata: Sequence[tuple[float, Sums]]) -> list[tuple[float, Sums]]:
    """An audit stands for its share of the requests with the same chance. With certainty, for itself."""
    return [
        (1 if chance == 1 else max(sums["routed"] / sums["audits"], 1), sums)
        for chance, sums in strata
        if sums["compared"]
    ]


def _share(weighted: Sequence[tuple[float, Sums]], count: Callable[[Sums], float]) -> Proportion:
    covered = sum(weight * sums["compared"] for weight, sums in weighted)
    share = sum(weight * count(sums) for weight, sums in weighted) / covered
    effective_size = covered**2 / sum(weight**2 * sums["compared"] for weight, sums in weighted)
    return wilson(share, effective_size, round(sum(sums["compared"] for _, sums in weighted)))
