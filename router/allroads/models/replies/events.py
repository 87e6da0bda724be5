"""A reply as typed events, for code that writes it out in another API's format.

`EventReader` is the one place that reads the deltas of chat chunks. A whole reply is cut into chunks first
(`streams.as_chunks`), so it gives the same events as a streamed one.
"""

from collections.abc import Iterator
from typing import NamedTuple

from allroads.models.replies.streams import ToolCallBuilder
from allroads.schema import Json
from allroads.wire import text_of


class ReplyStarted(NamedTuple):
    """Always the first event."""

    model: str


class TextDelta(NamedTuple):
    text: str
    logprobs: object
    """The chat choice's `logprobs`, as the server sent it."""


class RefusalDelta(NamedTuple):
    text: str


class ReasoningDelta(NamedTuple):
    text: str


class ThinkingBlockDelta(NamedTuple):
    """A piece of one of Claude's thinking blocks. A signature ends the block."""

    text: str
    signature: str


class RedactedThinking(NamedTuple):
    """One of Claude's encrypted thinking blocks."""

    data: str


class ReasoningDetailDelta(NamedTuple):
    """A piece of an entry in OpenRouter's `reasoning_details`."""

    piece: Json


class ToolCallStarted(NamedTuple):
    """The call's id and name are complete. Its arguments and its signature may still grow."""

    call: ToolCallBuilder


class ArgumentsDelta(NamedTuple):
    """A piece of a started call's arguments. A server may interleave the pieces of several calls."""

    call: ToolCallBuilder
    text: str


class ReplyFinished(NamedTuple):
    """Always the last event, unless the stream fails."""

    reason: str = "stop"
    stop_sequence: object = None
    """The stop sequence that ended the reply. Only some servers report it, such as vLLM and SGLang."""
    usage: Json | None = None
    report: Json | None = None
    """The `allroads` object."""


ReplyEvent = (
    ReplyStarted
    | TextDelta
    | RefusalDelta
    | ReasoningDelta
    | ThinkingBlockDelta
    | RedactedThinking
    | ReasoningDetailDelta
    | ToolCallStarted
    | ArgumentsDelta
    | ReplyFinished
)


class EventReader:
    """Turns the chunks of one reply's first choice into events. Call `read` for each, then `finish`."""

    def __init__(self, *, with_thinking_blocks: bool = False) -> None:
        """`with_thinking_blocks` gives Claude's signed blocks in place of the reasoning that they repeat."""
        self._with_thinking_blocks = with_thinking_blocks
        self._has_started = False
        self._held_reasoning = ""
        self._calls: dict[int, ToolCallBuilder] = {}
        self._unstarted: ToolCallBuilder | None = None
        """The latest call, until its arguments begin. Until then its name may come in pieces."""
        self._finished = ReplyFinished()

    def read(self, chunk: Json) -> Iterator[ReplyEvent]:
        if not self._has_started:
            self._has_started = True
            yield ReplyStarted(chunk["model"])
        if "allroads" in chunk:
            self._finished = self._finished._replace(report=chunk["allroads"])
        if chunk.get("usage"):
            self._finished = self._finished._replace(usage=chunk["usage"])
        if not chunk["choices"]:
            return
        choice = chunk["choices"][0]
        if choice["finish_reason"]:
            self._finished = self._finished._replace(reason=choice["finish_reason"])
        if stop_sequence := choice.get("stop_reason") or choice.get("matched_stop"):
            self._finished = self._finished._replace(stop_sequence=stop_sequence)
        delta = choice["delta"]
        text, refusal = text_of(delta.get("content")), text_of(delta.get("refusal"))
        yield from self._read_thinking(delta, has_text=bool(text or refusal))
        if text:
            yield TextDelta(text, choice.get("logprobs"))
        if refusal:
            yield RefusalDelta(refusal)
        for part in delta.get("tool_calls", ()):
            yield from self._read_tool_call(part)

    def finish(self) -> Iterator[ReplyEvent]:
        yield from self._read_thinking({}, has_text=False)
        yield from self._start_pending_call()
        yield self._finished

    def _read_thinking(self, delta: Json, *, has_text: bool) -> Iterator[ReplyEvent]:
        yield from map(ReasoningDetailDelta, _dicts_in(delta.get("reasoning_details")))
        reasoning = self._held_reasoning + text_of(delta.get("reasoning_content") or delta.get("reasoning"))
        self._held_reasoning = ""
        blocks = _dicts_in(delta.get("thinking_blocks")) if self._with_thinking_blocks else []
        is_bare_opening = "role" in delta and not (blocks or has_text or "tool_calls" in delta)
        if self._with_thinking_blocks and is_bare_opening:
            # Hold the reasoning for one chunk, since `as_chunks` puts the blocks that repeat it in the next.
            self._held_reasoning = reasoning
        elif reasoning and not any(block.get("thinking") for block in blocks):
            yield ReasoningDelta(reasoning)
        for block in blocks:
            if block.get("type") == "redacted_thinking":
                yield RedactedThinking(text_of(block.get("data")))
            else:
                yield ThinkingBlockDelta(text_of(block.get("thinking")), text_of(block.get("signature")))

    def _read_tool_call(self, part: Json) -> Iterator[ReplyEvent]:
        if (call := self._calls.get(part["index"])) is None:
            yield from self._start_pending_call()
            call = self._calls[part["index"]] = self._unstarted = ToolCallBuilder(part)
        if arguments := call.add(part):
            if call is self._unstarted:
                yield from self._start_pending_call()
            yield ArgumentsDelta(call, arguments)

    def _start_pending_call(self) -> Iterator[ReplyEvent]:
        if call := self._unstarted:
            self._unstarted = None
            yield ToolCallStarted(call)


def _dicts_in(listed: object) -> list[Json]:
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
