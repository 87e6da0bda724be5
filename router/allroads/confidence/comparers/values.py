"""Values with named fields, as JSON, tool calls and labelled text all hold them."""

import json
import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from typing import Any

from allroads.confidence.asked import Asked
from allroads.confidence.claims import Strictness, agree
from allroads.confidence.comparers.base import BrokenError, Comparer, jaccard
from allroads.confidence.comparers.code import CodeComparer
from allroads.confidence.comparers.prose import ProseComparer
from allroads.confidence.comparers.reply import Reply
from allroads.confidence.comparers.short import ShortComparer
from allroads.confidence.comparers.sql import SqlComparer

_WORKING = re.compile(
    r"(?:(.+)[_ ])?(?:reason(?:s|ing)?|rationale|expla(?:in|nation)|justification|thoughts?|thinking"
    r"|analysis|why|scratchpad|begründung|gedanken?|raison(?:nement)?|pensée|razón"
    r"|razonamiento|pensamiento|motivo|理由|分析|思考)",
    re.IGNORECASE,
)
_OF_ANY_WORKING = (None, "short", "brief", "detailed", "final", "my", "chain_of", "step_by_step")
_STEPS = re.compile(r"steps?[_ ]?\d*", re.IGNORECASE)
_ANSWER = re.compile(r"(?:final[_ ]?)?answer", re.IGNORECASE)
_SETS = re.compile(
    r"(?:tags|keywords|topics|categories|skills|attendees|recipients|participants|people|names|emails|entities"
    r"|permissions|roles|features|ingredients|allergens|languages|ids|\bto|\bcc)$"
)
_SEQUENCES = re.compile(
    r"order|rank|sort|step|seq|route|path|stop"
    r"|point|top|priorit|row|line|action|plan|instruct"
)
_VERBATIM = re.compile(
    r"(?<![a-z])(?:command|cmd|script|url|pattern|regex|password|token|key|old|new"
    r"|diff|id|version|zip|phone)(?![a-z])"
    r"|path|filename"
)
_NAME = re.compile(r"(?=.{4})[^\W\d_]+(?: [^\W\d_]+)*\.?")
_SYMBOLS = re.compile(r"[{}<>=|\\]|\w\(| --?\w")
_SENTENCE_WORDS = 3
_CLOSE_CONFIDENCE = 0.25
_LONG_TEXT = 80
_MOST_UNORDERED = 200


def parse(text: str) -> Any:
    """Raises `ValueError`. 5.0 is 5."""

    def number(written: str) -> float:
        return int(value) if (value := float(written)).is_integer() else value

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, parse_float=number, parse_constant=refuse)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def spell(value: Any) -> str:
    """JSON in one spelling."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False).encode(errors="backslashreplace").decode()


def is_answer(name: str) -> bool:
    return bool(_ANSWER.fullmatch(name))


def is_reasoning(name: str, beside: Collection[str]) -> bool:
    """By its name. A `label_reason` beside a `label` is, and a `visit_reason` is data like any other."""
    if named := _WORKING.fullmatch(name):
        return named[1] in beside or (named[1] and named[1].lower()) in _OF_ANY_WORKING
    return bool(_STEPS.fullmatch(name)) and any(map(is_answer, beside))


def reasons_in(fields: dict[str, Any]) -> list[str]:
    """The fields that hold the model's reasoning. A `reason` of a word or two is a label."""
    return [name for name, value in fields.items() if is_reasoning(name, fields) and _is_worded(value)]


