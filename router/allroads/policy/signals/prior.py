"""The `prior` signal: how hard a request looks from the words of its prompt.

The words are hashed into a small number of buckets, so no text is stored.
"""

import math
import re
import zlib
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from allroads.confidence.request_view import RequestView
from allroads.policy.signals.base import Signal, WeightPrior
from allroads.schema import Settings

BUCKETS = 1024
UNIT = 1000
POOL, LARGE = "prior", "prior for the large model"

# In scripts with no spaces, such as Thai, Japanese and Chinese, each character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_HEAD_CHARS, _TAIL_CHARS = 500, 1500


class PromptPrior(Signal):
    """Its features are the predictions of the `WordModel`s in a policy's `priors`."""

    name = "prior"
    weight_priors: ClassVar = {LARGE: WeightPrior(0, 0, 0.6), POOL: WeightPrior(0.6, 0.5, 0.2)}
    # Fitting never drops this signal for lack of evidence, as `fit_priors` has already tested
    # each word model.
    min_evidence = -math.inf


class WordModel(Settings):
    """A linear model of how much better than usual a model does on a prompt, from its hashed words."""

    bias: float
    weights: tuple[int, ...] = Field(min_length=BUCKETS, max_length=BUCKETS)
    """For each bucket, in thousandths."""

    def predict(self, buckets: Sequence[int]) -> float:
        return self.bias + sum(self.weights[each] for each in buckets) / UNIT / math.sqrt(len(buckets) or 1)


def ladder_feature(model: str) -> str:
    """The name of the feature for a model on the ladder."""
    return f"prior of {model}"


def hash_prompt_words(asked: RequestView) -> tuple[int, ...]:
    """Hash the user's last message, and the start of the prompt, which tells applications apart."""
    last = asked.last_user_message
    text = f"{asked.text[:_HEAD_CHARS]} {last[:_HEAD_CHARS]} {last[-_TAIL_CHARS:]}"
    return tuple(sorted({zlib.crc32(word.encode()) % BUCKETS for word in set(_WORD.findall(text.lower()))}))
