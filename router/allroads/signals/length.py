"""Long prompts, and replies longer than their model's usual, tend to be hard."""

import math
from typing import ClassVar

from allroads.signals.base import Belief, Drawn, Facts, Features, Signal

# Sizes beyond this, in natural logarithms, say no more: the fit has seen too few of them.
_FURTHEST = 1.5


class Length(Signal):
    name = "length"
    beliefs: ClassVar = {
        "own length": Belief(0.6, 0, 0.1),
        "reply length": Belief(0.6, 0, 0.3),
        "prompt length": Belief(0.4, 0, 0.15),
    }

    def of_call(self, drawn: Drawn, usual_tokens: float | None) -> Features:
        tokens = drawn.usage.completion
        return {"own length": log_ratio(tokens, usual_tokens) if tokens and usual_tokens else 0.0}

    def of_request(self, facts: Facts) -> Features:
        lengths = [each.get("own length", 0.0) for each in facts.measures]
        return {"reply length": sum(lengths) / len(lengths)} if lengths else {}


def log_ratio(tokens: int, usual: float) -> float:
    return max(-_FURTHEST, min(math.log(max(tokens, 1) / usual), _FURTHEST))
