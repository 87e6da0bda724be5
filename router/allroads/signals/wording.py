"""What the fused scorer reads in a chain: doubt, repetition, wrong sums, and an answer not reached."""

from typing import ClassVar

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Chain, Sample
from allroads.signals.base import Belief, Features, Reader, Signal

WORDING = "wording: "


class Wording(Signal):
    name = "wording"
    beliefs: ClassVar = {WORDING: Belief(0.4, 0, 0.2)}
    """The centres are the fused scorer's weights."""

    def reader(self, assessor: Assessor) -> Reader:
        def read(sample: Sample, chain: Chain) -> Features:
            found = assessor.wording(sample, chain.answer or "")
            return {WORDING + name: float(value) for name, value in found.items() if name != "length"}

        return read
