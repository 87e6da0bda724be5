"""JSON as it enters and leaves the program, and the size of text in tokens."""

import re
from typing import Any

from pydantic_core import from_json, to_json

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HALF_EMOJI = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\u[dD])[c-fC-F]\w\w)"
)


def loads(data: bytes) -> Any:
    """Parse JSON, or raise `ValueError`. What comes out can be encoded, so nothing later repairs it."""
    # JavaScript clients and token streams cut emoji in half.
    if _SURROGATE.search(data):
        data = _HALF_EMOJI.sub(rb"\\ufffd", data.replace(rb"\\", rb"\u005c"))
    try:
        return from_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ValueError(
            str(error).replace("recursion limit exceeded", "nested more than 200 deep")
        ) from None


def dumps(value: object) -> bytes:
    # Some servers write -Infinity for a log-probability, which clients cannot read.
    return to_json(value, inf_nan_mode="null")


def estimate_tokens(text: str) -> int:
    return -(-len(text) // 4)


def text_of(content: object) -> str:
    """The text of a message's content, which is a string, a list of parts or null."""
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
