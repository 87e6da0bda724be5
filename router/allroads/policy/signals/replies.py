"""The signals that are measured on replies. Each is registered in `SIGNALS`, in `__init__.py`."""

import math
import re
import zlib
from itertools import pairwise
from typing import ClassVar

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Chain, CheckStatus, Sample
from allroads.confidence.text.steps import clip
from allroads.confidence.text.wrapping import split_thinking
from allroads.policy.signals.base import Features, SampleCall, Signal, SignalInput, TextMeasurer, WeightPrior

LABEL_PREFIX = "says "

_LONGEST_LABEL = 24
_FRACTIONAL = re.compile(r"\d\.\d*[1-9]|\d/\d|frac")


class Form(Signal):
    """What an answer looks like: whether it is a fraction, and which short label it is."""

    name = "form"
    weight_priors: ClassVar = {"fractional": WeightPrior(1, 0, 0.2), LABEL_PREFIX: WeightPrior(0.3, 0, 0.15)}

    def reader(self, assessor: Assessor) -> TextMeasurer:
        def read(_: Sample, chain: Chain) -> Features:
            answer = chain.answer or ""
            said = {label_feature(answer.casefold()): 1.0} if len(answer) <= _LONGEST_LABEL else {}
            return said | {"fractional": float(bool(_FRACTIONAL.search(answer)))}

        return read


def label_feature(label: str) -> str:
    """The name of a label's feature. Its hash is too short to recover the label from."""
    return f"{LABEL_PREFIX}#{zlib.crc32(label.encode()) % 2**16:04x}"


QUOTED = "quoted"

_WORD = re.compile(r"[^\W_]+")
_MOST_CHARS = 200_000


class Grounding(Signal):
    """How much of a reply's wording comes from the request: its sources, its schema or its tools."""

    name = "grounding"
    weight_priors: ClassVar = {"new words": WeightPrior(0.4, -0.1), QUOTED: WeightPrior(0.3)}
    is_standardised = True

    def reader(self, assessor: Assessor) -> TextMeasurer:
        given = _words(f"{assessor.asked.text} {assessor.asked.tools or ''}")
        known, pairs = set(given), set(pairwise(given))

        def read(sample: Sample, _: Chain) -> Features:
            calls = (part for call in sample.tool_calls for part in call)
            words = _words(" ".join([split_thinking(sample.text)[1], *calls]))
            return {
                "new words": math.log1p(len(set(words) - known)),
                QUOTED: sum(pair in pairs for pair in pairwise(words)) / max(len(words) - 1, 1),
            }

        return read


def _words(text: str) -> list[str]:
    return _WORD.findall(clip(text, _MOST_CHARS).lower())


# Log ratios of lengths are capped at plus or minus this, since training data has too few beyond it.
_MAX_LOG_RATIO = 1.5


class Length(Signal):
    """The lengths of the prompt and the replies, against their usual lengths. Long ones tend to be hard."""

    name = "length"
    weight_priors: ClassVar = {
        "own length": WeightPrior(0.6, 0, 0.1),
        "reply length": WeightPrior(0.6, 0, 0.3),
        "prompt length": WeightPrior(0.4, 0, 0.15),
    }

    def of_call(self, drawn: SampleCall, usual_tokens: float | None) -> Features:
        tokens = drawn.usage.completion
        return {"own length": log_ratio(tokens, usual_tokens) if tokens and usual_tokens else 0.0}

    def of_request(self, inputs: SignalInput) -> Features:
        lengths = [each.get("own length", 0.0) for each in inputs.measures]
        return {"reply length": sum(lengths) / len(lengths)} if lengths else {}


def log_ratio(tokens: int, usual: float) -> float:
    """The capped logarithm of a length over the usual length."""
    return max(-_MAX_LOG_RATIO, min(math.log(max(tokens, 1) / usual), _MAX_LOG_RATIO))


# Most log-probabilities are very near 0, so the feature is the logarithm of their size. Adding this
# keeps that finite.
_LOGPROB_SMOOTHING = 1e-4


class TokenLogprobs(Signal):
    """How likely the model found its own tokens, if its server reports that."""

    name = "logprobs"
    weight_priors: ClassVar = {
        "mean logprob": WeightPrior(0.7, 0.3, 0.1),
        "least logprob": WeightPrior(0.7, 0.2, 0.1),
    }
    is_standardised = True

    def of_call(self, drawn: SampleCall, usual_tokens: float | None) -> Features:
        if not (found := drawn.logprobs):
            return {}
        return {
            f"{part} logprob of {drawn.source}": -math.log(_LOGPROB_SMOOTHING + abs(value))
            for part, value in (("mean", found.mean), ("least", found.least))
        }


