"""How often served answers equal the large model's, and for how many requests that is known."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

_Z_95 = 1.959964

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


def wilson(share: float, size: float, count: int) -> Proportion:
    spread = _Z_95**2 / size
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(max(0, spread * share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return Proportion(share, max(0, min(share, middle - half)), min(1, max(share, middle + half)), count)


def agreement(strata: Sequence[tuple[float, Sums]]) -> Agreement:
    """From each chance of an audit, with the sums of the requests that had it."""
    not_open = round(sum(sums["routed"] for chance, sums in strata if not chance))
    were_open = round(sum(sums["routed"] for chance, sums in strata if chance))
    # Each audit stands for its share of the requests that had the same chance. With certainty, for itself.
    weighted = [
        (1 if chance == 1 else max(sums["routed"] / sums["audits"], 1), sums)
        for chance, sums in strata
        if sums["compared"]
    ]
    if not (covered := sum(weight * sums["compared"] for weight, sums in weighted)):
        return Agreement(None, 0, were_open, not_open)
    share = sum(weight * sums["agreed"] for weight, sums in weighted) / covered
    effective_size = covered**2 / sum(weight**2 * sums["compared"] for weight, sums in weighted)
    found = wilson(share, effective_size, round(sum(sums["compared"] for _, sums in weighted)))
    return Agreement(found, round(covered), max(0, were_open - round(covered)), not_open)
