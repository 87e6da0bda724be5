"""Compares tool calls by name and arguments, and rejects calls that the request does not allow.

Whether calling a tool changes anything is guessed from its name and description.
"""

import re
from functools import cache
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from propcache.api import cached_property

from allroads.confidence.compare.base import Comparer, FormError, ParsedReply, Reading
from allroads.confidence.compare.kinds.values import ValueComparer, canonical_json, fold_case, parse_json
from allroads.confidence.compare.schemas import fits_schema
from allroads.confidence.request_view import RequestView, function_of
from allroads.confidence.samples import Kind, ToolCall
from allroads.confidence.text.steps import clip

_CALL_MARK = re.compile(r"<\|?/?(?:tool|function)[_▁ ]?call|\[TOOL_CALLS\]|<\|python_tag\|>", re.IGNORECASE)
# This finds what may be a tool's name in text: after a key such as "name":, as a tag, or before arguments.
_NAME_IN_A_CALL = re.compile(
    r"""(?:(?:name|tool|function|action)["']? ?[:=>] ?["']?|<)(?=([\w.-]{1,80}))"""
    r"""|(?<![\w.-])([\w.-]{1,80}+)(?=\(|\s?\{)""",
    re.IGNORECASE,
)


class ParsedCall(NamedTuple):
    """A tool call whose arguments have been parsed from JSON."""

    name: str
    arguments: Any


class ToolComparer(Comparer[list[ParsedCall]]):
    """The comparer for replies that call tools."""

    kind = Kind.TOOL_CALL

    def __init__(self, request: RequestView, values: ValueComparer) -> None:
        self._request = request
        self._values = values
        self._only_reads = cache(lambda name: only_reads(name, request.tool_descriptions.get(name, "")))

    def read(self, reply: ParsedReply) -> Reading[list[ParsedCall]] | None:
        allowed, is_required = self._tool_choice
        if not reply.calls:
            if is_required or (allowed and self._is_call_in_text(reply.text)):
                raise FormError
            return None
        calls = self._in_canonical_order([*map(self._parse_call, reply.calls)])
        is_too_many = len(calls) > 1 and self._request.body.get("parallel_tool_calls") is False
        if is_too_many or (self._request.offers_tools and any(call.name not in allowed for call in calls)):
            raise FormError
        answer = "; ".join(f"{call.name}({canonical_json(call.arguments)})" for call in calls)
        parts = [p for name, given in calls for p in [(name, name), *self._values.parts(given, f"{name}.")]]
        calls = self._in_canonical_order([*map(self._normalised, calls)])
        return Reading(self.kind, answer, calls, parts, working=reply.text, remarks=reply.text)

    def difference(self, a: list[ParsedCall], b: list[ParsedCall]) -> str | None:
        if [call.name for call in a] != [call.name for call in b]:
            return "tool"
        for ours, theirs in zip(a, b, strict=True):
            if (field := self._values.difference(ours.arguments, theirs.arguments, ours.name)) is not None:
                return field
        return None

    def similarity(self, a: list[ParsedCall], b: list[ParsedCall]) -> float:
        return self._values.similarity(*([{call.name: call.arguments} for call in each] for each in (a, b)))

    def _parse_call(self, call: ToolCall) -> ParsedCall:
        try:
            arguments = parse_json(call.arguments)
        except ValueError:
            raise FormError from None
        if not call.name or not isinstance(arguments, dict):
            raise FormError
        schema = self._request.tools.get(call.name, {})
        # Models write null for an optional argument that they leave out, so do not validate those nulls.
        required = schema["required"] if isinstance(schema.get("required"), list) else ()
        given = {name: value for name, value in arguments.items() if value is not None or name in required}
        if not fits_schema(given, schema):
            raise FormError
        return ParsedCall(call.name, arguments)

    def _in_canonical_order(self, calls: list[ParsedCall]) -> list[ParsedCall]:
        """Sort each run of calls that only read, since their order changes nothing.

        Others keep their place.
        """
        if len(calls) < 2 or self._request.question.demands.steps:
            return calls
        ordered: list[ParsedCall] = []
        for may_move, neighbours in groupby(calls, self._is_self_contained):
            run = list(neighbours)
            ordered += sorted(run, key=lambda call: canonical_json(call).casefold()) if may_move else run
        return ordered

    def _is_self_contained(self, call: ParsedCall) -> bool:
        """Return whether a call only reads, and does not depend on the call before it.

        A call with no arguments reads the state that earlier calls left, such as the open page.
        """
        return bool(call.arguments) and self._only_reads(call.name)

    def _normalised(self, call: ParsedCall) -> ParsedCall:
        """Drop a call's default arguments. If it only reads, also ignore the case of places and labels."""
        name, arguments = self._without_defaults(call)
        if self._only_reads(name) and not self._request.question.demands.wording:
            arguments = {field: fold_case(field, value) for field, value in arguments.items()}
        return ParsedCall(name, arguments)

    def _without_defaults(self, call: ParsedCall) -> ParsedCall:
        """Drop the arguments that the schema shows to mean the same as leaving them out."""
        properties = self._request.tools.get(call.name, {}).get("properties")
        if not isinstance(properties, dict) or updates_a_record(call.name):
            return call

        schemas = {name: each for name, each in properties.items() if isinstance(each, dict)}
        # A null is kept whatever the default. A tool can distinguish it from a missing argument, and may take
        # it to mean "clear this field".
        defaults = {
            name: canonical_json(each["default"])
            for name, each in schemas.items()
            if each.get("default") is not None
        }
        return ParsedCall(
            call.name,
            {name: v for name, v in call.arguments.items() if canonical_json(v) != defaults.get(name)},
        )

    def _is_call_in_text(self, text: str) -> bool:
        """Return whether a call is written out in the text, where the client will not run it."""
        named = (first or second for first, second in _NAME_IN_A_CALL.findall(clip(text)))
        return bool(_CALL_MARK.search(text)) or any(name in self._request.tools for name in named)

    @cached_property
    def _tool_choice(self) -> tuple[set[str], bool]:
        """The tools that may be called, and whether one must be."""
        choice = self._request.body.get("tool_choice") or self._request.body.get("function_call")
        if not isinstance(choice, dict):
            return set() if choice == "none" else set(self._request.tools), choice == "required"
        if isinstance(limits := choice.get("allowed_tools"), dict):
            tools = limits["tools"] if isinstance(limits.get("tools"), list) else ()
            return {function_of(tool).get("name", "") for tool in tools}, limits.get("mode") == "required"
        name = function_of(choice).get("name") or choice.get("name")
        return ({name}, True) if isinstance(name, str) else (set(self._request.tools), False)


