"""The arithmetic of a promise's statistical bound.

Each cheap reply is spot-checked with a chance p. A worse reply is therefore either served, with chance 1 − p,
or found and charged c(p). The charge solves (1 − p) e^λ + p e^(−λc) = 1, which makes exp(λ (worse replies
served − charges)) a martingale, whatever the traffic and however p is chosen. By Ville's inequality, with
probability 1 − δ it never reaches 1/δ. So the worse replies served stay under the charges plus a starting
debt of ln(1/δ)/λ.

Each request earns the promised share. A cheap reply can be served only while the earnings cover the starting
debt, every charge so far, and the charge that its own spot check could bring.
"""

import math

FLOOR = 0.1
"""The lowest chance of a spot check."""
# This is the λ of the module docstring. e^λ must stay under 1 / (1 − FLOOR). A larger λ shortens the warm-up,
# but raises the charges.
_RATE = 0.06


def starting_debt(confidence: float) -> float:
    """The credit that must be earned before the first cheap reply can be served."""
    return -math.log1p(-confidence) / _RATE


def charge(chance: float) -> float:
    """The credit lost when a spot check that was made with this chance finds a worse reply."""
    return max(0.0, -math.log((1 - (1 - chance) * math.exp(_RATE)) / chance) / _RATE)


def least_chance(credit: float) -> float:
    """The lowest chance of a spot check whose charge this much credit covers."""
    return min(1.0, max(FLOOR, math.expm1(_RATE) / (math.exp(_RATE) - math.exp(-_RATE * max(credit, 0)))))
