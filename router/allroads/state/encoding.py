"""Records as JSON that every store accepts."""

import dataclasses
import math

import orjson

from allroads.state.records import Audit, Decision

MAX_RECORD_BYTES = 4 << 20


def clean(text: str) -> str:
    """Text with U+FFFD for each lone surrogate, which JSON can carry and UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _storable(value: object) -> object:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {clean(str(key)): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    return math.inf if isinstance(value, int) and value.bit_length() > 63 else value


def encode(record: Decision | Audit) -> bytes:
    """A record that is too large loses its text, so that it cannot crowd out the others."""
    try:
        data = orjson.dumps(record)
    except orjson.JSONEncodeError:
        data = orjson.dumps(_storable(dataclasses.asdict(record)))
    if len(data) <= MAX_RECORD_BYTES:
        return data
    return orjson.dumps(orjson.loads(data) | {"text" if isinstance(record, Decision) else "recording": None})
