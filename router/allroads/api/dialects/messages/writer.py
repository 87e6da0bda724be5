"""Chat chunks in; a message and its events out. An unstreamed reply takes the same path.

A reply's content blocks while they are being written, and the events that tell of them.

A tool call, gathered from the deltas of a chat stream.
"""

import contextlib
import uuid
from collections import defaultdict
from collections.abc import Iterator

from pydantic_core import from_json

from allroads.api.dialects.messages.request import MessagesRequest
from allroads.api.dialects.messages.turns import Signatures, add_detail, packed
from allroads.models.errors import bad_reply_error
from allroads.models.replies.parse import Choice
from allroads.models.replies.streams import as_chunks
from allroads.schema import Json
from allroads.usage import Usage, read_usage
from allroads.wire import loads, text_of


class GatheredCall:
    def __init__(self) -> None:
        self.id = f"toolu_{uuid.uuid4().hex}"
        self.name = ""
        self.signature: Json | None = None
        self.unsent = ""
        """Arguments that the client has not had."""
        self.is_open = False

    def note(self, part: Json) -> None:
        function = part["function"] if isinstance(part.get("function"), dict) else {}
        if isinstance(part.get("extra_content"), dict):
            self.signature = part["extra_content"]
        self.unsent += str(function.get("arguments") or "")
        if not self.is_open:
            self.id = str(part.get("id") or self.id)
            self.name += str(function.get("name") or "")
            # The SDK parses what it has after every delta, and white space alone is not JSON.
            self.unsent = self.unsent.lstrip()


def input_of(name: str, arguments: str, *, was_cut: bool) -> Json:
    """Chat passes any text on as arguments. Here they must be an object, and none is made up."""
    text = arguments.encode() or b"{}"
    with contextlib.suppress(ValueError):
        if isinstance(parsed := from_json(text, allow_partial=True) if was_cut else loads(text), dict):
            return parsed
    raise bad_reply_error(f"The model called '{name[:100]}' with arguments that are not a JSON object.")


_DELTAS = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    "signature": "signature_delta",
    "partial_json": "input_json_delta",
}


class Content:
    """One block is open at a time, as clients expect."""

    def __init__(self) -> None:
        self.blocks: list[Json] = []
        self.open_kind: str | None = None
        self._pieces: dict[str, list[str]] = {}

    def written(self, field: str) -> str:
        """What the open block has been given so far."""
        return "".join(self._pieces.get(field, ()))

    def start(self, kind: str, **fields: object) -> Iterator[Json]:
        yield from self.stop()
        self.open_kind = kind
        self.blocks.append({"type": kind, **fields})
        yield self._event("start", content_block={"type": kind, **fields})

    def add(self, field: str, piece: str) -> Iterator[Json]:
        if piece:
            self._pieces.setdefault(field, []).append(piece)
            yield self._event("delta", delta={"type": _DELTAS[field], field: piece})

    def stop(self, **final: object) -> Iterator[Json]:
        if self.open_kind:
            block = self.blocks[-1]
            block |= {field: self.written(field) for field in self._pieces if field in block} | final
            self.open_kind, self._pieces = None, {}
            yield self._event("stop")

    def _event(self, moment: str, **fields: object) -> Json:
        return {"type": f"content_block_{moment}", "index": len(self.blocks) - 1, **fields}


_CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}


