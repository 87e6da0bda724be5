"""What an answer looks like: a fraction where whole numbers are usual, or one label and not another."""

import re
import zlib
from typing import ClassVar

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Chain, Sample
from allroads.signals.base import Belief, Features, Reader, Signal

SAYS = "says "

_LONGEST_LABEL = 24
_FRACTIONAL = re.compile(r"\d\.\d*[1-9]|\d/\d|frac")


class Form(Signal):
    name = "form"
    beliefs: ClassVar = {"fractional": Belief(1, 0, 0.2), SAYS: Belief(0.3, 0, 0.15)}

    def reader(self, assessor: Assessor) -> Reader:
        def read(_: Sample, chain: Chain) -> Features:
            answer = chain.answer or ""
            said = {says(answer.casefold()): 1.0} if len(answer) <= _LONGEST_LABEL else {}
            return said | {"fractional": float(bool(_FRACTIONAL.search(answer)))}

        return read


def says(label: str) -> str:
    """The feature of a label, by a hash too short to give the label back."""
    return f"{SAYS}#{zlib.crc32(label.encode()) % 2**16:04x}"
