"""What a signal is, and what it is shown."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Chain, Sample
from allroads.usage import Usage

Amount = Any
"""A float in service. In tuning, an array with one entry a request. So it gets only plain arithmetic."""
Features = dict[str, Amount]
TextMeasurer = Callable[[Sample, Chain], Features]


@dataclass(frozen=True, slots=True)
class Logprobs:
    """Of a reply's own tokens."""

    mean: float
    least: float


class SampleCall(NamedTuple):
    """One call for a sample or to a rung of the ladder, and what was measured of its reply."""

    source: str
    usage: Usage = Usage()
    """Empty for a call that failed."""
    logprobs: Logprobs | None = None
    p_true: float | None = None
    """From its self-check, or from that of an earlier reply with the same model and answer."""
    check_usage: Usage = Usage()


class WeightPrior(NamedTuple):
    """What is believed of a weight before any request is seen, in log odds.

    These are what lets a few hundred requests be enough.
    """

    std: float
    """Its standard deviation, in the estimate of whether a reply is right."""
    mean: float = 0
    second_try_std: float = 0
    """The same for the large model or a reflection. It is narrow: the differences there are slight."""


@dataclass(frozen=True, slots=True)
class SignalInput:
    """A request so far, with no text. Or many, which have asked the same models."""

    sources: Sequence[str]
    request: Features
    measures: Sequence[Features]
    """For each reply."""
    answered: Sequence[Amount]
    """For each reply, 1 if it could be served."""
    same: Sequence[Sequence[Amount]]
    """For each two replies, 1 if they give one answer."""
    likeness: Sequence[Sequence[Amount]]
    """How far the second bears out the first, from 0 to 1. Empty where that was not measured."""
    usual_likeness: float
    math_module: Any = math
    """`math`, or `numpy` for arrays."""
    pathweight_over_vote: Callable[[], Sequence[Amount]] = tuple
    """Gives a value for each reply, or nothing where all are 0. Calling it may build reasoning graphs."""


class Signal:
    """Each method gives nothing unless a signal has something to say there."""

    name: ClassVar[str]
    weight_priors: ClassVar[Mapping[str, WeightPrior]]
    """By the start of its features' names."""
    is_standardised: ClassVar[bool] = False
    """Whether its measures are put in standard units, so that a missing one counts as a usual one."""
    min_evidence: ClassVar[float] = 0
    """Fitting keeps it only if the log Bayes factor for its weights, against their being 0, reaches this."""

    def reader(self, assessor: Assessor) -> TextMeasurer | None:
        """Measures the text of one request's complete replies. It runs off the event loop."""
        return None

    def of_call(self, drawn: SampleCall, usual_tokens: float | None) -> Features:
        """`usual_tokens` is the length of that model's replies, if it is known."""
        return {}

    def of_request(self, inputs: SignalInput) -> Features:
        return {}

    def among_others(self, inputs: SignalInput, index: int) -> Features:
        return {}


def maximum(a: Amount, b: Amount) -> Amount:
    return (a + b + abs(a - b)) / 2


def clamp(low: float, value: Amount, high: float) -> Amount:
    return (low + high + abs(value - low) - abs(value - high)) / 2
