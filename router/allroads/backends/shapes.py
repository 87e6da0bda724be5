"""Completions and chunks: checked, completed to OpenAI's specification, and turned into each other."""

import time
import uuid
from collections.abc import Iterator

from allroads.backends.faults import broken, fault_from
from allroads.schema import Json
from allroads.wire import text_of

_FINISH_REASONS = {"stop", "length", "tool_calls", "content_filter", "function_call"}
_OTHER_NAMES = {"max_tokens": "length", "model_length": "length", "tool_use": "tool_calls"}
_FAILED = {"error", "abort"}
_MOST_TOKENS = 2**32
_SERVED = ("content", "tool_calls", "function_call", "refusal", "audio")


def new_completion(model: str, choices: list[Json], usage: Json | None = None) -> Json:
    return {**new_head(model), "object": "chat.completion", "choices": choices, "usage": usage}


def new_head(model: str) -> Json:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}


def new_usage(prompt_tokens: int, completion_tokens: int) -> Json:
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}


def checked_completion(reply: object, model: str) -> Json:
    """Raise if a reply under HTTP 200 is really a failure; else fill in, in place, what servers leave out."""
    reply = _checked(reply, model, "chat.completion")
    if not reply["choices"]:
        raise broken("the reply has no choices")
    for choice in reply["choices"]:
        message = choice.get("message")
        if not isinstance(message, dict) or not _are_objects(message.get("tool_calls") or []):
            raise broken("the reply has no well-formed message")
        message["role"] = message.get("role") or "assistant"
        if not isinstance(content := message.setdefault("content", None), str | None):
            message["content"] = text_of(content)
        message.setdefault("refusal", None)
        for key in ("tool_calls", "function_call", "annotations"):
            if key in message and not message[key]:
                del message[key]
        choice.setdefault("logprobs", None)
        choice["finish_reason"] = choice["finish_reason"] or (
            "tool_calls" if "tool_calls" in message else "stop"
        )
    return reply


def checked_chunk(chunk: object, model: str) -> Json:
    if isinstance(chunk, dict):
        chunk["choices"] = chunk.get("choices") or []
        if isinstance(groq := chunk.pop("x_groq", None), dict):
            chunk.update({key: groq[key] for key in ("usage", "error") if groq.get(key)})
    chunk = _checked(chunk, model, "chat.completion.chunk")
    for choice in chunk["choices"]:
        delta = choice["delta"] = choice.get("delta") or {}
        if not isinstance(delta, dict) or not _are_objects(delta.get("tool_calls") or []):
            raise broken("the stream has a malformed delta")
        for key in ("role", "tool_calls", "function_call"):
            if key in delta and not delta[key]:
                del delta[key]
        for index, call in enumerate(delta.get("tool_calls", ())):
            if not isinstance(call.get("index"), int):
                call["index"] = index
    return chunk


def has_output(choice: Json) -> bool:
    """Whether a chunk's choice holds more than a role."""
    return any(value for key, value in choice["delta"].items() if key != "role")


def is_blank(choice: Json) -> bool:
    """Whether a client that was served this choice would get nothing, or only thinking."""
    parts = (choice["message"].get(key) for key in _SERVED)
    return choice["finish_reason"] != "content_filter" and not any(p and str(p).strip() for p in parts)


def _are_objects(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _checked(reply: object, model: str, kind: str) -> Json:
    if not isinstance(reply, dict):
        raise broken("the reply is not a JSON object")
    if reply.get("error") or reply.get("object") == "error":
        raise fault_from(200, reply, {})
    if not _are_objects(reply.get("choices")):
        raise broken("the reply has no choices")
    for index, choice in enumerate(reply["choices"]):
        reason = choice["finish_reason"] = str(choice.get("finish_reason") or "") or None
        if choice.get("error") or reason in _FAILED:
            raise fault_from(200, choice.get("error") or "the model stopped with an error", {})
        if reason and reason not in _FINISH_REASONS:
            choice["finish_reason"] = _OTHER_NAMES.get(reason, "stop")
        if not isinstance(choice.get("index"), int):
            choice["index"] = index
    if not (reply.get("id") and reply.get("created") and reply.get("model")):
        reply.update({key: value for key, value in new_head(model).items() if not reply.get(key)})
    reply["object"] = kind
    usage = reply.pop("usage", None)
    if isinstance(usage, dict):
        counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if all(isinstance(count, int) and 0 <= count < _MOST_TOKENS for count in counts):
            reply["usage"] = {**new_usage(*counts), **{k: v for k, v in usage.items() if v is not None}}  # type: ignore[arg-type]
    if reply.get("system_fingerprint", "") is None:
        del reply["system_fingerprint"]
    return reply


def as_chunks(completion: Json) -> Iterator[Json]:
    """A finished reply as a stream: each choice's message, then its finish, and last the usage."""
    head = {key: value for key, value in completion.items() if key not in {"choices", "usage"}}
    head["object"] = "chat.completion.chunk"
    for choice in completion["choices"]:
        message = {key: value for key, value in choice["message"].items() if value}
        opening = {"role": message.pop("role"), "content": "" if "content" in message else None}
        thinking = {key: message.pop(key) for key in ("reasoning", "reasoning_content") if key in message}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
        part = {"index": choice["index"], "logprobs": None, "finish_reason": None}
        yield {**head, "choices": [{**part, "delta": opening | thinking}]}
        if message:
            yield {**head, "choices": [{**part, "delta": message, "logprobs": choice["logprobs"]}]}
        yield {**head, "choices": [{**part, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if completion.get("usage"):
        yield {**head, "choices": [], "usage": completion["usage"]}


class Assembler:
    """Rebuilds the first choice of a stream, for its cost and for the log."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.usage: Json | None = None
        self._texts: dict[str, list[str]] = {"content": [], "reasoning": [], "reasoning_content": []}
        self._calls: dict[int, Json] = {}
        self._finish_reason: str | None = None

    def add(self, chunk: Json) -> None:
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk["choices"]:
            if choice["index"] != 0:
                continue
            self._finish_reason = choice["finish_reason"] or self._finish_reason
            for key, value in choice["delta"].items():
                if key in self._texts and isinstance(value, str):
                    self._texts[key].append(value)
            for part in choice["delta"].get("tool_calls", ()):
                call = self._calls.setdefault(
                    part["index"], {**part, "function": {"name": "", "arguments": ""}}
                )
                if isinstance(function := part.get("function"), dict):
                    for key in ("name", "arguments"):
                        call["function"][key] += str(function.get(key) or "")

    def completion(self, model: str) -> Json:
        message: Json = {key: "".join(parts) for key, parts in self._texts.items()}
        if self._calls:
            message["tool_calls"] = list(self._calls.values())
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason or "length"}
        return new_completion(model, [choice], self.usage)
