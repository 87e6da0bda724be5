"""How likely a model found its own tokens, where its server says."""

import math
from typing import ClassVar

from allroads.signals.base import Belief, Drawn, Features, Signal

# Most replies lie very near 0, where a logarithm spreads them out.
_CERTAIN = 1e-4


class TokenLogprobs(Signal):
    name = "logprobs"
    beliefs: ClassVar = {"mean logprob": Belief(0.7, 0.3, 0.1), "least logprob": Belief(0.7, 0.2, 0.1)}
    is_scaled = True

    def of_call(self, drawn: Drawn, usual_tokens: float | None) -> Features:
        if not (found := drawn.logprobs):
            return {}
        return {
            f"{part} logprob of {drawn.source}": -math.log(_CERTAIN + abs(value))
            for part, value in (("mean", found.mean), ("least", found.least))
        }