# Adding this keeps the log odds finite. It is tiny, as some models give probabilities that differ only
# far below 0.001.
_P_TRUE_SMOOTHING = 1e-9


class SelfCheckSignal(Signal):
    """The model's own answer to whether its reply is right. It costs a call, so a plan names who is asked."""

    name = "self-check"
    weight_priors: ClassVar = {"self-check": WeightPrior(1, 0.5, 0.1)}
    # Fitting never drops this signal for lack of evidence, as the plan search weighs each self-check
    # against its cost.
    min_evidence = -math.inf
    is_standardised = True

    def of_call(self, drawn: SampleCall, usual_tokens: float | None) -> Features:
        if drawn.p_true is None:
            return {}
        odds = (drawn.p_true + _P_TRUE_SMOOTHING) / (1 - drawn.p_true + _P_TRUE_SMOOTHING)
        return {self_check_feature(drawn.source): math.log(odds)}


def self_check_feature(model: str) -> str:
    return f"self-check of {model}"


class PassedChecks(Signal):
    """Whether a reply passed the checks that ran it. One that failed has no answer, and needs no signal."""

    name = "checks"
    weight_priors: ClassVar = {"passed ": WeightPrior(1, 0.5, 0.2)}

    def reader(self, assessor: Assessor) -> TextMeasurer:
        def read(sample: Sample, _: Chain) -> Features:
            return {
                f"passed {each.check}": 1.0 for each in sample.checks if each.status == CheckStatus.PASSED
            }

        return read


class PathWeight(Signal):
    """How much more of the reasoning graph's path weight leads to an answer than its votes would suggest."""

    name = "pathweight"
    weight_priors: ClassVar = {name: WeightPrior(1.5, 0, 0.2)}
    # Graphs cost CPU on every request whose samples disagree, so this signal is kept only if the evidence for
    # it is 20 to 1.
    min_evidence = math.log(20)

    def among_others(self, inputs: SignalInput, index: int) -> Features:
        values = inputs.pathweight_over_vote()
        return {self.name: values[index]} if values else {}


# Likeness varies over only about a third of its range, so it is scaled up.
_LIKENESS_SCALE = 3


class Support(Signal):
    """How far replies with different answers still agree in part, by the comparers."""

    name = "support"
    weight_priors: ClassVar = {
        "support received": WeightPrior(1, 0.4, 0.2),
        "support given": WeightPrior(0.5),
        "consensus": WeightPrior(0.6, 0, 0.25),
    }

    def of_request(self, inputs: SignalInput) -> Features:
        """The mean likeness of all the replies. Replies that all differ widely suggest a hard request."""
        if (count := len(inputs.likeness)) < 2:
            return {}
        total = sum(sum(row) for row in inputs.likeness) - sum(inputs.answered)
        return {"consensus": _LIKENESS_SCALE * (total / (count * (count - 1)) - inputs.usual_likeness)}

    def among_others(self, inputs: SignalInput, index: int) -> Features:
        if (count := len(inputs.likeness)) < 2:
            return {}
        received = given = 0.0
        for other in range(count):
            is_rival = inputs.answered[other] - inputs.same[index][other]
            received += is_rival * (inputs.likeness[index][other] - inputs.usual_likeness)
            given += is_rival * (inputs.likeness[other][index] - inputs.usual_likeness)
        scale = _LIKENESS_SCALE / (count - 1)
        return {"support received": scale * received, "support given": scale * given}


WORDING_PREFIX = "wording: "


class ChainWording(Signal):
    """The fused scorer's features of a chain: doubt, repetition, wrong sums, and an answer not reached."""

    name = "wording"
    weight_priors: ClassVar = {WORDING_PREFIX: WeightPrior(0.4, 0, 0.2)}
    """Fitting replaces the prior means with the fused scorer's weights."""

    def reader(self, assessor: Assessor) -> TextMeasurer:
        def read(sample: Sample, chain: Chain) -> Features:
            found = assessor.wording(sample, chain.answer or "")
            return {WORDING_PREFIX + name: float(value) for name, value in found.items() if name != "length"}

        return read
