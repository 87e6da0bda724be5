"""The arithmetic of the bound.

A coin sends each cheap reply up to the large model with a chance p. If the reply is worse, it is either
served, with chance 1 − p, or found out and charged c(p). The charge solves (1 − p) e^λ + p e^(−λc) = 1, which
makes exp(λ (worse replies served − charges)) a martingale, whatever the traffic and however p is chosen. By
Ville's inequality, with probability 1 − δ it never reaches 1/δ: worse replies served stay under the charges
plus ln(1/δ)/λ. Each request earns the promised share, and a coin is tossed only while the earnings cover that
starting debt, every charge so far, and the charge that this toss could bring.
"""

import math

FLOOR = 0.1
"""The least chance of going up."""
# λ, which must keep e^λ under 1 / (1 − FLOOR). A larger one shortens the warm-up, and charges more.
_RATE = 0.06


def starting_debt(confidence: float) -> float:
    return -math.log1p(-confidence) / _RATE


def charge(chance: float) -> float:
    """For a worse reply that went up with this chance."""
    return max(0.0, -math.log((1 - (1 - chance) * math.exp(_RATE)) / chance) / _RATE)


def least_chance(credit: float) -> float:
    """The least whose charge this credit covers."""
    return min(1.0, max(FLOOR, math.expm1(_RATE) / (math.exp(_RATE) - math.exp(-_RATE * max(credit, 0)))))
