"""Parsing and writing the JSON of requests and replies, and estimating the tokens in their text."""

import contextlib
import math
import re
from typing import Any

from pydantic_core import from_json, to_json


def replace_lone_surrogates(text: str) -> str:
    """Replace each lone surrogate, such as half an emoji, with U+FFFD, since UTF-8 cannot encode it.

    `loads` does this by itself, so only text from other sources needs it.
    """
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


JSON_MARKS = "{[,"
MOST_VALUES = 2_000_000
"""The limit on the values in one JSON text, each of which takes about a hundred bytes once parsed."""

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\u[dD])[c-fC-F]\w\w)"
)

# Characters are classed by their first byte in UTF-8, so that `bytes.translate` can do it without a loop.
_KINDS = {
    b"0": b"0123456789",
    b"a": range(ord("a"), ord("z") + 1),
    b"A": range(ord("A"), ord("Z") + 1),
    b"l": range(0xC3, 0xC7),  # Accented letters, a sign of a language whose words take more tokens
    b"2": [0xC2, *range(0xC7, 0xD0), *range(0xD4, 0xE0), 0xE2],  # Greek, Hebrew, Arabic, punctuation
    b"c": range(0xD0, 0xD4),  # Cyrillic
    b"3": [0xE0, *range(0xE3, 0xF0)],  # Indic scripts, Thai, Chinese, Japanese, Korean
    b"4": [0xE1, *range(0xF0, 0xF5)],  # Rarer scripts and emoji, which are spelled out byte by byte
}
_KIND_OF_BYTE = b"".join(next((k for k, own in _KINDS.items() if byte in own), b" ") for byte in range(256))
# Key: a class of `_KINDS`. Value: the tokens that one such character takes beyond the usual quarter, with
# cl100k, o200k and DeepSeek's tokeniser. "aA", a small letter before a capital, is common only in encoded
# data such as base64.
_MORE_TOKENS = {b"0": 0.5, b"aA": 2.5, b"l": 3, b"2": 1, b"c": 0.4, b"3": 1.25, b"4": 2.75}


def loads(data: bytes) -> Any:
    """Parse JSON, or raise `ValueError`. Lone surrogates are replaced, so the result can be encoded."""
    # Lone surrogates occur because JavaScript clients and token streams cut emoji in half.
    if _SURROGATE.search(data):
        data = _LONE_SURROGATE.sub(rb"\\ufffd", data.replace(rb"\\", rb"\u005c"))
    try:
        return from_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ValueError(
            str(error).replace("recursion limit exceeded", "nested more than 200 deep")
        ) from None


def has_too_many_values(data: bytes | bytearray) -> bool:
    """Whether this JSON may hold over `MOST_VALUES` values, judged without parsing it."""
    return len(data) > MOST_VALUES and sum(map(data.count, JSON_MARKS.encode())) > MOST_VALUES


def as_number(value: object) -> object:
    """The number that `value` spells, as an `int` if it is whole. Anything else is left as it is.

    Tables and data frames write 1200 as 1200.0, "1200" or "1.2e3".
    """
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            # Not float(), which would round a long seed.
            value = number if isinstance(number := loads(value.encode()), int | float) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def dumps(value: object) -> bytes:
    """Encode as compact JSON, with null for infinities and NaN."""
    # Some servers write -Infinity for a log-probability, which clients cannot read.
    return to_json(value, inf_nan_mode="null")


def estimate_tokens(text: str) -> int:
    """A low estimate of the tokens in a text, for figures that must not be overstated, such as a saving.

    It is close for English, and too low for other languages.
    """
    return -(-len(text) // 4)


def most_tokens(text: str) -> int:
    """A high estimate of the tokens in a text, for what must fit in a context window or a budget.

    For plain English it equals `estimate_tokens`.
    """
    kinds = text.encode(errors="replace").translate(_KIND_OF_BYTE)
    more = sum(tokens * kinds.count(kind) for kind, tokens in _MORE_TOKENS.items())
    return math.ceil(len(text) / 4 + more)


def text_of(content: object) -> str:
    """The text of a message's content, which is a string, a list of parts or null."""
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
