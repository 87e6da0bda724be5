"""Embeddings in the encoding that the client asked for, whichever the server gave."""

import base64
import struct

from allroads.models.errors import bad_reply_error
from allroads.schema import Json


def in_encoding(reply: Json, encoding: str | None) -> Json:
    """Convert each vector to `base64` or `float`. A reply in any other encoding is left as it is."""
    if encoding not in (None, "float", "base64"):
        return reply
    convert = _as_base64 if encoding == "base64" else _as_floats
    try:
        return reply | {"data": [item | {"embedding": convert(item["embedding"])} for item in reply["data"]]}
    except (KeyError, TypeError, ValueError, OverflowError, struct.error):
        raise bad_reply_error("the reply has no well-formed embeddings") from None


def _as_floats(vector: list[float] | str) -> list[float]:
    if not isinstance(vector, str):
        return vector
    packed = base64.b64decode(vector, validate=True)
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))


def _as_base64(vector: list[float] | str) -> str:
    """Encode as OpenAI does: little-endian 32-bit floats."""
    if isinstance(vector, str):
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
