"""Decides which fields of a reply are its result, and which only hold the model's working."""

import re
from typing import Any

from propcache.api import cached_property

from allroads.confidence.request_view import RequestView
from allroads.confidence.text.steps import clip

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
        if all(is_thinking(name) or _IDENTIFIER.fullmatch(name) for name in fields):
            return []
        is_answered, is_judged = any(map(is_answer, fields)), has_judgement(fields)
        acts = any(map(_ACTION.fullmatch, fields))
        thinking = [
            name for name in fields if is_thinking(name) or (_THOUGHT.fullmatch(name) and (is_judged or acts))
        ]
        if question.demands.explanation or question.demands.is_foreign:
            # Unless another field holds the explanation that was asked for, the thinking is that explanation.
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
        return name.lower().removesuffix("y").removesuffix("ption") in self._prompt

    @cached_property
    def _prompt(self) -> str:
        return f"{clip(self._request.text)} {self._request.schema}".lower()


def is_answer(name: str) -> bool:
    return bool(_ANSWER.fullmatch(name))


def is_thinking(name: str) -> bool:
    return bool(_THINKING.fullmatch(name))


def has_judgement(fields: dict[str, Any]) -> bool:
    """Return whether any field holds the model's own verdict, such as a label or a score."""
    return any(is_answer(name) or _LABEL.fullmatch(name) or _JUDGEMENT.fullmatch(name) for name in fields)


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
