"""JSON as it crosses the network, and the size of text in tokens."""

import json
from typing import Any

import orjson


def loads(data: bytes | str) -> Any:
    """Parse JSON, or raise `ValueError`."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    # JavaScript clients and token streams cut emoji in half, and some servers write -Infinity.
    try:
        value = json.loads(data, parse_constant=lambda _: None)
        return orjson.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def estimate_tokens(text: str) -> int:
    return -(-len(text) // 4)


def text_of(content: object) -> str:
    """The text of a message's content, which is a string, a list of parts or null."""
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
