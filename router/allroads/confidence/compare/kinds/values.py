"""Compares nested values field by field. The JSON, tool-call and labelled-field comparers all use it.

`FieldRoles` decides which fields of a reply are its result, and which only hold the model's working.
"""

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from propcache.api import cached_property

from allroads.confidence.answers.meaning import is_identifier
from allroads.confidence.compare.base import BrokenReplyError, Comparer, ParsedReply, jaccard
from allroads.confidence.compare.claims.agreement import Strictness, agree
from allroads.confidence.compare.kinds.code import CodeComparer
from allroads.confidence.compare.kinds.prose import ProseComparer
from allroads.confidence.compare.kinds.short import ShortComparer
from allroads.confidence.compare.kinds.sql import SqlComparer
from allroads.confidence.request_view import RequestView
from allroads.confidence.text.steps import clip
from allroads.confidence.work_limit import spend

_SETS = re.compile(r"(?:tags|skills|attendees|entities|permissions|allergens|\bto|\bb?cc)$")
"""The names of lists whose order has no meaning."""
_CASELESS = re.compile(
    r"(?<![a-z])(?:city|country|state|region|genre|cuisine|colou?r"
    r"|label|sentiment|category|topic)$"
)
"""Fields that hold a plain word or a proper name, whose letter case has no meaning."""
_VERBATIM = re.compile(
    r"(?<![a-z])(?:command|cmd|script|url|pattern|regex|password|token|key|old|new|diff|id|version|zip|phone"
    r"|user|username|login|branch|slug|variable|env|symbol|function|column|corrected|rewritten)(?![a-z])"
    r"|path|file"
)
"""The names of fields whose text a program uses as it is, so that no rewording is allowed."""
_REMARKS = ("summary", "description", "note", "notes", "comment", "title")
_NAME = re.compile(r"(?=.{4})[^\W\d_]+(?: [^\W\d_]+)*\.?")
_PLAIN_WORDS = re.compile(r"[^\W\d_]+(?:,? [^\W\d_]+)*\.?")
_SYMBOLS = re.compile(r"[{}<>=|\\]|\w\(| --?\w")
_CLOSE_CONFIDENCE = 0.15
_LONG_TEXT = 80
_UNITS_PER_VALUE = 10
_MISSING = object()


