"""Compares JSON replies field by field, whether `response_format` or only the prompt asked for JSON."""

import re
from collections.abc import Sequence
from typing import Any

from allroads.confidence.compare.base import BrokenReplyError, Comparer, FormError, ParsedReply, Reading
from allroads.confidence.compare.kinds.values import (
    ValueComparer,
    canonical_json,
    field_text,
    is_answer_field,
    is_thinking_field,
    parse_json,
)
from allroads.confidence.compare.schemas import fits_schema
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind

_OPENS = re.compile(
    r"""(?:\A|(?<=[:\n]))[ \t]{0,8}(?=(?:\[\s{0,40})?\{\s{0,40}"[^"\n]{0,80}" ?:|\[\s{0,40}")"""
)
_KEY = re.compile(r"""(?:[{,]|^)\s{0,20}"([\w ]{1,40})" ?:""", re.MULTILINE)
_KEY_ENDS = re.compile('" ?:')
_LABEL = re.compile(r"^\W{0,2}\w[\w ]{0,30}\W{0,2}: *\S|^<\w+>|^\[\[|^#+ ", re.MULTILINE)
_MOST_KEYS = 200
_LONGEST_PREAMBLE = 300


class JsonComparer(Comparer[Any]):
    """The comparer for replies that are, or contain, one JSON value."""

    kind = Kind.JSON

    def __init__(self, request: RequestView, values: ValueComparer, fields: Sequence[str]) -> None:
        """If `fields` is not empty, only those fields are compared. `a.b` names a nested field."""
        self._request = request
        self._values = values
        self._fields = fields

    def read(self, reply: ParsedReply) -> Reading[Any] | None:
        is_required = self._request.wants_json
        if not (found := find_json(reply) or (is_required and (reply.text, ""))):
            return None
        text, remarks = found
        try:
            value = parse_json(text)
        except ValueError:
            if is_required:
                raise FormError from None
            if not remarks or reply.blocks:
                raise BrokenReplyError from None
            return None
        if not fits_schema(value, self._request.schema):
            raise FormError
        working = "\n".join(field_text(value[name]) for name in self._values.working_in(value))
        if self._fields:
            value = {name: _value_at_path(value, name.split(".")) for name in self._fields}
            if all(each is None for each in value.values()):
                raise BrokenReplyError
        return Reading(self.kind, canonical_json(value), value, self._values.parts(value), working, remarks)

    def is_only_an_answer(self, reply: ParsedReply) -> bool:
        """Return whether the JSON holds just an answer and its reasoning.

        Such a reply is read as a short answer, which works even if the JSON is broken.
        """
        if not _KEY_ENDS.search(reply.text) or self._request.wants_json or self._fields:
            return False
        names = dict.fromkeys(_KEY.findall(reply.text)[:_MOST_KEYS])
        others = names.keys() - self._values.roles.working_names(names)
        return bool(names) and all(is_answer_field(name) or is_thinking_field(name) for name in others)

    def difference(self, a: Any, b: Any) -> str | None:
        if not self._fields:
            return self._values.difference(a, b)
        found = (self._values.difference(a[name], b[name], name) for name in self._fields)
        return next((each for each in found if each is not None), None)

    def similarity(self, a: Any, b: Any) -> float:
        return self._values.similarity(a, b)


def find_json(reply: ParsedReply) -> tuple[str, str] | None:
    """Return the part of a reply that looks like JSON, and the text around it."""
    if reply.blocks and not _OPENS.match(reply.text):
        block, *others = reply.blocks
        is_json = block.language == "json" or (not block.language and _OPENS.match(block.body.lstrip()))
        is_alone = not others and len(_LABEL.findall(reply.outside)) < 2
        return (block.body, reply.outside) if is_json and is_alone else None
    head = reply.text[:_LONGEST_PREAMBLE]
    opening = _OPENS.search(head) if "{" in head or "[" in head else None
    # JSON that follows a label is the value of one field among others, and is left to `FieldsComparer`.
    if not opening or _LABEL.search(reply.text, 0, opening.end()):
        return None
    start = opening.end()
    end = reply.text.rfind("}" if reply.text[start] == "{" else "]") + 1 or len(reply.text)
    return reply.text[start:end], (reply.text[:start] + reply.text[end:]).strip()


def _value_at_path(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
