"""Prompts and replies in the conventions' shape, for those who ask for text in their traces."""

from collections.abc import Iterator

from allroads.models.replies.parse import Completion
from allroads.schema import Json
from allroads.wire import dumps, text_of


def of_request(body: Json) -> Json:
    tools = [{"type": tool.get("type"), **_function(tool)} for tool in body.get("tools", ())]
    return {
        "gen_ai.input.messages": _encoded([_message(message) for message in body.get("messages", ())]),
        "gen_ai.tool.definitions": _encoded(tools),
    }


def of_reply(reply: Completion) -> Json:
    messages = [
        _message({"role": "assistant"} | choice.raw["message"]) | {"finish_reason": choice.finish_reason}
        for choice in reply.choices
    ]
    return {"gen_ai.output.messages": _encoded(messages)}


def _encoded(items: list[Json]) -> str | None:
    return dumps(items).decode() if items else None


def _function(owner: Json) -> Json:
    return given if isinstance(given := owner.get("function"), dict) else {}


def _message(message: Json) -> Json:
    return {"role": message["role"], "parts": list(_parts(message))}


def _parts(message: Json) -> Iterator[Json]:
    content = message.get("content") or []
    if message["role"] == "tool":
        yield {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text_of(content)}
        return
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        # Media are named and left out: one image can outweigh what a collector takes.
        yield {"type": part.get("type")} | ({"content": part["text"]} if "text" in part else {})
    for call in message.get("tool_calls") or ():
        yield {**_function(call), "type": "tool_call", "id": call.get("id")}