def parse_json(text: str) -> Any:
    """Parse strict JSON, with 5.0 read as 5. Raises `ValueError`."""

    def parse_number(written: str) -> float:
        return int(value) if (value := float(written)).is_integer() else value

    def refuse_constant(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, parse_float=parse_number, parse_constant=refuse_constant)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def canonical_json(value: Any) -> str:
    """Write JSON with sorted keys, so that equal values give equal text."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False).encode(errors="backslashreplace").decode()


def fold_case(field: str, value: Any) -> Any:
    """Return a value in lower case if its field holds a place or a label, and otherwise unchanged."""
    is_plain = isinstance(value, str) and _CASELESS.search(field.lower()) and _PLAIN_WORDS.fullmatch(value)
    return value.casefold().rstrip(".") if is_plain else value


class ValueComparer:
    """Compares two nested values.

    A string is compared according to what it holds: a name, a sentence, a query, or text to be copied
    exactly.
    """

    def __init__(
        self, request: RequestView, short: ShortComparer, prose: ProseComparer, *, are_arguments: bool
    ) -> None:
        """Set `are_arguments` for a tool's arguments, in which nothing may be ignored or reworded."""
        self.roles = FieldRoles(request)
        self._demands = request.question.demands
        self._short = short
        self._prose = prose
        self._are_arguments = are_arguments
        self._sql, self._code = SqlComparer(request), CodeComparer(request)

    def working_in(self, value: Any) -> list[str]:
        """Return the names of the fields that hold the model's working."""
        return self.roles.working_in(value) if isinstance(value, dict) and not self._are_arguments else []

    def parts(self, value: Any, prefix: str = "") -> list[tuple[Hashable, str]]:
        """Return the fields or items of a value as `Reading.parts`."""
        if isinstance(value, dict):
            names = sorted(value.keys() - self.working_in(value))
            texts = [f"{prefix}{name}: {canonical_json(value[name])}" for name in names]
        else:
            texts = [
                prefix + canonical_json(each) for each in (value if isinstance(value, list) else [value])
            ]
        return [(text, text) for text in texts]

    def difference(self, a: Any, b: Any, path: str = "", *, is_remark: bool = False) -> str | None:
        """Return the path of the first field that differs, or None if they agree.

        `is_remark` says that the value stands beside fields that are compared exactly. A summary or a note
        may then be worded more freely.
        """
        spend(_UNITS_PER_VALUE)
        if isinstance(a, dict) and isinstance(b, dict):
            return self._object_difference(a, b, path)
        if isinstance(a, list) and isinstance(b, list):
            return self._list_difference(a, b, path)
        if type(a) is type(b) and a == b:
            return None
        name = path.rpartition(".")[2].lower()
        if (
            not self._are_arguments
            and is_answer_field(name)
            and all(isinstance(v, str | int | float) for v in (a, b))
        ):
            is_same = self.are_same_answer(*(v if isinstance(v, str) else canonical_json(v) for v in (a, b)))
        else:
            is_same = isinstance(a, str) and isinstance(b, str) and self._are_same_text(a, b, name, is_remark)
        return None if is_same else path

    def are_same_answer(self, a: str, b: str, name: str = "") -> bool:
        """Compare two texts that a person will read, so that "five" equals "5"."""
        if _VERBATIM.search(name):
            return a == b
        if self._are_same_name(a, b, name):
            return True
        ours, theirs = self._short.read_given(a).value, self._short.read_given(b).value
        if self._short.difference(ours, theirs) is None:
            return True
        return not self._short.differ_in_form(ours, theirs) and self._are_same_text(a, b, "", is_remark=False)

    def similarity(self, a: Any, b: Any) -> float:
        """Return the share of fields and values that both have."""
        return jaccard(frozenset(self._leaves(a)), frozenset(self._leaves(b)))

    def _object_difference(self, a: dict[str, Any], b: dict[str, Any], path: str) -> str | None:
        ours, theirs = set(self.working_in(a)), set(self.working_in(b))
        # A field counts as the model's working only if it is that in every reply that has the field.
        working = (ours & theirs) | (ours - b.keys()) | (theirs - a.keys())
        is_judged = not self._are_arguments and not path and has_judgement(a)
        if (
            is_judged
            and not self._demands.probability
            and _are_close_confidences(a.get("confidence"), b.get("confidence"))
        ):
            working.add("confidence")
        has_exact = any(not is_sentence(a[name]) for name in a.keys() - working)
        for name in a | b:
            inner = f"{path}.{name}" if path else name
            if name not in working:
                found = self.difference(
                    a.get(name, _MISSING), b.get(name, _MISSING), inner, is_remark=has_exact
                )
                if found is not None:
                    return found
            elif self._prose.contradictions.contradict(field_text(a.get(name)), field_text(b.get(name))):
                return inner
        in_order = [[name for name in each if name not in working] for each in (a, b)]
        is_ordered = not self._are_arguments and self._demands.key_order
        return path if is_ordered and in_order[0] != in_order[1] else None

    def _list_difference(self, a: list[Any], b: list[Any], path: str) -> str | None:
        if len(a) != len(b):
            return path
        if _SETS.search(path.rpartition(".")[2].lower()) and not self._demands.order:
            return None if self._match_in_any_order(a, b, path) else path
        in_place = (self.difference(ours, theirs, path) for ours, theirs in zip(a, b, strict=True))
        return next((each for each in in_place if each is not None), None)

    def _match_in_any_order(self, a: list[Any], b: list[Any], path: str) -> bool:
        """Return whether each item of one list has an equal item in the other, in any order."""
        # Sort both lists, so that equal items meet at the first try and only reworded ones need a search.
        waiting = sorted(b, key=canonical_json, reverse=True)
        for ours in sorted(a, key=canonical_json):
            places = reversed(range(len(waiting)))
            place = next((i for i in places if self.difference(ours, waiting[i], path) is None), None)
            if place is None:
                return False
            del waiting[place]
        return True

    def _are_same_text(self, a: str, b: str, name: str, is_remark: bool) -> bool:
        spend(len(a) + len(b))
        comparers: list[Comparer[Any]] = [self._sql]
        comparers += [self._code] * (not self._are_arguments and (name == "code" or a.startswith("```")))
        for comparer in comparers:
            with suppress(BrokenReplyError):
                if (first := comparer.read(ParsedReply(a))) and (second := comparer.read(ParsedReply(b))):
                    return (
                        comparer.difference(first.value, second.value) is None
                        and first.remarks == second.remarks
                    )
        if self._prose.wording.differs(a, b, is_answer=True):
            return False
        if self._are_same_name(a, b, name):
            return True
        if self._are_arguments or _VERBATIM.search(name) or _SYMBOLS.search(a) or _SYMBOLS.search(b):
            return a.strip("\n") == b.strip("\n")
        if not (is_sentence(a) and is_sentence(b)):
            # A single word must match exactly, since a program may look it up. Two words may vary in case.
            return _normalise_name(a) == _normalise_name(b) if " " in a.strip() else a.strip() == b.strip()
        ours, theirs = self._prose.claims(a), self._prose.claims(b)
        if not all(text[:1].isupper() and not text.istitle() for text in (a, b)):
            return bool(ours.terms) and agree(ours, theirs, Strictness.EXACT)
        is_remark = is_remark and name.endswith(_REMARKS) and not self.roles.is_asked_for(name)
        return agree(ours, theirs, Strictness.REMARK if is_remark else Strictness.ANSWER)

    def _are_same_name(self, a: str, b: str, field: str) -> bool:
        is_strict = self._are_arguments or self._demands.wording
        return not is_strict and fold_case(field, a) == fold_case(field, b)

    def _leaves(self, value: Any, path: str = "") -> Iterator[Hashable]:
        spend(_UNITS_PER_VALUE)
        if isinstance(value, dict):
            for name in value.keys() - self.working_in(value):
                yield from self._leaves(value[name], f"{path[-_LONG_TEXT:]}.{name}")
        elif isinstance(value, list):
            for each in value:
                yield from self._leaves(each, path)
        else:
            text = str(value).casefold()
            yield path
            yield from ((path, word) for word in text.split()) if len(text) > _LONG_TEXT else [(path, text)]


