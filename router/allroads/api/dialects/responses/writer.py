"""Chat chunks in; a response and its events out. An unstreamed reply takes the same path.

Output items while they are being written, and the events that tell of each.
"""

import itertools
import time
import uuid
from collections.abc import Iterator

from allroads.api.dialects.responses.request import ResponsesRequest
from allroads.api.dialects.responses.tools import Toolbox
from allroads.errors import RequestError
from allroads.models.replies.streams import as_chunks
from allroads.schema import Json
from allroads.wire import text_of

REASONING, TEXT, REFUSAL = "reasoning_text", "output_text", "refusal"


class TextItem:
    """A message or reasoning item. `kind` is the type of its one part."""

    def __init__(self, kind: str, index: int) -> None:
        self.kind = kind
        self._id = f"{'rs' if kind == REASONING else 'msg'}_{uuid.uuid4().hex}"
        self._index = index
        self._key = "refusal" if kind == REFUSAL else "text"
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []
        self.status = "in_progress"

    @property
    def item(self) -> Json:
        own = (
            {"type": "reasoning", "summary": []}
            if self.kind == REASONING
            else {"type": "message", "role": "assistant"}
        )
        return {"id": self._id, **own, "status": self.status, "content": [self._part]}

    def open(self) -> Iterator[Json]:
        yield _item_event("added", self._index, self.item | {"content": []})
        yield self._event("content_part.added", part=self._part)

    def add(self, piece: str, logprobs: list[Json]) -> Iterator[Json]:
        self._pieces.append(piece)
        self._logprobs += logprobs
        yield self._event(f"{self.kind}.delta", delta=piece, **self._with(logprobs))

    def close(self, status: str) -> Iterator[Json]:
        self.status, part = status, self._part
        yield self._event(f"{self.kind}.done", **{self._key: part[self._key]}, **self._with(self._logprobs))
        yield self._event("content_part.done", part=part)
        yield _item_event("done", self._index, self.item)

    @property
    def _part(self) -> Json:
        part = {"type": self.kind, self._key: "".join(self._pieces), **self._with(self._logprobs)}
        return part | {"annotations": []} if self.kind == TEXT else part

    def _with(self, logprobs: list[Json]) -> Json:
        return {"logprobs": list(logprobs)} if self.kind == TEXT else {}

    def _event(self, name: str, /, **fields: object) -> Json:
        place = {"item_id": self._id, "output_index": self._index, "content_index": 0}
        return {"type": f"response.{name}", **place, **fields}


