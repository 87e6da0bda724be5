"""Signals: what a learned policy measures in a request and its replies, beside the vote.

To add one, subclass `Signal` (base.py), usually in replies.py, and list it in `SIGNALS` below. That is the
only place to register it. `allroads tune` and promises then measure it, and keep it where the data shows that
it helps. docs/tuning.md lists the signals for users.

Policy files store weights by feature name, so changing what a feature means needs a new format version.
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
