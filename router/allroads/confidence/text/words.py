"""Splits text into words, and reduces a word to its term: one key for all its forms and synonyms."""

import re
import string
import unicodedata
from collections.abc import Container
from enum import IntEnum
from functools import lru_cache
from itertools import filterfalse

from Stemmer import Stemmer

from allroads.confidence.text import lexicon

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""The scripts that put no spaces between words, as ranges for a regular expression."""
LETTER_WORD = re.compile(r"[\u3400-\u9fff]|[^\W\d_]+")
ALPHANUMERIC_WORD = re.compile(r"[^\W_]+")
_STEP_WORD = re.compile(rf"[{UNSPACED}+<>≤≥≠¬]|(?:[^\W_{UNSPACED}]|[\u0900-\u0963])+")
_JOINED_NOT = re.compile(r"\b(?:can(?:not|['’]t)|won['’]t|shan['’]t)\b|n['’]t\b", re.IGNORECASE)
_VERB_BEFORE_NOT = {"ca": "can", "wo": "will", "sh": "shall"}
_LONGEST_CACHED_WORD = 40
_STEMMER = Stemmer("english", 0)


def _build_table_keeping(kept: Container[str]) -> bytes:
    """Build a table for `bytes.translate` that lowers the case and turns other characters into spaces."""
    return bytes(ord(each.lower() if each in kept else " ") for each in map(chr, range(256)))


# For ASCII text, translating and splitting is several times faster than a regular expression.
_LETTERS = _build_table_keeping(string.ascii_letters)
_ALPHANUMERICS = _build_table_keeping(string.ascii_letters + string.digits)
_STEP_CHARACTERS = _build_table_keeping({*map(chr, range(128))} - {*string.punctuation} | {*"+<>"})


class TermKind(IntEnum):
    """What sort of word a term is. All but `WORD`, which is false as a bool, are strictly compared."""

    WORD = 0
    NAME = 1
    """A proper name, or anything else that must be spelled exactly, such as a path, a flag or a sign."""
    NUMBER = 2
    QUALIFIER = 3
    NEGATION = 4


def expand_negations(text: str) -> str:
    """Write "isn't" as "is not", "can't" and "cannot" as "can not", and "won't" as "will not"."""
    if "'" not in text and "’" not in text and "nnot" not in text:
        return text
    return _JOINED_NOT.sub(lambda found: f"{_VERB_BEFORE_NOT.get(found[0][:2].lower(), '')} not", text)


def words(text: str) -> list[str]:
    """Return the words, numbers and signs of a step in lower case, with "n't" as the word "not".

    In scripts without spaces, each character is a word.
    """
    text = expand_negations(text.lower())
    if text.isascii():
        return text.encode().translate(_STEP_CHARACTERS).decode().split()
    # A Japanese verb is negated by its ending, which is replaced here by a character for "not".
    text = unicodedata.normalize("NFKC", text).replace("ない", "不").replace("ません", "不")
    return _STEP_WORD.findall(text)


def letter_words(text: str) -> list[str]:
    """Return the runs of letters in lower case, without any numbers or signs."""
    if text.isascii():
        return text.encode().translate(_LETTERS).decode().split()
    return [word.lower() for word in LETTER_WORD.findall(text)]


def content_words(tokens: list[str]) -> list[str]:
    """Return a step's words without the filler, or all of them if they are all filler."""
    return list(filterfalse(lexicon.STEP_FILLER.__contains__, tokens)) or tokens


def stem(word: str) -> str:
    return str(_STEMMER.stemWord(word))


def term_of(word: str) -> tuple[str, TermKind]:
    """Return the key and the kind of a word in lower case."""
    return _cached_term_of(word) if len(word) < _LONGEST_CACHED_WORD else (word, TermKind.WORD)


def stems(text: str) -> set[str]:
    """Return the keys of a text's words and numbers, leaving out any that is too long to be a word."""
    if text.isascii():
        found = text.encode().translate(_ALPHANUMERICS).decode().split()
    else:
        found = ALPHANUMERIC_WORD.findall(text.lower())
    return {_cached_term_of(word)[0] for word in set(found) if len(word) < _LONGEST_CACHED_WORD}


@lru_cache(maxsize=20_000)
def _cached_term_of(word: str) -> tuple[str, TermKind]:
    if word in lexicon.NEGATIONS:
        return "not", TermKind.NEGATION
    if qualifier := lexicon.QUALIFIERS.get(word):
        return stem(qualifier), TermKind.QUALIFIER
    return stem(lexicon.SYNONYMS.get(word, word)), TermKind.WORD
