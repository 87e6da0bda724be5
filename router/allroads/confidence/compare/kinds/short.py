"""Compares short answers by their value, and by whatever else the reply says about that value."""

import re
from collections.abc import Container, Iterable, Sequence
from functools import cache

from propcache.api import cached_property

from allroads.confidence.answers import AnswerReader
from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning
from allroads.confidence.answers.stated import FoundAnswer
from allroads.confidence.compare.base import Comparer, ParsedReply, Reading
from allroads.confidence.compare.claims.agreement import Strictness, agree, contradict, overlap
from allroads.confidence.compare.claims.terms import Claims, without_citations
from allroads.confidence.compare.kinds.prose import ExactWording
from allroads.confidence.compare.kinds.short_answer import (
    VALUE_MARK,
    ShortAnswer,
    is_not_the_result,
    is_qualified,
    statements_conflict,
)
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.words import stems

_SPACING = re.compile(r"[\s*·]")
_LETTERS = re.compile(r"\b[A-J]\b")


class ShortComparer(Comparer[ShortAnswer]):
    """The comparer for replies that have a final answer, such as a number, an option or a name."""

    kind = Kind.SHORT_ANSWER

    def __init__(self, request: RequestView, pattern: str | None) -> None:
        self.reader = AnswerReader(request.question, pattern)
        self._question = request.question
        self._claims = cache(Claims)
        self._wording = ExactWording(request)
        self._answers: dict[str, ShortAnswer] = {}
        self._non_results: dict[ShortAnswer, bool] = {}

    def read(self, reply: ParsedReply) -> Reading[ShortAnswer] | None:
        # Leave code blocks out of the search, since code is never a short answer itself.
        has_code = any(block.language not in ("", "json") for block in reply.blocks)
        found = self.reader.find(
            without_citations(reply.outside if has_code else reply.text.replace("```", "\n"))
        )
        return found and self._build_reading(found, reply.text, reply.outside if has_code else reply.text)

    def read_given(self, answer: str, working: str = "") -> Reading[ShortAnswer]:
        """Read a text that is already known to be an answer and nothing else."""
        meaning = self._question.meaning(answer) or Meaning("text", answer, answer.strip())
        return self._build_reading(FoundAnswer(meaning, answer), working)

    def difference(self, a: ShortAnswer, b: ShortAnswer) -> str | None:
        first, second = a.found, b.found
        is_same = first == second or (
            self.reader.same(first.meaning, second.meaning)
            and not (first.unused - second.unused and second.unused - first.unused)
            and self._marks_earlier_answers_of(first, second)
            and self._marks_earlier_answers_of(second, first)
            and (self._say_the_same(a, b) or self._are_both_unqualified(a, b))
            and self._is_not_the_result(a) == self._is_not_the_result(b)
            and not self.differ_in_form(a, b)
        )
        return None if is_same else ""

    def differ_in_form(self, a: ShortAnswer, b: ShortAnswer) -> bool:
        """Return whether two equal answers are written differently, in a way that the request is about."""
        question, first, second = self._question, a.found.meaning, b.found.meaning
        demands = question.demands
        if first.kind in ("number", "date") and self._differ_in_notation(a, b):
            return True
        if first.kind == "formula" and demands.algebraic_form:
            # The same symbols in another order are the same form.
            return sorted(_SPACING.sub("", first.shown)) != sorted(_SPACING.sub("", second.shown))
        if first.kind == "choice" and "," in first.shown and not question.choices.options:
            # With no options to choose from, "A, C, B" may be a path.
            return question.wants_order and _LETTERS.findall(a.found.said) != _LETTERS.findall(b.found.said)
        if first.kind != "text" and (question.is_closed or demands.is_foreign):
            return False
        is_word = " " not in first.shown + second.shown and first.kind in ("text", "verdict")
        if is_word and first.shown != second.shown:
            are_both_offered = first.shown in question.asking and second.shown in question.asking
            if are_both_offered or (demands.computing and not question.wants_label):
                return True
        is_asked = question.is_closed or question.asks_for_a_fact or "?" in question.text
        return self._wording.differs(a.found.said, b.found.said, is_answer=is_asked or first.kind != "text")

    def matches_truth(self, reply: ShortAnswer, truth: ShortAnswer) -> bool:
        """Return whether a reply gives the true answer. If that is a bare value, only the value counts."""
        is_bare = all(term.key == VALUE_MARK for term in truth.other_claims.terms) and not truth.found.earlier
        return (
            self.reader.same(reply.found.meaning, truth.found.meaning)
            if is_bare
            else self.difference(reply, truth) is None
        )

    def similarity(self, a: ShortAnswer, b: ShortAnswer) -> float:
        """Give partial support for part of a name, but none for a number that is nearly right."""
        first, second = a.found.meaning, b.found.meaning
        if first.kind == second.kind == "text":
            return overlap(self._claims(first.shown), self._claims(second.shown))
        return 0.5 * (first.key == second.key)

    def shortlists(self, values: Sequence[ShortAnswer]) -> Iterable[list[int]]:
        return self.reader.group([value.found.meaning for value in values])

    def _build_reading(self, found: FoundAnswer, text: str, words: str = "") -> Reading[ShortAnswer]:
        """Build the reading. `text` is the whole reply, and `words` is the reply without its code."""
        said = "; ".join(
            [*(each.shown for each in reversed(found.earlier)), found.said[:MAX_ANSWER_CHARS].strip()]
        )
        # Samples often state their answer in the very same words, so reuse the `ShortAnswer` for those.
        value = self._answers.get(found.said)
        if not value or value.found != found:
            value = self._answers[found.said] = ShortAnswer(found, self._question, self._claims)
        # A lone surrogate could not be written to JSON or to the log.
        shown, in_full = value.shown.encode(errors="replace").decode(), said.encode(errors="replace").decode()
        set_aside = value.set_aside(words) if words else ""
        return Reading(self.kind, shown, value, working=text, set_aside=set_aside, in_full=in_full)

    def _marks_earlier_answers_of(self, own: FoundAnswer, other: FoundAnswer) -> bool:
        """Return whether `own` also marks each of the earlier answers that `other` marks."""
        marked = (own.meaning, *own.earlier)
        return all(any(self.reader.same(part, each) for each in marked) for part in other.earlier)

    def _differ_in_notation(self, a: ShortAnswer, b: ShortAnswer) -> bool:
        """Return whether one amount is written in two ways, where the request sets a notation or a unit."""
        question = self._question
        if question.demands.notation and not question.choices.options and a.notation != b.notation:
            return True
        units = {quantity.unit for each in (a, b) if (quantity := each.found.meaning.quantity)}
        sizes = {unit.size for unit in units if unit}
        return len(sizes) > 1 and question.unit in units

    def _are_both_unqualified(self, a: ShortAnswer, b: ShortAnswer) -> bool:
        """Return whether two differently worded statements of a value both mean just that value.

        At least one of them must mark where its value ends, as a box does.
        """
        if not (a.marked or b.marked) or not (self._is_unqualified(a, b) and self._is_unqualified(b, a)):
            return False
        ours, theirs = (each.marked or each.in_sentence for each in (a, b))
        return not (ours and theirs and statements_conflict(ours, theirs, self._question))

    def _is_not_the_result(self, answer: ShortAnswer) -> bool:
        if answer not in self._non_results:
            marked = answer.marked
            self._non_results[answer] = bool(
                marked and is_not_the_result(marked, self._question, lambda: self._question_words)
            )
        return self._non_results[answer]

    def _is_unqualified(self, own: ShortAnswer, other: ShortAnswer) -> bool:
        """Return whether an answer says no more than its bare value would."""
        if not own.marked:
            return self._say_the_same(own, self.read_given(own.found.meaning.shown).value)
        known = {*self._question_claims.counts, *other.other_claims.counts}
        return own.later_terms <= known and not is_qualified(own.marked, self._question, self._question_words)

    def _say_the_same(self, first: ShortAnswer, second: ShortAnswer) -> bool:
        """Return whether the words around two equal values are the same, apart from harmless additions."""
        a, b = first.other_claims, second.other_claims
        if a.terms == b.terms and [*a.sides] == [*b.sides] and a.names == b.names:
            return True
        if first.found.meaning.kind == "verdict":
            return (
                agree(a, b, Strictness.ANSWER, self._question_terms)
                if a.terms and b.terms
                else not (a.terms or b.terms)
            )
        (before_a, after_a), (before_b, after_b) = self._extra_terms(a, b), self._extra_terms(b, a)
        # They differ if both add words before the value, or both add words or a unit after it. One-sided
        # additions are checked below.
        unit_a, unit_b = bool(first.found.meaning.unit), bool(second.found.meaning.unit)
        if (before_a and before_b) or ((after_a or unit_a > unit_b) and (after_b or unit_b > unit_a)):
            return False
        leading = [(own, key) for own, keys in ((a, before_a), (b, before_b)) for key in keys]
        is_english = self._question_claims.is_english
        return (
            all(key in self._question_terms for key in (*after_a, *after_b))
            and all(
                key in self._question_terms or not key[1:] or (is_english and not own.kinds[key])
                for own, key in leading
            )
            and not contradict(a, b, self._question_terms)
        )

    @staticmethod
    def _extra_terms(own: Claims, other: Claims) -> tuple[list[str], list[str]]:
        """Return the terms that only `own` has: those before the value, and those after it."""
        keys = [term.key for term in own.terms]
        place = keys.index(VALUE_MARK) if VALUE_MARK in keys else 0
        before, after = (
            [key for key in side if key != VALUE_MARK and key not in other.counts]
            for side in (keys[:place], keys[place:])
        )
        return before, after

    @cached_property
    def _question_claims(self) -> Claims:
        return Claims(self._question.text[-4 * MAX_ANSWER_CHARS :])

    @cached_property
    def _question_words(self) -> set[str]:
        """The question's terms, and also the words that are not terms, such as units."""
        return stems(self._question.text) | self._question_claims.counts.keys()

    @property
    def _question_terms(self) -> Container[str]:
        return self._question_claims.counts
