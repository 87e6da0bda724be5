"""What a request asks: all of its conversation, and the form that a reply must take."""

from collections.abc import Mapping
from typing import Any

from propcache.api import cached_property

from allroads.confidence.answers.question import Question
from allroads.confidence.text.steps import clip
from allroads.schema import Json
from allroads.wire import text_of

_FORMS = ("tools", "functions", "tool_choice", "function_call", "parallel_tool_calls", "response_format")
_STORED_MESSAGES = 12


class RequestView:
    def __init__(self, request: str | Mapping[str, Any]) -> None:
        """A question alone, or a chat body."""
        self.body: Mapping[str, Any] = (
            {"messages": [{"role": "user", "content": request}]} if isinstance(request, str) else request
        )

    @cached_property
    def text(self) -> str:
        """All that the model read."""
        return "\n".join(text_of(message.get("content")) for message in self.body["messages"])

    @cached_property
    def question(self) -> Question:
        return Question.of(self._said_by("user"), "\n".join(self._said_by("system", "developer")))

    @cached_property
    def last_words(self) -> str:
        """The text of the user's last message."""
        turns = reversed(self.body["messages"])
        return next((text_of(each.get("content")) for each in turns if each["role"] == "user"), "")

    @cached_property
    def prefill(self) -> str:
        """The start of the reply, where the client wrote it."""
        last = self.body["messages"][-1]
        return text_of(last.get("content")) if last["role"] == "assistant" else ""

    @cached_property
    def tools(self) -> dict[str, Json]:
        """The schema of each tool's arguments, by its name."""
        return {tool["name"]: _object(tool.get("parameters")) for tool in self._offered}

    @cached_property
    def tool_descriptions(self) -> dict[str, str]:
        return {tool["name"]: str(tool.get("description") or "") for tool in self._offered}

    @property
    def offers_tools(self) -> bool:
        return bool(self.body.get("tools") or self.body.get("functions"))

    @property
    def wants_json(self) -> bool:
        return _object(self.body.get("response_format")).get("type") in ("json_object", "json_schema")

    @property
    def schema(self) -> Json:
        return _object(_object(_object(self.body.get("response_format")).get("json_schema")).get("schema"))

    def to_json(self) -> Json:
        """Enough of the request to compare replies again: its text, cut to size, and its forms."""
        messages = self.body["messages"]
        kept = [*messages[:-_STORED_MESSAGES][:1], *messages[-_STORED_MESSAGES:]]
        texts = [{"role": each["role"], "content": clip(text_of(each.get("content")))} for each in kept]
        return {"messages": texts} | {key: self.body[key] for key in _FORMS if key in self.body}

    @property
    def _offered(self) -> list[Json]:
        offered = [*map(function_of, self.body.get("tools") or ()), *(self.body.get("functions") or ())]
        return [*filter(_is_named, offered)]

    def _said_by(self, *roles: str) -> list[str]:
        return [text_of(each.get("content")) for each in self.body["messages"] if each["role"] in roles]


def function_of(tool: object) -> Json:
    """The part of a tool, a call or a `tool_choice` that names it. Empty if it is malformed."""
    inner = _object(tool).get("function") or _object(tool).get("custom")
    return _object(inner) if _is_named(inner) else {}


def _is_named(tool: object) -> bool:
    return isinstance(_object(tool).get("name"), str)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
