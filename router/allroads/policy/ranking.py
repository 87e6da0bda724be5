"""Where a value stands among a route's latest ones."""

import itertools
import math

from allroads.policy.protocol import Window

# A window with fewer values than this is filled up with imagined ones, spread evenly from 0 to 1.
_FEWEST_VALUES = 10
_HALVINGS = 20
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class TieBreaker:
    """Numbers between 0 and 1 that fill the range evenly, so that shares hold over short runs too."""

    def __init__(self) -> None:
        self._turns = itertools.count()

    def __call__(self) -> float:
        return (0.5 + next(self._turns) * _GOLDEN_RATIO) % 1


def rank(window: Window, value: float, place_among_equals: float = 0.5) -> float:
    """The share of the window below `value`, which lies between 0 and 1. Always under 1."""
    below, equal = window.count(value)
    imagined = max(0, _FEWEST_VALUES - len(window))
    return (below + imagined * value + place_among_equals * (equal + 1)) / (len(window) + imagined + 1)


def cut_off(window: Window, share: float, place_among_equals: float = 0.5) -> float:
    """The inverse of `rank`. A quantile would be wrong while the window is nearly empty."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if rank(window, middle, place_among_equals) < share else (low, middle)
    return round(high, 4)
