"""Tool calls, by name and argument."""

import re
from typing import Any, NamedTuple

from propcache.api import cached_property

from allroads.confidence.asked import Asked, function_of
from allroads.confidence.comparers.base import Comparer, FormError, Reading
from allroads.confidence.comparers.reply import Reply
from allroads.confidence.comparers.schemas import fits
from allroads.confidence.comparers.values import Values, parse, parts_of, spell
from allroads.confidence.samples import Kind, ToolCall
from allroads.confidence.steps import clip

_CALL_MARK = re.compile(r"<\|?/?(?:tool|function)[_▁ ]?call|\[TOOL_CALLS\]|<\|python_tag\|>", re.IGNORECASE)
# A name as the value of a key or an attribute, as a tag, or before its arguments.
_NAME_IN_A_CALL = re.compile(
    r"""(?:(?:name|tool|function|action)["']? ?[:=>] ?["']?|<)(?=([\w.-]{1,80}))"""
    r"""|(?<![\w.-])([\w.-]{1,80}+)(?=\(|\s?\{)""",
    re.IGNORECASE,
)


class Call(NamedTuple):
    name: str
    arguments: Any


class ToolComparer(Comparer[list[Call]]):
    kind = Kind.TOOL_CALL

    def __init__(self, asked: Asked, values: Values) -> None:
        self._asked = asked
        self._values = values

    def read(self, reply: Reply) -> Reading[list[Call]] | None:
        allowed, is_required = self._choice
        if not reply.calls:
            if is_required or (allowed and self._is_left_in(reply.text)):
                raise FormError
            return None
        calls = [*map(self._read, reply.calls)]
        if not self._is_in_order:
            calls.sort(key=lambda call: (call.name, spell(call.arguments)))
        is_too_many = len(calls) > 1 and self._asked.body.get("parallel_tool_calls") is False
        if is_too_many or (self._asked.offers_tools and any(call.name not in allowed for call in calls)):
            raise FormError
        answer = "; ".join(f"{call.name}({spell(call.arguments)})" for call in calls)
        parts = [part for name, given in calls for part in [(name, name), *parts_of(given, f"{name}.")]]
        calls = [Call(name, self._without_defaults(name, given)) for name, given in calls]
        return Reading(self.kind, answer, calls, parts, working=reply.text, remarks=reply.text)

    def difference(self, a: list[Call], b: list[Call]) -> str | None:
        names = [call.name for call in a]
        if names != [call.name for call in b]:
            return "tool"
        for name in dict.fromkeys(names):
            ours, theirs = ([call.arguments for call in calls if call.name == name] for calls in (a, b))
            if self._is_in_order or not self._values.pair_up(ours, theirs, name):
                found = (self._values.difference(*pair, name) for pair in zip(ours, theirs, strict=True))
                if field := next(filter(None, found), None):
                    return field
        return None

    def similarity(self, a: list[Call], b: list[Call]) -> float:
        return self._values.similarity(*([{call.name: call.arguments} for call in each] for each in (a, b)))

    def _read(self, call: ToolCall) -> Call:
        try:
            arguments = parse(call.arguments)
        except ValueError:
            raise FormError from None
        if not call.name or not isinstance(arguments, dict):
            raise FormError
        schema = self._asked.tools.get(call.name, {})
        # Models write null for an argument that they leave out.
        required = schema["required"] if isinstance(schema.get("required"), list) else ()
        given = {name: value for name, value in arguments.items() if value is not None or name in required}
        if not fits(given, schema):
            raise FormError
        return Call(call.name, given)

    def _without_defaults(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        properties = self._asked.tools.get(tool, {}).get("properties")
        described = properties.items() if isinstance(properties, dict) else ()
        defaults = {name: spell(each.get("default")) for name, each in described if isinstance(each, dict)}
        return {name: value for name, value in arguments.items() if spell(value) != defaults.get(name)}

    def _is_left_in(self, text: str) -> bool:
        """Whether a call is written out in the text, where the client will not run it."""
        named = (first or second for first, second in _NAME_IN_A_CALL.findall(clip(text)))
        return bool(_CALL_MARK.search(text)) or any(name in self._asked.tools for name in named)

    @cached_property
    def _is_in_order(self) -> bool:
        return bool(
            re.search(r"\b(?:then|afterwards|after that|in that order)\b", self._asked.question.lowered)
        )

    @cached_property
    def _choice(self) -> tuple[set[str], bool]:
        """The tools that may be called, and whether one must be."""
        choice = self._asked.body.get("tool_choice") or self._asked.body.get("function_call")
        if not isinstance(choice, dict):
            return set() if choice == "none" else set(self._asked.tools), choice == "required"
        if isinstance(limits := choice.get("allowed_tools"), dict):
            tools = limits["tools"] if isinstance(limits.get("tools"), list) else ()
            return {function_of(tool).get("name", "") for tool in tools}, limits.get("mode") == "required"
        name = function_of(choice).get("name") or choice.get("name")
        return ({name}, True) if isinstance(name, str) else (set(self._asked.tools), False)
