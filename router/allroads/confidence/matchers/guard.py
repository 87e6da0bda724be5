"""The guard: two steps can say the same only if their numbers, negation and verdicts agree.

Word overlap and embeddings both rate "x is 12" close to "x is 21" and to "x is not 12".
"""

import re
import string
import unicodedata
from typing import NamedTuple

from allroads.confidence.answers import values
from allroads.confidence.claims.lexicon import NEGATIONS

_PUNCTUATION = bytes.maketrans(
    (marks := "".join(set(string.punctuation) - set("+<>")).encode()), b" " * len(marks)
)
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}+<>≤≥≠¬]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963])+")
# One verdict between commas, in its several wordings.
_VERDICT_WORDS = """true, false, uncertain unknown, yes, correct, incorrect wrong, valid, invalid, possible,
impossible, relevant, irrelevant, positive, negative, odd, > greater larger bigger higher, < less smaller
fewer lower, increase increases increased, decrease decreases decreased, maximum, minimum"""
_VERDICTS = {word: group.split()[0] for group in _VERDICT_WORDS.split(",") for word in group.split()}
# Not "one", which is mostly a pronoun.
_NUMBER_WORDS = "two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {"zero": "0"} | {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split(), 2)}
_GUARDED = frozenset((*NEGATIONS, *_VERDICTS, *_NUMBERS))
# Each begins with what it looks for, and then checks behind, which is several times faster.
_OPTION = re.compile(r"[A-J](?![\w'’])(?:(?<= \(.)(?=\))|(?<= [B-H])|(?<=[a-z] A))")
_NEGATIVE = re.compile(r"[-−](?<![\w)\]}%][-−])(?<![\d)] [-−])\$?(\.?\d[\d,.]*)")
_RESULT = re.compile(r"=[ \\$(]{0,5}([-−]?)\$?(\.?\d[\d,.]*+)(?! ?[-+*/×÷^])")
_NAME = re.compile(r"[A-Z](?<=[a-z,] [A-Z])[a-z]+")
_DIGIT = re.compile("[0-9]")


class Claim(NamedTuple):
    numbers: frozenset[str]
    negatives: frozenset[str]
    negations: int
    verdicts: frozenset[str]
    """Words such as "false" and "greater", and the letters of options."""


_NONE = frozenset[str]()
_NOTHING = Claim(_NONE, _NONE, 0, _NONE)


def result_of(text: str) -> tuple[str, frozenset[str]] | None:
    """The sign and the number that a step's last sum comes to, which tell "10 - 3 = 7" from "10 - 7 = 3"."""
    found = _RESULT.findall(text) if "=" in text else ()
    return (found[-1][0].replace("−", "-"), values(found[-1][1])) if found else None


def names_in(text: str) -> list[str]:
    return _NAME.findall(text)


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


def claim(text: str, tokens: list[str]) -> Claim:
    """What must be equal in two steps that match. `tokens` is `words(text)`."""
    verdicts = _OPTION.findall(text)
    negations, spelled = text.count("!="), []
    for word in _GUARDED.intersection(tokens):
        if word in NEGATIONS:
            negations += tokens.count(word)
        elif word in _NUMBERS:
            spelled.append(_NUMBERS[word])
        else:
            verdicts.append(_VERDICTS[word])
    if text.isascii() and not _DIGIT.search(text):
        if not (spelled or negations or verdicts):
            return _NOTHING
        return Claim(frozenset(spelled), _NONE, negations, frozenset(verdicts))
    signed = _NEGATIVE.findall(text) if "-" in text or "−" in text else ()
    negatives = values(" ".join(signed)) if signed else _NONE
    return Claim(values(text).union(spelled), negatives, negations, frozenset(verdicts))
