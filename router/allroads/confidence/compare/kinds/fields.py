"""Compares replies that are labelled fields in plain text.

A label is an XML tag, a name before a colon, or a heading such as `## Name` or `[[ ## name ## ]]`.
"""

import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from propcache.api import cached_property

from allroads.confidence.compare.base import Comparer, ParsedReply, Reading
from allroads.confidence.compare.kinds.tools import names_an_action
from allroads.confidence.compare.kinds.values import (
    ValueComparer,
    canonical_json,
    field_text,
    is_answer_field,
    is_sentence,
    parse_json,
)
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.steps import clip

Fields = dict[str, Any]

_NAME = r"[^\W\d_][\w-]{0,30}+(?: [\w-]{1,20}+){0,3}"
# The first pattern finds a heading, and the second a name before a colon. Both start with the line break
# before the label, which a search finds many times faster than `^`.
_LAYOUTS = (
    re.compile(
        rf"\n[ \t]{{0,4}}+(?=[^\w\s`-]{{2}}|[#\[])([^\w\n]{{1,9}})({_NAME})[^\w\n]{{0,9}}$", re.MULTILINE
    ),
    re.compile(
        rf"\n([-*•] |)[*_]{{0,2}}({_NAME})[*_]{{0,2}} ?"
        r"(?::(?!//|\d\d\b)|：)(?:\*\*|__)?"
    ),
)
# The next four patterns test the text around a name in the prompt, to see whether the name is a label.
_EDGE = re.compile(r"\b")
_COLON = re.compile(r"\W{0,2}[:：]")
_AFTER_A_MARK = re.compile(r"""(?<=[<`'"#\[*])|(?<=[<`'"#\[*] )""")
_MID_SENTENCE = re.compile(r"(?<![.?!] )(?<= )")
_TAG = re.compile(r"<([^\W\d][\w:.-]{0,40})((?: [^<>]{0,200})?)>")
_QUOTED = re.compile(r"""\*\*([^*]+)\*\*|"([^"]+)"|`([^`]+)`""")
_END_LABEL = "completed"
"""DSPy's prompts have a reply end with this label."""
_MAX_FIELDS = 200
_MAX_DEPTH = 8
_TERSE_CHARS = 80


class FieldsComparer(Comparer[Fields]):
    """The comparer for labelled fields."""

    kind = Kind.FIELDS

    def __init__(self, request: RequestView, values: ValueComparer) -> None:
        self._request = request
        self._values = values
        self._are_asked_for: dict[str, bool] = {}

    def read(self, reply: ParsedReply) -> Reading[Fields] | None:
        found = self._find_fields(reply)
        return found and self._build_reading(*found)

    def read_requested(self, reply: ParsedReply) -> Reading[Fields] | None:
        """Read the fields only if the prompt asked for them. Others may just be the labels of working."""
        found = self._find_fields(reply)
        # Test all the fields first, which is cheap. Then test again once the reasoning fields are removed.
        reading = self._build_reading(*found) if found and self._are_requested(reply, found[0]) else None
        return reading if reading and self._are_requested(reply, reading.value) else None

    def difference(self, a: Fields, b: Fields) -> str | None:
        if a.keys() == b.keys() and [*a] != [*b] and self._order_matters(a):
            return ""
        for name in a | b:
            ours, theirs = a.get(name), b.get(name)
            are_texts = isinstance(ours, str) and isinstance(theirs, str)
            if are_texts and self._values.are_same_answer(str(ours), str(theirs), name):
                continue
            if (found := self._values.difference(ours, theirs, name, is_remark=len(a) > 1)) is not None:
                return found
        return None

    def similarity(self, a: Fields, b: Fields) -> float:
        return self._values.similarity(a, b)

    def _build_reading(self, labelled: Fields, remarks: str) -> Reading[Fields] | None:
        if labelled.get(_END_LABEL) == "":
            del labelled[_END_LABEL]
        if not any(labelled.values()):
            return None
        reasons = {*self._values.working_in(labelled), *self._opening_thought_field(labelled)}
        fields = {name: value for name, value in labelled.items() if name not in reasons}
        working = "\n".join(field_text(value) for name, value in labelled.items() if name in reasons)
        if not any(fields.values()):
            return None
        lone = next(iter(fields.values())) if len(fields) == 1 else None
        answer = lone if isinstance(lone, str) else canonical_json(fields)
        parts = self._values.parts(fields)
        return Reading(self.kind, answer, fields, parts, working, remarks.strip(), set_aside=working)

    def _are_requested(self, reply: ParsedReply, fields: Fields) -> bool:
        """Return whether the prompt asked for any of these fields, other than a plain answer."""
        headings = islice(_LAYOUTS[0].finditer(f"\n{reply.text}"), _MAX_DEPTH)
        lines = (label[0].strip().casefold() for label in headings)
        return any(line in self._lowered_prompt for line in lines) or any(
            isinstance(value, dict) or (not is_answer_field(name) and self._is_asked_for(name))
            for name, value in fields.items()
        )

    def _order_matters(self, fields: Fields) -> bool:
        """Return whether the request is about order, or the labels are commands that run in turn."""
        commands = [
            name for name, value in fields.items() if isinstance(value, dict) or names_an_action(name)
        ]
        return len(commands) > 1 or self._request.question.demands.key_order

    def _opening_thought_field(self, fields: Fields) -> list[str]:
        """Return the first field's name if it is reasoning: an action follows, or the prompt says so."""
        (name, first), *others = fields.items()
        if not (others and is_sentence(first) and first.endswith(tuple(".!。"))):
            return []
        described = re.search(
            rf"\b{re.escape(name)}\b[^\n,]{{0,40}}\b(?:think|reasoning)", self._lowered_prompt
        )
        return [name] if described or (len(others) > 1 and isinstance(others[-1][1], dict)) else []

    def _find_fields(self, reply: ParsedReply) -> tuple[Fields, str] | None:
        """Return the fields, and the text outside them."""
        is_wrapped = len(reply.blocks) == 1 and not reply.outside and reply.blocks[0].language in ("", "xml")
        text = reply.blocks[0].body if is_wrapped else reply.text
        if "</" in text and not text.startswith("```") and (tagged := _read_tagged_fields(text))[0]:
            fields, outside = tagged
            if len(outside) < len(text) / 2 or any(f"<{name}" in self._lowered_prompt for name in fields):
                return fields, outside
        text = f"\n{text}"
        for layout in _LAYOUTS:
            if not (found := list(islice(layout.finditer(text), _MAX_FIELDS))):
                continue
            # Keep the labels that have the same prefix as the first, such as "## ", and are not in code.
            labels = [each for each in found if each[1] == found[0][1]]
            if "```" in text:
                labels = [each for each in labels if not text.count("```", 0, each.start()) % 2]
                if not labels or "```" in text[: labels[0].start()]:
                    continue
            names = [label[2].casefold() for label in labels]
            # Prose has headings and colons too, so check whether most of the labels come from the prompt.
            is_asked = 2 * sum(map(self._is_asked_for, names)) > len(names)
            if (is_asked and (labels[1:] or "\n" not in text[labels[0].end() :].strip())) or (
                not labels[0].start() and all(map(_is_terse, _texts_after_labels(labels, text)))
            ):
                values = map(_parse_field_value, _texts_after_labels(labels, text))
                return _as_fields(names, values), text[1 : labels[0].start() + 1]
        return None

    def _is_asked_for(self, name: str) -> bool:
        """Return whether the prompt uses a name as a label, and not only as a word."""
        if name not in self._are_asked_for:
            self._are_asked_for[name] = (
                name in self._lowered_prompt
                and name.upper() not in self._request.question.choices.options
                and (
                    _occurs_between(name, self._lowered_prompt, _EDGE, _COLON)
                    or _occurs_between(name, self._lowered_prompt, _AFTER_A_MARK, _EDGE)
                    # A name capitalised in mid-sentence is a label, but in a word problem it is a person.
                    or (
                        not self._request.question.is_word_problem
                        and _occurs_between(name.title(), self._prompt_as_written, _MID_SENTENCE, _EDGE)
                    )
                )
            )
        return self._are_asked_for[name]

    @cached_property
    def _prompt_as_written(self) -> str:
        return clip(self._request.text)

    @cached_property
    def _lowered_prompt(self) -> str:
        return self._prompt_as_written.casefold()


