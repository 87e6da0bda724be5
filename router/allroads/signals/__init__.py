"""What a learned policy knows of a request and its replies. Each signal is one file.

Policy files store weights under the features' names, so a change of meaning needs a new format version.
"""

from allroads.signals.base import Signal
from allroads.signals.form import Form
from allroads.signals.grounding import Grounding
from allroads.signals.length import Length
from allroads.signals.logprobs import TokenLogprobs
from allroads.signals.prior import PromptPrior
from allroads.signals.self_check import SelfCheck
from allroads.signals.support import Support
from allroads.signals.wording import Wording

__all__ = ["SIGNALS"]

SIGNALS: dict[str, Signal] = {
    signal.name: signal
    for signal in (
        Support(),
        PromptPrior(),
        Length(),
        Grounding(),
        Form(),
        Wording(),
        TokenLogprobs(),
        SelfCheck(),
    )
}
