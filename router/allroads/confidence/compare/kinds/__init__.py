"""One comparer for each kind of reply, and the choice between them.

To add a comparer (tagged and labelled text is already read by `fields.py`, which may only need extending):

1. Add a member to `Kind` in `confidence/samples.py`, and to `OPEN_ENDED` there if right replies often differ.
   A kind is stored as a plain string, so a new one needs no new state format.
2. Subclass `Comparer` from `compare/base.py` in a new file here. `json.py` is a short example.
3. Register it in `Comparers.__init__` below.
4. Raise `VERSION` in `compare/__init__.py`, since different replies now agree. Promises then start anew.
   If its replies have fields, also list the kind in `Comparison._matches_truth`, for bare gold answers.
5. In `api/dashboard/`, give the kind a label in `KINDS` (`static/format.js`). Add it to `CODE`
   (`static/replies.js`) to show it as code, and to `STRUCTURED` (`decision_view.py`) to show a diff, whose
   lines `_text_for_diff` there lays out.
"""

from collections.abc import Sequence
from typing import Any

from allroads.confidence.compare.base import AnyReading, Comparer, ParsedReply
from allroads.confidence.compare.kinds.code import CodeComparer
from allroads.confidence.compare.kinds.fields import FieldsComparer
from allroads.confidence.compare.kinds.json import JsonComparer
from allroads.confidence.compare.kinds.prose import ProseComparer
from allroads.confidence.compare.kinds.short import ShortComparer
from allroads.confidence.compare.kinds.sql import SqlComparer
from allroads.confidence.compare.kinds.tools import ToolComparer
from allroads.confidence.compare.kinds.values import ValueComparer
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.wrapping import is_looping


class Comparers:
    """The comparers of one request."""

    def __init__(self, request: RequestView, pattern: str | None, json_fields: Sequence[str]) -> None:
        self._request = request
        self._has_pattern = bool(pattern)
        self.short, self.prose = ShortComparer(request, pattern), ProseComparer(request)
        values = ValueComparer(request, self.short, self.prose, are_arguments=False)
        self._tools = ToolComparer(
            request, ValueComparer(request, self.short, self.prose, are_arguments=True)
        )
        self._json, self._fields = JsonComparer(request, values, json_fields), FieldsComparer(request, values)

        # Register a new comparer in one of these two lists. In each, the first that can read a reply gets it.
        self._data_formats: list[Comparer[Any]] = [self._json]
        """Formats that a client parses. They are tried before the reply is searched for a short answer."""
        self._languages: list[Comparer[Any]] = [SqlComparer(request), CodeComparer(request)]
        """Programs. In a reply to a closed question, a marked answer beside the program counts instead."""

        # Prose stays last, because `Comparison.groups` lets it join the group of a short answer.
        every = (self._tools, *self._data_formats, self._fields, *self._languages, self.short, self.prose)
        self.by_kind: dict[Kind, Comparer[Any]] = {each.kind: each for each in every}

    def read(self, reply: ParsedReply) -> AnyReading | None:
        """Read a reply as the most exact kind that fits it. Raises what `Comparer.read` raises."""
        if calls := self._tools.read(reply):
            return calls
        if (self._has_pattern and not self._request.wants_json) or self._json.is_only_an_answer(reply):
            return self._read_text(reply)
        if data := _first_reading(self._data_formats, reply) or self._fields.read_requested(reply):
            return data
        question = self._request.question
        expects_program = question.wants_writing or not question.is_closed
        if expects_program and (program := _first_reading(self._languages, reply)):
            return program
        text = self._read_text(reply)
        found = text.value.found if text and text.kind == Kind.SHORT_ANSWER else None
        if found and found.is_marked:
            return text
        if not expects_program and (program := _first_reading(self._languages, reply)):
            return program
        # Fields that the prompt did not ask for are used if there are several, or if the short answer that
        # was found is only text.
        fields = self._fields.read(reply)
        is_word = found and found.meaning.kind == "text"
        return fields if fields and (len(fields.value) > 1 or is_word) else text

    def _read_text(self, reply: ParsedReply) -> AnyReading | None:
        return None if is_looping(reply.text) else self.short.read(reply) or self.prose.read(reply)


def _first_reading(comparers: Sequence[Comparer[Any]], reply: ParsedReply) -> AnyReading | None:
    for comparer in comparers:
        if reading := comparer.read(reply):
            return reading
    return None