def _are_close_confidences(a: Any, b: Any) -> bool:
    """Return whether two confidences that a model states are near enough for the difference to be ignored."""
    are_shares = all(isinstance(each, int | float) and 0 <= each <= 100 for each in (a, b))
    return are_shares and bool(abs(a - b) <= _CLOSE_CONFIDENCE * max(a, b, 1))


def _normalise_name(text: str) -> str:
    text = " ".join(text.split())
    return text.casefold().rstrip(".") if _NAME.fullmatch(text) and not is_identifier(text) else text


_PREFIX = r"(?:(?:short|brief|detailed|final|my|step_by_step)[_ ])?"
_THINKING = re.compile(
    rf"{_PREFIX}(?:reasoning|thinking|scratchpad|chain_of_thoughts?|raisonnement|razonamiento|思考)",
    re.IGNORECASE,
)
_THOUGHT = re.compile(r"thoughts?|gedanken?|pensée|pensamiento", re.IGNORECASE)
_EXPLAINING = re.compile(
    rf"(?:{_PREFIX}|(?P<of>.+)[_ ])(?:reason(?:s|ing)?|rationale|expla(?:in|nation)|justification|why"
    r"|begründung|raison|razón|motivo|理由)",
    re.IGNORECASE,
)
_SOLVING = re.compile(r"steps?[_ ]?\d*|analysis|分析", re.IGNORECASE)
_ANSWER = re.compile(r"(?:final[_ ]?)?answer", re.IGNORECASE)
_LABEL = re.compile(r"label|class|classification|sentiment|intent|is_[a-z_]+", re.IGNORECASE)
_JUDGEMENT = re.compile(r"category|verdict|score|rating|grade|choice|prediction|topic|winner", re.IGNORECASE)
_ACTION = re.compile(r"(?:next_)?(?:action|aktion|acción|tool|command)", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?:.*[_ ])?(?i:id|number|no|index|name)|.*[a-z]I[dD]")
_SENTENCE_WORDS = 3