_READS = frozenset(
    """get list search find lookup read retrieve fetch calculate estimate predict forecast count describe
    compare""".split()  # noqa: SIM905
)
"""The verbs that may open the name of a tool that only reads."""
_DESCRIBES_READING = _READS | {"look", "compute", "determine", "return", "provide"}
_CHANGES = frozenset(
    """create add insert write save store update patch edit modify set replace delete remove drop clear erase
    purge move copy rename send post publish book buy sell pay transfer cancel backup restore run execute
    start stop restart deploy install lock unlock mark claim reserve pop increment upload commit push merge
    checkout allow deny""".split()  # noqa: SIM905
)
_UPDATES = frozenset(("update", "patch", "edit", "modify", "set", "save", "upsert", "change", "configure"))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DESCRIPTION_CHARS = 200


def only_reads(name: str, description: str) -> bool:
    """Return whether there is evidence that a tool changes nothing. Without evidence, it is assumed to."""
    named = _name_words(re.split(r"\.|__", name)[-1])
    described = _name_words(description[:_DESCRIPTION_CHARS].partition(". ")[0])
    further_verbs = [word for before, word in pairwise(described) if before in ("and", "or", "then")]
    if {"and", "or", "next", "replace", "delete", "remove", "lock"} & {*named} or _CHANGES & {
        *described[:1],
        *further_verbs,
    }:
        return False
    is_described_so = _DESCRIBES_READING & {*described[:1]} and _CHANGES.isdisjoint(named)
    return bool(_READS & {*named[:1]} or is_described_so)


def names_an_action(name: str) -> bool:
    """Return whether a name has a verb that changes something, as `delete_file` does."""
    return not _CHANGES.isdisjoint(_name_words(name))


def updates_a_record(name: str) -> bool:
    """Return whether a tool changes part of a record, so that an omitted argument keeps its old value."""
    return not _UPDATES.isdisjoint(_name_words(name))


def _name_words(text: str) -> list[str]:
    """Split a name or a sentence into lower-case words, with "gets" as "get"."""
    words = (word.lower() for word in _WORD.findall(text))
    return [re.sub(r"(?<=ch)es$|(?<!s)s$", "", word) for word in words]
