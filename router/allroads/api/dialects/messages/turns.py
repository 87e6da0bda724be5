"""A conversation's turns as chat messages.

Gemini's and OpenRouter's signatures have no field in a message, so they ride in a redacted thinking block.

Clients send such a block back unread, so nothing is stored and any worker can take the next turn.
"""

import base64
import itertools
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from allroads.api.dialects.fields import Fields, kind_of, unsupported
from allroads.api.dialects.messages.content import (
    Blocks,
    CacheMarkable,
    as_content,
    marked,
    parts_of,
    translated,
)
from allroads.errors import RequestError
from allroads.schema import Items, Json, validate_request
from allroads.wire import dumps, loads, text_of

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


_Placed = list[tuple[str, Json]]
"""Blocks, each after its place in the request."""


class Turn(Fields):
    role: Literal["user", "assistant", "system"]
    content: Blocks
    clear_at: Literal["never", "next_user_message"] = "never"
    output_config: Json | None = None


class _Thinking(Fields):
    thinking: str
    signature: str = ""


class _Redacted(Fields):
    data: str


class _Call(CacheMarkable):
    id: str
    name: str
    input: Json


class _Result(CacheMarkable):
    tool_use_id: str
    content: Blocks = Field(default_factory=list)
    is_error: bool = False


def messages_from(system: list[Json], turns: list[Turn], cache_control: Json | None) -> list[Json]:
    """`cache_control` is the request's own, which stands for a mark on its last block."""
    instructions = parts_of(system, "system")
    messages: list[Json] = [{"role": "system", "content": as_content(instructions)}] if instructions else []
    runs = list(_runs(turns))
    if cache_control and runs and (last := runs[-1][1]):
        place, block = last[-1]
        last[-1] = place, block | {"cache_control": block.get("cache_control") or cache_control}
    for role, blocks in runs:
        messages += [_assistant(blocks)] if role == "assistant" else _told(role, blocks)
    return messages


def _runs(turns: list[Turn]) -> Iterator[tuple[str, _Placed]]:
    """Turns of one role in a row are one turn."""
    last_user = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    for index, turn in enumerate(turns):
        if turn.output_config:
            problem = "`output_config` is not supported on a message. Set it on the request."
            raise unsupported(f"messages.{index}.output_config", problem)
    shown = [(i, turn) for i, turn in enumerate(turns) if turn.clear_at == "never" or i >= last_user]
    for role, run in itertools.groupby(shown, lambda placed: placed[1].role):
        yield role, [(f"messages.{i}.content.{j}", b) for i, turn in run for j, b in enumerate(turn.content)]


def _told(role: str, blocks: _Placed) -> list[Json]:
    """A chat tool result holds only text, so its images follow the last result, as the user's."""
    results: list[Json] = []
    parts: list[Json] = []
    for place, block in blocks:
        if role != "user" or kind_of(block) != "tool_result":
            parts += translated(block, place)
            continue
        result = validate_request(_Result, block, place)
        own = parts_of(result.content, f"{place}.content")
        media = [part for part in own if part["type"] != "text"]
        text = text_of(own) or ("The result is in the next message." if media else "The tool gave no output.")
        inner = (part["cache_control"] for part in own if part["type"] == "text" and "cache_control" in part)
        mark = {"cache_control": found} if (found := result.cache_control or next(inner, None)) else {}
        said = {"tool_call_id": result.tool_use_id, "content": f"Error: {text}" if result.is_error else text}
        # On the message, since Anthropic refuses a mark inside a result's content.
        results.append({"role": "tool", **said, **({} if media else mark)})
        parts += marked(media, mark)
    return results if results and not parts else [*results, {"role": role, "content": as_content(parts)}]


def _assistant(blocks: _Placed) -> Json:
    parts: list[Json] = []
    calls: list[Json] = []
    signed: list[Json] = []
    unsigned: list[str] = []
    details: list[Json] = []
    of_calls: dict[str, Json] = {}
    for place, block in blocks:
        kind = kind_of(block)
        if kind == "tool_use":
            call = validate_request(_Call, block, place)
            function = {"name": call.name, "arguments": dumps(call.input).decode()}
            calls.append({"id": call.id, "type": "function", "function": function, **call.mark})
        elif kind == "thinking":
            thought = validate_request(_Thinking, block, place)
            if thought.signature:
                signed.append({"type": kind, **thought.model_dump()})
            else:
                unsigned.append(thought.thinking)
        elif kind == "redacted_thinking":
            data = validate_request(_Redacted, block, place).data
            if ours := unpacked(data, place):
                details += ours.reasoning_details
                of_calls |= ours.extra_content
            else:
                signed.append({"type": kind, "data": data})
        else:
            parts += translated(block, place)
    for made in calls:
        if made["id"] in of_calls:
            made["extra_content"] = of_calls[made["id"]]
    others = {
        "tool_calls": calls,
        "thinking_blocks": signed,
        "reasoning_content": "".join(unsigned),
        "reasoning_details": details,
    }
    content = None if calls and not parts else as_content(parts)
    return {"role": "assistant", "content": content, **{key: own for key, own in others.items() if own}}