class FieldRoles:
    """Classifies fields by their names, by the fields beside them and by what the request asks for."""

    def __init__(self, request: RequestView) -> None:
        self._request = request

    def working_in(self, fields: dict[str, Any]) -> list[str]:
        """Return the fields that hold working.

        A `reason` of only a word or two is a label, and is left out.
        """
        return [name for name in self.working_names(fields) if _holds_a_sentence(fields[name])]

    def working_names(self, fields: dict[str, Any]) -> list[str]:
        """Return the field names that stand for working, without looking at their own values.

        Working leads to a result, so there must be a result beside it. `analysis` beside only an `id` is
        itself the result.
        """
        question = self._request.question
        if all(is_thinking_field(name) or _IDENTIFIER.fullmatch(name) for name in fields):
            return []
        is_answered, is_judged = any(map(is_answer_field, fields)), has_judgement(fields)
        acts = any(map(_ACTION.fullmatch, fields))
        thinking = [
            name
            for name in fields
            if is_thinking_field(name) or (_THOUGHT.fullmatch(name) and (is_judged or acts))
        ]
        if question.demands.explanation or question.demands.is_foreign:
            # An explanation was asked for, or may have been if the request is not in English. So the thinking
            # is compared as content, unless another field holds a sentence or the answer.
            is_explained = any(_holds_a_sentence(fields[name]) for name in fields.keys() - thinking)
            return thinking if is_explained or is_answered else []
        is_solved = is_answered and bool(question.wants_number or question.choices.options)
        is_labelled = any(map(_LABEL.fullmatch, fields))
        only_classifies = is_solved or question.wants_label or (is_labelled and question.wants_verdict)

        def is_working(name: str) -> bool:
            if _SOLVING.fullmatch(name):
                return is_solved
            # A `label_reason` explains the `label`, but a `visit_reason` is data like any other.
            named = _EXPLAINING.fullmatch(name)
            explains = named and (named["of"] in fields if named["of"] else is_judged)
            # An explanation that the request names is part of the result, unless it only justifies a label or
            # a calculation.
            return bool(explains) and (only_classifies or not self.is_asked_for(name))

        return [*thinking, *filter(is_working, fields.keys() - thinking)]

    def is_asked_for(self, name: str) -> bool:
        """Return whether the prompt or the schema mentions a field, as "summarise" does `summary`."""
        return name.lower().removesuffix("y").removesuffix("ption") in self._prompt_and_schema

    @cached_property
    def _prompt_and_schema(self) -> str:
        return f"{clip(self._request.text)} {self._request.schema}".lower()


def is_answer_field(name: str) -> bool:
    return bool(_ANSWER.fullmatch(name))


def is_thinking_field(name: str) -> bool:
    return bool(_THINKING.fullmatch(name))


def has_judgement(fields: dict[str, Any]) -> bool:
    """Return whether any field holds the model's own verdict, such as a label or a score."""
    return any(
        is_answer_field(name) or _LABEL.fullmatch(name) or _JUDGEMENT.fullmatch(name) for name in fields
    )


def field_text(value: Any) -> str:
    """Return all the text in a field, with one line for each string."""
    if isinstance(value, dict | list):
        return "\n".join(map(field_text, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


def is_sentence(value: Any) -> bool:
    """Return whether a value is a string of at least three words, or of several CJK characters."""
    if not isinstance(value, str):
        return False
    return value.count(" ", 0, 200) >= _SENTENCE_WORDS - 1 or sum(c > "\u2e7f" for c in value[:40]) > 5


def _holds_a_sentence(value: Any) -> bool:
    return any(map(is_sentence, field_text(value).split("\n")))