def _is_worded(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return any(map(_is_worded, items)) if isinstance(value, list | dict) else is_sentence(value)


def is_sentence(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return value.count(" ", 0, 200) >= _SENTENCE_WORDS - 1 or sum(c > "\u2e7f" for c in value[:40]) > 5


def working_of(value: Any) -> str:
    texts = [value[name] for name in reasons_in(value)] if isinstance(value, dict) else []
    return "\n".join(text if isinstance(text, str) else "\n".join(map(str, text)) for text in texts)


def parts_of(value: Any, prefix: str = "") -> list[tuple[Hashable, str]]:
    if isinstance(value, dict):
        texts = [f"{prefix}{name}: {spell(value[name])}" for name in sorted(value.keys() - reasons_in(value))]
    else:
        texts = [prefix + spell(each) for each in (value if isinstance(value, list) else [value])]
    return [(text, text) for text in texts]


class Values:
    """A string is compared as what it is: a name, a sentence, a query, or something to be copied exactly."""

    def __init__(self, asked: Asked, short: ShortComparer, prose: ProseComparer) -> None:
        self._asked = asked
        self._short = short
        self._prose = prose
        self._sql, self._code = SqlComparer(asked), CodeComparer(asked)

    def difference(self, a: Any, b: Any, path: str = "", *, is_remark: bool = False) -> str | None:
        """The path of the first field that differs. `is_remark` is for text beside fields that are exact."""
        if isinstance(a, dict) and isinstance(b, dict):
            return self._of_objects(a, b, path)
        if isinstance(a, list) and isinstance(b, list):
            return self._of_lists(a, b, path)
        name = path.rpartition(".")[2].lower()
        if type(a) is type(b) and a == b:
            return None
        if is_answer(name) and all(isinstance(each, str | int | float) for each in (a, b)):
            is_same = self.are_same_answer(
                *(each if isinstance(each, str) else spell(each) for each in (a, b))
            )
        else:
            is_same = isinstance(a, str) and isinstance(b, str) and self._are_same_text(a, b, name, is_remark)
        return None if is_same else path

    def are_same_answer(self, a: str, b: str, name: str = "") -> bool:
        """For text that is read by a person, where "five" is 5."""
        if _VERBATIM.search(name):
            return a == b
        if self._short.difference(self._short.given(a).value, self._short.given(b).value) is None:
            return True
        return self._are_same_text(a, b, "", is_remark=False)

    def similarity(self, a: Any, b: Any) -> float:
        return jaccard(frozenset(_leaves(a)), frozenset(_leaves(b)))

    def _of_objects(self, a: dict[str, Any], b: dict[str, Any], path: str) -> str | None:
        names = [name for name in a | b if a.get(name) is not None or b.get(name) is not None]
        aside = {*reasons_in(a), *reasons_in(b)}
        if not path and _are_close(a.get("confidence"), b.get("confidence")):
            aside.add("confidence")
        compared = [name for name in names if name not in aside] or names
        has_exact = any(not is_sentence(a.get(name)) for name in compared)
        for name in compared:
            inner = f"{path}.{name}" if path else name
            if (found := self.difference(a.get(name), b.get(name), inner, is_remark=has_exact)) is not None:
                return found
        return None

    def _of_lists(self, a: list[Any], b: list[Any], path: str) -> str | None:
        if len(a) != len(b):
            return path
        in_place = (self.difference(ours, theirs, path) for ours, theirs in zip(a, b, strict=True))
        if (found := next((each for each in in_place if each is not None), None)) is None:
            return None
        # Records say what they are about wherever they stand. The place of a bare value may be what says it.
        name, are_records = path.rpartition(".")[2].lower(), all(isinstance(each, dict) for each in a)
        is_set = not _SEQUENCES.search(name) if are_records else _SETS.search(name)
        if not is_set or len(a) > _MOST_UNORDERED or self._asked.question.wants_order:
            return found
        return None if self.pair_up(a, b, path) else found

    def pair_up(self, a: list[Any], b: list[Any], path: str) -> bool:
        """Whether each has a partner, in any order."""
        waiting = list(b)
        for ours in a:
            place = next(
                (i for i, each in enumerate(waiting) if self.difference(ours, each, path) is None), None
            )
            if place is None:
                return False
            del waiting[place]
        return not waiting

    def _are_same_text(self, a: str, b: str, name: str, is_remark: bool) -> bool:
        comparers: list[Comparer[Any]] = [self._sql]
        comparers += [self._code] * (name == "code" or a.startswith("```"))
        for comparer in comparers:
            with suppress(BrokenError):
                if (first := comparer.read(Reply(a))) and (second := comparer.read(Reply(b))):
                    return (
                        comparer.difference(first.value, second.value) is None
                        and first.remarks == second.remarks
                    )
        if _VERBATIM.search(name) or _SYMBOLS.search(a) or _SYMBOLS.search(b):
            return a.strip("\n") == b.strip("\n")
        if not (is_sentence(a) and is_sentence(b)):
            return _as_name(a) == _as_name(b)
        ours, theirs = self._prose.claims(a), self._prose.claims(b)
        if not all(text[:1].isupper() and not text.istitle() for text in (a, b)):
            return bool(ours.terms) and agree(ours, theirs, Strictness.EXACT)
        is_remark = is_remark and name.endswith(
            ("summary", "description", "note", "notes", "comment", "title")
        )
        return agree(ours, theirs, Strictness.REMARK if is_remark else Strictness.ANSWER)


def _are_close(a: Any, b: Any) -> bool:
    """A model's own confidence is no part of its answer, unless only one reply is sure."""
    are_shares = all(isinstance(each, int | float) and 0 <= each <= 100 for each in (a, b))
    return are_shares and bool(abs(a - b) <= _CLOSE_CONFIDENCE * max(a, b, 1))


def _as_name(text: str) -> str:
    text = " ".join(text.split())
    return text.casefold().rstrip(".") if _NAME.fullmatch(text) else text


def _leaves(value: Any, path: str = "") -> Iterator[Hashable]:
    if isinstance(value, dict):
        for name in value.keys() - reasons_in(value):
            yield from _leaves(value[name], f"{path}.{name}")
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, path)
    else:
        text = str(value).casefold()
        yield path
        yield from ((path, word) for word in text.split()) if len(text) > _LONG_TEXT else [(path, text)]
