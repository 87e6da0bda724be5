"""Applying `stop` and a prefill to a reply, for models that could not be sent them."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple, Self

from allroads.models.compat.messages import prefill_of
from allroads.models.replies.parse import Choice, Chunk, Event
from allroads.schema import Json


class ReplyTrimmer(NamedTuple):
    """Cuts a reply at the first stop sequence, and removes a prefill that it repeats."""

    prefill: str
    """A prefill that the reply may repeat."""
    stops: list[str]

    @classmethod
    def between(cls, asked: Json, sent: Json) -> Self | None:
        """A trimmer that makes up for what was changed between the two bodies, or None if not needed."""
        if "messages" not in asked or (asked["messages"] is sent["messages"] and "stop" not in asked):
            return None
        last, last_sent = asked["messages"][-1], sent["messages"][-1]
        is_reworded = any(last.get(key) != last_sent.get(key) for key in ("role", "prefix"))
        prefill = prefill_of(asked) if is_reworded else ""
        stop = () if "stop" in sent else asked.get("stop", ())
        stops = [each for each in ([stop] if isinstance(stop, str) else stop) if each]
        return cls(prefill, stops) if prefill or stops else None

    async def events(self, events: AsyncGenerator[Event]) -> AsyncGenerator[Event]:
        """Yield a call's events, trimmed. A stream is still read to its end, to get its usage."""
        texts: defaultdict[int, _ChoiceTrimmer] = defaultdict(lambda: _ChoiceTrimmer(self))
        head: Json = {}
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Chunk):
                    for choice in event.raw["choices"]:
                        texts[choice["index"]].trim(choice, "delta")
                    head = event.raw
                    yield event
                else:
                    # Send any text that is still held back, as it is when a stream has no finish reason.
                    for index, text in texts.items():
                        if rest := text.release("", is_last=True):
                            part = {"index": index, "delta": {"content": rest}, "finish_reason": None}
                            yield Chunk(head | {"choices": [part]}, None, True, 0)
                    choices = [self._trim_whole_choice(choice) for choice in event.choices]
                    yield event._replace(
                        choices=choices, raw=event.raw | {"choices": [c.raw for c in choices]}
                    )

    def _trim_whole_choice(self, choice: Choice) -> Choice:
        raw = choice.raw | {"message": dict(choice.raw["message"])}
        _ChoiceTrimmer(self).trim(raw, "message")
        return Choice.of(raw)


class _ChoiceTrimmer:
    """Trims the text of one choice as its pieces arrive."""

    def __init__(self, trimmer: ReplyTrimmer) -> None:
        self._prefill, self._stops = trimmer
        self._held = ""
        self._stop_found = ""

    def trim(self, choice: Json, key: str) -> None:
        part = choice[key]
        text = self.release(part.get("content") or "", is_last=bool(choice["finish_reason"]))
        if text or part.get("content"):
            part["content"] = text
        if self._stop_found:
            part.pop("tool_calls", None)
            if choice["finish_reason"]:
                choice |= {"finish_reason": "stop", "stop_reason": self._stop_found}

    def release(self, piece: str, *, is_last: bool) -> str:
        """Take in a piece, and return the text that is now safe to send."""
        if self._stop_found:
            return ""
        text = self._held + piece
        if len(text) < len(self._prefill) and self._prefill.startswith(text) and not is_last:
            self._held = text
            return ""
        text, self._prefill = text.removeprefix(self._prefill), ""
        if found := [(place, stop) for stop in self._stops if (place := text.find(stop)) >= 0]:
            end, self._stop_found = min(found)
            return text[:end]
        # Whatever may turn out to start a stop sequence is held back.
        end = len(text) if is_last else max(0, len(text) + 1 - max(map(len, self._stops), default=1))
        self._held = text[end:]
        return text[:end]
