"""Which of a reply's fields answer the request, and which only hold the model's working."""

import re
from typing import Any

from allroads.confidence.demands import Demands

_PREFIX = r"(?:(?:short|brief|detailed|final|my|chain_of|step_by_step)[_ ])?"
_THINKING = re.compile(
    rf"{_PREFIX}(?:reasoning|thoughts?|thinking|scratchpad|gedanken?|raisonnement|pensée|razonamiento"
    r"|pensamiento|思考)",
    re.IGNORECASE,
)
_EXPLAINING = re.compile(
    rf"(?:{_PREFIX}|(?P<of>.+)[_ ])(?:reason(?:s|ing)?|rationale|expla(?:in|nation)|justification|why"
    r"|begründung|raison|razón|motivo|理由)",
    re.IGNORECASE,
)
_SOLVING = re.compile(r"steps?[_ ]?\d*|analysis|分析", re.IGNORECASE)
_ANSWER = re.compile(r"(?:final[_ ]?)?answer", re.IGNORECASE)
_JUDGEMENT = re.compile(
    r"(?<![a-z])(?:answer|label|categor(?:y|ies)|class|classification|sentiment|verdict|score|rating|grade"
    r"|intent|choice|prediction|result|topic|priority|route|winner|antwort|réponse|respuesta|答案)(?![a-z])",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"(?:.*[_ ])?(?i:id|number|no|index|name)|.*[a-z]I[dD]")
_SENTENCE_WORDS = 3


def is_answer(name: str) -> bool:
    return bool(_ANSWER.fullmatch(name))


def is_thinking(name: str) -> bool:
    return bool(_THINKING.fullmatch(name))


def has_judgement(fields: dict[str, Any]) -> bool:
    """Whether a field holds the model's own verdict, such as a label or a score."""
    return any(
        _JUDGEMENT.search(name) or (isinstance(value, bool) and name.startswith(("is", "has")))
        for name, value in fields.items()
        if not (_EXPLAINING.fullmatch(name) or _IDENTIFIER.fullmatch(name))
    )


def working_names(fields: dict[str, Any], demands: Demands) -> list[str]:
    """The names that stand for working, given the other fields and the request.

    Working leads to a result, so it needs one beside it: `analysis` beside an `id` is itself the result.
    """
    thinking = [*filter(is_thinking, fields)]
    if all(name in thinking or _IDENTIFIER.fullmatch(name) for name in fields):
        return []
    if demands.explanation:
        # Unless another field holds the explanation that was asked for, the thinking is that explanation.
        is_explained = any(_is_worded(value) for name, value in fields.items() if name not in thinking)
        return thinking if is_explained or any(map(is_answer, fields)) else []
    is_judged, is_answered = has_judgement(fields), any(map(is_answer, fields))
    return [
        name
        for name in fields
        if name in thinking
        or (is_answered and _SOLVING.fullmatch(name))
        # A `label_reason` explains the `label`, but a `visit_reason` is data like any other.
        or ((named := _EXPLAINING.fullmatch(name)) and (named["of"] in fields if named["of"] else is_judged))
    ]


def working_in(fields: dict[str, Any], demands: Demands) -> list[str]:
    """The fields that hold working. A `reason` of a word or two is a label."""
    return [name for name in working_names(fields, demands) if _is_worded(fields[name])]


def text_of(value: Any) -> str:
    """All the text in a field, a line for each string."""
    if isinstance(value, dict | list):
        return "\n".join(map(text_of, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


def is_sentence(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return value.count(" ", 0, 200) >= _SENTENCE_WORDS - 1 or sum(c > "\u2e7f" for c in value[:40]) > 5


def _is_worded(value: Any) -> bool:
    return any(map(is_sentence, text_of(value).split("\n")))