class MessagesWriter:
    def __init__(self, message_id: str, request: MessagesRequest) -> None:
        self._id, self._request = message_id, request
        self._head: Json = {}
        self._content = Content()
        self._calls: defaultdict[int, GatheredCall] = defaultdict(GatheredCall)
        self._details: list[Json] = []
        self._first_thought = ""
        self._after_calls: list[Json] = []
        self._finish_reason = "stop"
        self._has_refused = False
        self._stop_sequence: str | None = None
        self._totals: Json = {"usage": _usage({})}
        if request.manages_context:
            self._totals["context_management"] = {"applied_edits": []}

    def whole(self, reply: Json) -> Json:
        for chunk in as_chunks(reply):
            self.add(chunk)
        self.finish()
        return {**self._head, "content": self._content.blocks, **self._stop, **self._totals}

    def add(self, chunk: Json) -> list[Json]:
        events = []
        if not self._head:
            self._head = {"id": self._id, "type": "message", "role": "assistant", "model": chunk["model"]}
            # The counts are known only at the end, where clients take them from `message_delta`.
            empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage({})}
            events.append({"type": "message_start", "message": self._head | empty})
        if "allroads" in chunk:
            self._totals["allroads"] = chunk["allroads"]
        if chunk.get("usage"):
            self._totals["usage"] = _usage(chunk["usage"])
        for choice in chunk["choices"][:1]:
            self._note_ending(choice)
            events += self._written(choice["delta"])
        return events

    def finish(self) -> list[Json]:
        events, content = list(self._prose({})), self._content
        for call in sorted(self._calls.values(), key=lambda call: not call.is_open):
            events += self._called(call)
            arguments, was_cut = content.written("partial_json"), self._finish_reason in _CUT_SHORT
            events += content.stop(input=input_of(call.name, arguments, was_cut=was_cut))
        # Some servers put a line break between calls.
        if any(str(delta.get("content") or "").strip() or len(delta) > 1 for delta in self._after_calls):
            for delta in self._after_calls:
                events += self._prose(delta)
        for call in self._calls.values():
            events += self._signed(call)
        events += content.stop()
        ending = {"type": "message_delta", "delta": self._stop, **self._totals}
        return [*events, ending, {"type": "message_stop"}]

    @property
    def _stop(self) -> Json:
        if self._has_refused or self._finish_reason in _CUT_SHORT:
            reason = _CUT_SHORT.get(self._finish_reason, "refusal")
        elif self._calls:
            reason = "tool_use"
        else:
            reason = "stop_sequence" if self._stop_sequence else "end_turn"
        sequence = self._stop_sequence if reason == "stop_sequence" else None
        return {"stop_reason": reason, "stop_sequence": sequence}

    def _note_ending(self, choice: Json) -> None:
        self._finish_reason = choice["finish_reason"] or self._finish_reason
        # Chat does not say which sequence was met, but vLLM and SGLang do.
        if (met := choice.get("stop_reason") or choice.get("matched_stop")) in self._request.stop_sequences:
            self._stop_sequence = met

    def _written(self, delta: Json) -> Iterator[Json]:
        self._has_refused = self._has_refused or bool(delta.get("refusal"))
        for piece in _objects(delta.get("reasoning_details")):
            add_detail(self._details, piece)
        if self._content.open_kind != "tool_use":
            yield from self._prose(delta)
        elif late := {key: own for key, own in delta.items() if own and key != "tool_calls"}:
            self._after_calls.append({"content": "", **late})
        for part in delta.get("tool_calls", ()):
            self._calls[part["index"]].note(part)
        # Only the first call streams live, since a server may interleave the arguments of several.
        if (first := next(iter(self._calls.values()), None)) and first.unsent:
            yield from self._called(first)

    def _prose(self, delta: Json) -> Iterator[Json]:
        thought = text_of(delta.get("reasoning_content") or delta.get("reasoning"))
        blocks = _objects(delta.get("thinking_blocks")) if self._request.needs_signatures else []
        text = text_of(delta.get("content")) + text_of(delta.get("refusal"))
        held, self._first_thought = self._first_thought, ""
        if "role" in delta and not (blocks or text or "tool_calls" in delta):
            # A whole reply's signed blocks come in its second chunk, and repeat this text.
            self._first_thought = thought
        elif self._request.shows_thinking and not any(block.get("thinking") for block in blocks):
            yield from self._thought({"thinking": held + thought})
        for block in blocks:
            yield from self._thought(block)
        if text and self._content.open_kind != "text":
            yield from self._content.start("text", text="")
        yield from self._content.add("text", text)

    def _thought(self, block: Json) -> Iterator[Json]:
        content, text, signature = self._content, *map(text_of, map(block.get, ("thinking", "signature")))
        if block.get("type") == "redacted_thinking":
            yield from content.start("redacted_thinking", data=text_of(block.get("data")))
        elif text or signature:
            if content.open_kind != "thinking":
                yield from content.start("thinking", thinking="", signature="")
            # Some servers send the whole text again with its signature.
            if not (signature and text == content.written("thinking")):
                yield from content.add("thinking", text)
            if signature:
                yield from content.add("signature", signature)
                yield from content.stop()

    def _called(self, call: GatheredCall) -> Iterator[Json]:
        if not call.is_open:
            call.is_open = True
            yield from self._signed(call)
            yield from self._content.start("tool_use", id=call.id, name=call.name, input={})
        arguments, call.unsent = call.unsent, ""
        yield from self._content.add("partial_json", arguments)

    def _signed(self, call: GatheredCall) -> Iterator[Json]:
        """The signatures that have come since the last were sent."""
        is_signed = any(detail.get("signature") or detail.get("data") for detail in self._details)
        if is_signed or call.signature:
            signatures = Signatures(
                extra_content={call.id: call.signature} if call.signature else {},
                reasoning_details=self._details,
            )
            self._details, call.signature = [], None
            yield from self._content.start("redacted_thinking", data=packed(signatures))


def check_calls(choice: Choice) -> None:
    """Raises if a tool call cannot be put as a block."""
    for part in choice.raw["message"].get("tool_calls", ()):
        (call := GatheredCall()).note(part)
        input_of(call.name, call.unsent, was_cut=choice.finish_reason in _CUT_SHORT)


def _objects(listed: object) -> list[Json]:
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []


def _usage(reported: Json) -> Json:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    usage = read_usage(reported) or Usage()
    return {
        "input_tokens": usage.prompt - usage.cached - usage.cache_written,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_written,
        "output_tokens": usage.completion,
        **({"output_tokens_details": {"thinking_tokens": usage.reasoning}} if usage.reasoning else {}),
        **({"cost": reported["cost"]} if "cost" in reported else {}),
    }
