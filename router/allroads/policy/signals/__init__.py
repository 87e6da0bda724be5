"""What a learned policy knows of a request and its replies. Each signal is one file.

Policy files store weights under the features' names, so a change of meaning needs a new format version.
"""

from allroads.policy.signals.base import Signal
from allroads.policy.signals.prior import PromptPrior
from allroads.policy.signals.replies import (
    ChainWording,
    Form,
    Grounding,
    Length,
    PathWeight,
    SelfCheckSignal,
    Support,
    TokenLogprobs,
)

__all__ = ["SIGNALS"]

SIGNALS: dict[str, Signal] = {
    signal.name: signal
    for signal in (
        PathWeight(),
        Support(),
        PromptPrior(),
        Length(),
        Grounding(),
        Form(),
        ChainWording(),
        TokenLogprobs(),
        SelfCheckSignal(),
    )
}