def _texts_after_labels(labels: list[re.Match[str]], text: str) -> Iterator[str]:
    for label, following in zip_longest(labels, labels[1:]):
        yield text[label.end() : following and following.start()].strip()


def _is_terse(text: str) -> bool:
    return "\n" not in text and len(text) < _TERSE_CHARS


def _occurs_between(name: str, text: str, before: re.Pattern[str], after: re.Pattern[str]) -> bool:
    """Return whether a name occurs in a text with these two patterns matching at its start and its end.

    Compiling one pattern for each name would take longer than all the rest of reading a reply.
    """
    start = text.find(name)
    while start >= 0 and not (before.match(text, start) and after.match(text, start + len(name))):
        start = text.find(name, start + 1)
    return start >= 0


def _as_fields(names: list[str], values: Any) -> Fields:
    """Pair names with values. A name that comes again is prefixed with its position."""
    fields: Fields = {}
    for place, (name, value) in enumerate(zip(names, values, strict=True)):
        fields[f"{place} {name}" if name in fields else name] = value
    return fields


def _parse_field_value(text: str) -> Any:
    if text.startswith(("{", "[", "```json")):
        try:
            return parse_json(text.removeprefix("```json").removesuffix("```"))
        except ValueError:
            pass
    quoted = _QUOTED.fullmatch(text)
    return quoted[quoted.lastindex or 0] if quoted else text


def _read_tagged_fields(text: str, depth: int = 0) -> tuple[Fields, str]:
    """Return the fields that are marked by XML tags, and the text outside them."""
    names, values, outside, position, searched = [], [], [], 0, 0
    for _ in range(_MAX_FIELDS if depth < _MAX_DEPTH else 0):
        if not (tag := _TAG.search(text, searched)):
            break
        searched = tag.end()
        if (end := text.find(f"</{tag[1]}>", searched)) >= 0:
            body = text[searched:end]
            inner, between = _read_tagged_fields(body, depth + 1)
            names.append((tag[1] + tag[2]).casefold())
            values.append(inner if inner and not between else _parse_field_value(body.strip()))
            outside.append(text[position : tag.start()])
            position = searched = end + len(tag[1]) + 3
    return _as_fields(names, values), "".join([*outside, text[position:]]).strip()
