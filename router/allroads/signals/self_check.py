"""A model's own word on whether its reply is right. It costs a call, so a plan names who is asked."""

import math
from typing import ClassVar

from allroads.signals.base import Belief, Drawn, Features, Signal

# Some models put all that they know in the last digits.
_CERTAIN = 1e-9


class SelfCheck(Signal):
    name = "self-check"
    beliefs: ClassVar = {"self-check": Belief(1, 0.5, 0.1)}
    is_scaled = True

    def of_call(self, drawn: Drawn, usual_tokens: float | None) -> Features:
        if drawn.p_true is None:
            return {}
        return {check_of(drawn.source): math.log((drawn.p_true + _CERTAIN) / (1 - drawn.p_true + _CERTAIN))}


def check_of(model: str) -> str:
    return f"self-check of {model}"
