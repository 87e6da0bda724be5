"""Splits text into words."""

import re
import string
import unicodedata
from itertools import filterfalse

from allroads.confidence.text.lexicon import STEP_FILLER

_PUNCTUATION = bytes.maketrans(
    (marks := "".join(set(string.punctuation) - set("+<>")).encode()), b" " * len(marks)
)
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}+<>≤≥≠¬]|(?:[^\W_{UNSPACED}]|[\u0900-\u0963])+")


def words(text: str) -> list[str]:
    """The words of a step in lower case. In scripts without spaces, each character is one."""
    text = text.lower()
    if "n't" in text or "nnot" in text or "’" in text:
        text = (
            text.replace("’", "'")
            .replace("can't", "cannot")
            .replace("cannot", "can not")
            .replace("n't", " not")
        )
    if text.isascii():
        return text.encode().translate(_PUNCTUATION).decode().split()
    # A Japanese verb is negated by its ending.
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("ない", "不").replace("ません", "不"))


def content_words(tokens: list[str]) -> list[str]:
    return list(filterfalse(STEP_FILLER.__contains__, tokens)) or tokens
