"""Finds the final answer of each reply to a question, and groups the answers that mean the same."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from allroads.confidence.answers.marked import find_marked
from allroads.confidence.answers.meaning import Meaning
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import FoundAnswer, read_statement, with_later_correction
from allroads.confidence.answers.symbolic import MIN_SECONDS, WORKER
from allroads.confidence.answers.unmarked import find_unmarked
from allroads.confidence.text.formulas import far_apart
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.wrapping import json_fields
from allroads.errors import InputError

_NEXT_QUESTION = re.compile(
    r"\n[#* ]{0,6}(?:(?:(?:New |Next )?(?:Question|Problem|Exercise)|Q|User|Human|Pregunta|Frage|问题)"
    r" ?\d{0,3}\**[:：]"
    r"|The following are multiple)"
)
_MAX_PARTS = 4
_SYMBOLIC_SECONDS = 1.0
_PATTERN_SECONDS = 0.1
_SHORT_FIELD_CHARS = 40


def find_answer(text: str, question: Question) -> FoundAnswer | None:
    """Find the final answer in a reply, from which thinking and code have been removed."""
    # Split at each "Question:" label and use the first part that has an answer. A model may repeat the
    # question before it answers, or invent another one afterwards.
    parts = _NEXT_QUESTION.split(text, _MAX_PARTS)
    for part in parts:
        fields = json_fields(part)
        found = _find_in_answer_field(fields["answer"], part, question) if "answer" in fields else None
        if found := found or find_marked(part, question):
            return found
        if "answer" not in fields and (
            found := find_unmarked(fields.get("reasoning", part.strip()), question)
        ):
            return found
    return None


def _find_in_answer_field(field: str, text: str, question: Question) -> FoundAnswer | None:
    """Find the answer in the "answer" field of a JSON reply, or a correction of it after the JSON."""
    is_worked = len(field) > _SHORT_FIELD_CHARS and len(sentences(field)) > 1
    found = (find_marked(field, question) or find_unmarked(field, question)) if is_worked else None
    if not found and not (question.wants_prose and len(field) > _SHORT_FIELD_CHARS):
        found = FoundAnswer(meaning, field) if (meaning := read_statement(field, question)) else None
    if not found:
        return None
    after = text[text.find("}", text.rfind(field[-20:]) + len(field[-20:])) :]
    if len(after) <= 12:
        return found
    later = find_marked(after, question)
    if later and later.meaning.kind == found.meaning.kind:
        return later
    return with_later_correction(found._replace(said=f"{found.said}\n{after[1:]}"), question)


def compile_pattern(pattern: str) -> Any:
    """Compile a route's `answer_pattern` with the `regex` library, whose searches can time out."""
    import regex

    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise InputError(f"answer_pattern is not a valid regular expression: {error}") from None


class AnswerReader:
    """Finds and compares the answers to one question.

    All its symbolic comparisons together may take one second.
    """

    def __init__(self, question: Question, pattern: str | None = None) -> None:
        self.unfinished = 0
        """How many comparisons ran out of time. Their answers count as different, but may be the same."""
        self._question = question
        self._pattern = compile_pattern(pattern) if pattern else None
        self._seconds_left = _SYMBOLIC_SECONDS
        self._verdicts: dict[tuple[str, str], bool] = {}

    def find(self, text: str) -> FoundAnswer | None:
        """Return a reply's answer, or None if it has none. A route's own pattern may raise `TimeoutError`."""
        if not self._pattern:
            return find_answer(text, self._question)
        for match in reversed(list(self._pattern.finditer(text, timeout=_PATTERN_SECONDS, concurrent=True))):
            if said := next((group for group in match.groups() or [match[0]] if group), None):
                return FoundAnswer(meaning, said) if (meaning := self._question.meaning(said)) else None
        return None

    def group(self, answers: Sequence[Meaning]) -> list[list[int]]:
        """Group the indexes of the answers that mean the same, in order of first appearance."""
        spellings: dict[Hashable, tuple[Meaning, list[int]]] = {}
        for index, meaning in enumerate(answers):
            spellings.setdefault(meaning.key, (meaning, []))[1].append(index)
        groups: list[tuple[list[Meaning], list[int]]] = []
        # Answers with a unit are grouped first, so that a bare 5 cannot link "5 m" with "5 km".
        for meaning, indexes in sorted(spellings.values(), key=_grouping_order):
            fitting = [group for group in groups if self._may_join_group(meaning, group[0])]
            if fitting:
                members, joined = max(fitting, key=lambda group: len(group[1]))
                members.append(meaning)
                joined += indexes
            else:
                groups.append(([meaning], indexes))
        return sorted(sorted(indexes) for _, indexes in groups)

    def _may_join_group(self, meaning: Meaning, members: list[Meaning]) -> bool:
        """Return whether an answer may join a group with these members."""
        if not meaning.quantity or not all(member.quantity for member in members):
            numbers = [member for member in members if member.quantity and meaning.quantity]
            return all(self.same(meaning, member) for member in (members[0], *numbers))
        # "10%" matches both 10 and 0.1, but those two must not share a group. So an answer must match every
        # member that, like itself, has a unit or has none.
        peers = [member for member in members if bool(member.unit) == bool(meaning.unit)]
        if peers:
            return all(self.same(meaning, peer) for peer in peers)
        return any(self.same(meaning, member) for member in members)

    def same(self, a: Meaning, b: Meaning) -> bool:
        """Return whether two answers mean the same. The symbolic worker is asked only as a last resort."""
        if a.key == b.key:
            return True
        if a.quantity and b.quantity:
            if not a.unit and not b.unit and a.quantity.value != b.quantity.value:
                return False
            return a.quantity.matches(b.quantity, percent_asked=self._question.wants_percent)
        if a.items and b.items:
            return self._same_items(a, b)
        # A list can only equal another list, except that an interval can equal an inequality.
        if (a.items or b.items) and not any(sign in a.latex + b.latex for sign in "<>≤≥"):
            return False
        if not a.latex or not b.latex or (a.unit and b.unit and a.unit != b.unit):
            return False
        if a.estimate is not None and b.estimate is not None and far_apart(a.estimate, b.estimate):
            return False
        return self._ask_worker(min(a.latex, b.latex), max(a.latex, b.latex))

    def _same_items(self, a: Meaning, b: Meaning) -> bool:
        if len(a.items) != len(b.items):
            return False
        unordered = {a.brackets, b.brackets} <= {"", "{}"}
        if not unordered or (self._question.wants_order and "{}" not in (a.brackets, b.brackets)):
            alike = a.brackets == b.brackets or not a.brackets or not b.brackets
            return alike and all(map(self.same, a.items, b.items))
        unmatched = list(b.items)
        for item in a.items:
            partner = next((other for other in unmatched if self.same(item, other)), None)
            if not partner:
                return False
            unmatched.remove(partner)
        return True

    def _ask_worker(self, a: str, b: str) -> bool:
        if (a, b) not in self._verdicts and self._seconds_left > MIN_SECONDS:
            # Time spent waiting for the worker is not charged, or the load from other requests would change
            # this request's result.
            verdict, seconds = WORKER.equal(a, b, self._seconds_left)
            self._seconds_left -= seconds
            if verdict is not None:
                self._verdicts[a, b] = verdict
        self.unfinished += (a, b) not in self._verdicts
        return self._verdicts.get((a, b), False)


def _grouping_order(spelling: tuple[Meaning, list[int]]) -> tuple[bool, int, str]:
    """Sort answers with a unit first, and then the more frequent ones."""
    meaning, indexes = spelling
    return not meaning.unit, -len(indexes), meaning.shown