class CallItem:
    """Opens once its arguments begin, since a name can come in pieces too."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._unique = uuid.uuid4().hex
        self._call_id = self._name = ""
        self._arguments: list[str] = []
        self._signature: Json = {}
        self.index: int | None = None
        self.status = "in_progress"

    @property
    def item(self) -> Json:
        arguments = "".join(self._arguments)
        ids = {"id": f"fc_{self._unique}", "call_id": self._call_id or f"call_{self._unique}"}
        return {
            **ids,
            **self._toolbox.find(self._name).item(arguments),
            "status": self.status,
            **self._signature,
        }

    def note(self, part: Json) -> str:
        """Take what a delta says of the call, and give its piece of the arguments."""
        function = part["function"] if isinstance(part.get("function"), dict) else {}
        if self.index is None:
            self._call_id = self._call_id or str(part.get("id") or "")
            self._name += str(function.get("name") or "")
        if part.get("extra_content"):
            self._signature = {"extra_content": part["extra_content"]}
        return str(function.get("arguments") or "")

    def open(self, index: int) -> Iterator[Json]:
        self.index = index
        yield _item_event("added", index, self.item)

    def add(self, piece: str) -> Iterator[Json]:
        self._arguments.append(piece)
        if self._toolbox.find(self._name).kind == "function":
            yield self._event("function_call_arguments.delta", delta=piece)

    def close(self, status: str) -> Iterator[Json]:
        if not self._arguments and status == "completed":
            # Clients parse the arguments, and some servers send none for a function that takes none.
            yield from self.add("{}")
        self.status = status
        item = self.item
        if item["type"] == "function_call":
            yield self._event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        elif item["type"] == "custom_tool_call":
            yield self._event("custom_tool_call_input.delta", delta=item["input"])
            yield self._event("custom_tool_call_input.done", input=item["input"])
        yield _item_event("done", self.index, item)

    def _event(self, name: str, /, **fields: object) -> Json:
        return {
            "type": f"response.{name}",
            "item_id": f"fc_{self._unique}",
            "output_index": self.index,
            **fields,
        }


def _item_event(moment: str, index: int | None, item: Json) -> Json:
    return {"type": f"response.output_item.{moment}", "output_index": index, "item": item}


_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponsesWriter:
    def __init__(self, response_id: str, request: ResponsesRequest) -> None:
        self._toolbox = request.toolbox
        self._response: Json = {
            "id": response_id,
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "error": None,
            "incomplete_details": None,
            **request.echo,
        }
        self._outputs: list[TextItem | CallItem] = []
        self._prose: TextItem | None = None
        self._calls: dict[int, CallItem] = {}
        self._finish_reason = "stop"
        self._has_begun = False
        self._numbers = itertools.count()

    def whole(self, reply: Json) -> Json:
        for chunk in as_chunks(reply):
            self.add(chunk)
        response: Json = self.finish()[-1]["response"]
        return response

    def add(self, chunk: Json) -> list[Json]:
        self._response["model"] = chunk["model"]
        events = self._opening()
        if "allroads" in chunk:
            self._response["allroads"] = chunk["allroads"]
        if chunk.get("usage"):
            self._response["usage"] = _usage(chunk["usage"])
        for choice in chunk["choices"][:1]:
            self._finish_reason = choice["finish_reason"] or self._finish_reason
            events += self._written(choice["delta"], _logprobs(choice.get("logprobs")))
        return self._numbered(events)

    def finish(self) -> list[Json]:
        cut = _INCOMPLETE.get(self._finish_reason)
        status, events = "incomplete" if cut else "completed", self._opening()
        if not (cut or self._outputs or self._calls):
            events += self._say(TEXT, "", [])
        for call in self._calls.values():
            events += self._opened(call)
        for output in self._outputs:
            if output.status == "in_progress":
                events += output.close(status)
        self._response |= (
            {"incomplete_details": {"reason": cut}} if cut else {"completed_at": int(time.time())}
        )
        return self._numbered([*events, self._event(status, status)])

    def fail(self, error: RequestError) -> list[Json]:
        """OpenAI's SDKs raise on an event that has an `error` key. Codex reads `response.failed`."""
        events = self._opening()
        code = "invalid_prompt" if error.status < 500 else "server_error"
        code = "rate_limit_exceeded" if error.status == 429 else code
        self._response["error"] = {
            # Codex compacts its history on the one, and stops retrying on the other.
            "code": error.code if error.code in ("context_length_exceeded", "insufficient_quota") else code,
            "message": error.message,
        }
        for output in self._outputs:
            if output.status == "in_progress":
                output.status = "incomplete"
        told = {"type": "error", "code": error.code, "message": error.message, "param": error.param}
        return self._numbered([*events, told | error.body, self._event("failed", "failed")])

    def _opening(self) -> list[Json]:
        if self._has_begun:
            return []
        self._has_begun = True
        return [self._event(name, "in_progress") for name in ("created", "in_progress")]

    def _written(self, delta: Json, logprobs: list[Json]) -> Iterator[Json]:
        thinking = delta.get("reasoning_content") or delta.get("reasoning")
        for kind, piece in (
            (REASONING, thinking),
            (TEXT, delta.get("content")),
            (REFUSAL, delta.get("refusal")),
        ):
            if text := text_of(piece):
                yield from self._say(kind, text, logprobs)
        # Calls stay open to the end, since a server may interleave their arguments.
        for part in delta.get("tool_calls", ()):
            if (call := self._calls.get(part["index"])) is None:
                for earlier in self._calls.values():
                    yield from self._opened(earlier)
                call = self._calls[part["index"]] = CallItem(self._toolbox)
            if arguments := call.note(part):
                yield from self._opened(call)
                yield from call.add(arguments)

    def _say(self, kind: str, text: str, logprobs: list[Json]) -> Iterator[Json]:
        if self._prose is None or self._prose.kind != kind:
            yield from self._end_prose()
            self._prose = TextItem(kind, len(self._outputs))
            self._outputs.append(self._prose)
            yield from self._prose.open()
        yield from self._prose.add(text, logprobs)

    def _opened(self, call: CallItem) -> Iterator[Json]:
        if call.index is None:
            yield from self._end_prose()
            yield from call.open(len(self._outputs))
            self._outputs.append(call)

    def _end_prose(self) -> Iterator[Json]:
        if self._prose:
            yield from self._prose.close("completed")
        self._prose = None

    def _event(self, name: str, status: str) -> Json:
        response = {**self._response, "status": status, "output": [output.item for output in self._outputs]}
        return {"type": f"response.{name}", "response": response}

    def _numbered(self, events: list[Json]) -> list[Json]:
        return [event | {"sequence_number": next(self._numbers)} for event in events]


def _usage(usage: Json) -> Json:
    def detail(group: str, name: str) -> int:
        count = details.get(name) if isinstance(details := usage.get(group), dict) else None
        return count if isinstance(count, int) else 0

    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": {
            name: detail("prompt_tokens_details", name) for name in ("cached_tokens", "cache_write_tokens")
        },
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": {
            "reasoning_tokens": detail("completion_tokens_details", "reasoning_tokens")
        },
        **{name: usage[name] for name in ("total_tokens", "cost") if name in usage},
    }


def _logprobs(logprobs: object) -> list[Json]:
    """Chat lets `bytes` be null, and Responses does not."""

    def tokens(entries: object) -> list[Json]:
        listed = entries if isinstance(entries, list) else []
        return [entry | {"bytes": entry.get("bytes") or []} for entry in listed if isinstance(entry, dict)]

    chosen = tokens(logprobs.get("content")) if isinstance(logprobs, dict) else []
    return [token | {"top_logprobs": tokens(token.get("top_logprobs"))} for token in chosen]
