"""How much of a reply is in the request: its sources, its schema or its tools."""

import math
import re
from itertools import pairwise
from typing import ClassVar

from allroads.confidence.assessor import Assessor
from allroads.confidence.replies import split_thinking
from allroads.confidence.samples import Chain, Sample
from allroads.confidence.steps import clip
from allroads.signals.base import Belief, Features, Reader, Signal

QUOTED = "quoted"

_WORD = re.compile(r"[^\W_]+")
_MOST_CHARS = 200_000


class Grounding(Signal):
    name = "grounding"
    beliefs: ClassVar = {"new words": Belief(0.4, -0.1), QUOTED: Belief(0.3)}
    is_scaled = True

    def reader(self, assessor: Assessor) -> Reader:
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
