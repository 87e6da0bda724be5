"""Estimates from audits of how often served replies agree with the large model's, or are worse.

A stratum is the requests that had the same chance of an audit: that chance, with their summed tallies.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

_Z_95 = 1.959964

CLEARED, CONDEMNED = "cleared_by_feedback", "condemned_by_feedback"
"""The tallies of audits whose finding feedback reversed: to not worse, and to worse."""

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
    """The share of replies that agree. The three counts add up to the routed requests that were answered."""

    share: Proportion | None
    covered: int
    """Requests that the compared audits are a random sample of."""
    not_compared: int
    """Requests like those whose audit found no short answer, failed or was never made."""
    not_open: int
    """Requests that had no chance of an audit."""


@dataclass(frozen=True, slots=True)
class WorseShare:
    """The share of worse replies among the requests that `Agreement` covers. The counts are of audits."""

    share: Proportion
    rests_on: Literal["grader", "agreement"]
    differed: int
    graded: int
    """How many of those that differed went to a grader. The others count as worse."""
    grader_failed: int
    """How many of those got no verdict. They count as worse too."""
    overturned: int
    """How many findings were reversed by feedback."""


def overturning_feedback(agrees: bool | None, worse: bool | None, shadow: bool) -> bool | None:
    """The value of feedback's `correct` that would reverse an audit's `worse`. None if neither would."""
    if agrees is not False:
        return None
    if shadow:
        # In shadow mode, feedback is about the large model's reply. If that was wrong, ours was no worse.
        return False if worse else None
    return worse


def wilson(share: float, size: float, count: int) -> Proportion:
    """The share with its interval. `size` is the effective sample size, and `count` the real one."""
    spread = _Z_95**2 / size
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(max(0, spread * share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return Proportion(share, max(0, min(share, middle - half)), min(1, max(share, middle + half)), count)


def agreement(strata: Sequence[tuple[float, Sums]]) -> Agreement:
    not_open = round(sum(sums["routed"] for chance, sums in strata if not chance))
    were_open = round(sum(sums["routed"] for chance, sums in strata if chance))
    weighted = _weighted(strata)
    covered = round(sum(weight * sums["compared"] for weight, sums in weighted))
    share = _share(weighted, lambda sums: sums["agreed"]) if covered else None
    return Agreement(share, covered, max(0, were_open - covered), not_open)


def worse(strata: Sequence[tuple[float, Sums]]) -> WorseShare | None:
    if not (weighted := _weighted(strata)):
        return None

    def total(name: str) -> int:
        return round(sum(sums[name] for _, sums in weighted))

    def count(sums: Sums) -> float:
        cleared = sums["agreed"] + sums["verdict:not_worse"] + sums[CLEARED]
        return sums["compared"] - cleared + sums[CONDEMNED]

    graded = sum(total(f"verdict:{verdict}") for verdict in ("worse", "not_worse", "failed"))
    return WorseShare(
        _share(weighted, count),
        "grader" if graded else "agreement",
        total("compared") - total("agreed"),
        graded,
        total("verdict:failed"),
        total(CLEARED) + total(CONDEMNED),
    )


def _weighted(strata: Sequence[tuple[float, Sums]]) -> list[tuple[float, Sums]]:
    """Each stratum that has comparisons, with the number of requests that one of its audits stands for."""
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
