"""Output items while they are being written, and the events that tell of each."""

import uuid
from collections.abc import Iterator

from allroads.api.responses.tools import Toolbox
from allroads.schema import Json

REASONING, TEXT, REFUSAL = "reasoning_text", "output_text", "refusal"


class Prose:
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


class ToolCall:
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
