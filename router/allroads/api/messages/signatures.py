"""Gemini's and OpenRouter's signatures have no field in a message, so they ride in a redacted thinking block.

Clients send such a block back unread, so nothing is stored and any worker can take the next turn.
"""

import base64

from pydantic import Field

from allroads.api.fields import Fields
from allroads.errors import RequestError
from allroads.schema import Items, Json
from allroads.wire import dumps, loads

_OURS = "allroads.1."


class Signatures(Fields):
    extra_content: dict[str, Json] = Field(default_factory=dict)
    """By the id of the call."""
    reasoning_details: Items[Json] = Field(default_factory=list)


def packed(signatures: Signatures) -> str:
    return _OURS + base64.b64encode(dumps(signatures)).decode()


def unpacked(data: str, place: str) -> Signatures | None:
    """None for a block that a model wrote."""
    if not data.startswith(_OURS):
        return None
    try:
        return Signatures.model_validate(loads(base64.b64decode(data.removeprefix(_OURS))))
    except ValueError:
        problem = f"Invalid request: {place}.data: was changed. Send the block as it came."
        raise RequestError(400, problem, param=place) from None


def add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a `reasoning_details` entry's text in pieces, and its signature last."""
    last = details[-1] if details else {}
    is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(piece.get("type")))
    if key and is_same and not last.get("signature"):
        text = f"{last.get(key) or ''}{piece.get(key) or ''}"
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(dict(piece))
