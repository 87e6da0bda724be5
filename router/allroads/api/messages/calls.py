"""A tool call, gathered from the deltas of a chat stream."""

import contextlib
import uuid

from pydantic_core import from_json

from allroads.backends.faults import broken
from allroads.schema import Json
from allroads.wire import loads


class ToolCall:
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
    raise broken(f"The model called '{name[:100]}' with arguments that are not a JSON object.")
