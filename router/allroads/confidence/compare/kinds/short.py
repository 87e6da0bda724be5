"""Short answers, by their value and by whatever else is said of it."""

import re
from collections.abc import Container, Iterable, Sequence
from functools import cache

from propcache.api import cached_property

from allroads.confidence.answers import AnswerReader
from allroads.confidence.answers.marked import FoundAnswer
from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning
from allroads.confidence.compare.base import Comparer, ParsedReply, Reading
from allroads.confidence.compare.claims.agreement import Strictness, agree, contradict, overlap
from allroads.confidence.compare.claims.terms import Claims, uncited
from allroads.confidence.compare.exact_wording import ExactWording
from allroads.confidence.compare.kinds.marked_value import conflict, is_disowned, is_qualified
from allroads.confidence.compare.kinds.short_answer import IT, Short
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.words import stems

_SPACING = re.compile(r"[\s*·]")
_LETTERS = re.compile(r"\b[A-J]\b")


class ShortComparer(Comparer[Short]):
    kind = Kind.SHORT_ANSWER

    def __init__(self, asked: RequestView, pattern: str | None) -> None:
        self.reader = AnswerReader(asked.question, pattern)
        self._question = asked.question
        self._claims = cache(Claims)
        self._wording = ExactWording(asked)
        self._answers: dict[str, Short] = {}
        self._disowned: dict[Short, bool] = {}

    def read(self, reply: ParsedReply) -> Reading[Short] | None:
        # Code may be the working of a sum, but never its answer.
        has_code = any(block.language not in ("", "json") for block in reply.blocks)
        found = self.reader.find(uncited(reply.outside if has_code else reply.text.replace("```", "\n")))
        return found and self._reading(found, reply.text, reply.outside if has_code else reply.text)

    def given(self, answer: str, working: str = "") -> Reading[Short]:
        """A text that is known to be an answer, and nothing else."""
        meaning = self._question.meaning(answer) or Meaning("text", answer, answer.strip())
        return self._reading(FoundAnswer(meaning, answer), working)

    def difference(self, a: Short, b: Short) -> str | None:
        first, second = a.found, b.found
        is_same = first == second or (
            self.reader.same(first.meaning, second.meaning)
            and not (first.unused - second.unused and second.unused - first.unused)
            and self._marks_all_of(first, second)
            and self._marks_all_of(second, first)
            and (self._say_the_same(a, b) or self._both_stand(a, b))
            and self._is_disowned(a) == self._is_disowned(b)
            and not self.differ_in_form(a, b)
        )
        return None if is_same else ""

    def differ_in_form(self, a: Short, b: Short) -> bool:
        """Whether two equal answers are written differently, in a way that the request is about."""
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

    def states(self, reply: Short, truth: Short) -> bool:
        """A truth that is a bare value asks for no more than that value."""
        is_bare = all(term.key == IT for term in truth.rest.terms) and not truth.found.earlier
        return (
            self.reader.same(reply.found.meaning, truth.found.meaning)
            if is_bare
            else self.difference(reply, truth) is None
        )

    def similarity(self, a: Short, b: Short) -> float:
        """Part of a name bears out the name, but a number that is nearly right is wrong."""
        first, second = a.found.meaning, b.found.meaning
        if first.kind == second.kind == "text":
            return overlap(self._claims(first.shown), self._claims(second.shown))
        return 0.5 * (first.key == second.key)

    def shortlists(self, values: Sequence[Short]) -> Iterable[list[int]]:
        return self.reader.group([value.found.meaning for value in values])

    def _reading(self, found: FoundAnswer, text: str, words: str = "") -> Reading[Short]:
        """`words` is the reply without its code."""
        said = "; ".join(
            [*(each.shown for each in reversed(found.earlier)), found.said[:MAX_ANSWER_CHARS].strip()]
        )
        # Samples often end in the very same words, which are then read once.
        value = self._answers.get(found.said)
        if not value or value.found != found:
            value = self._answers[found.said] = Short(found, self._question, self._claims)
        # A lone surrogate could not be written to JSON or to the log.
        shown, in_full = value.shown.encode(errors="replace").decode(), said.encode(errors="replace").decode()
        set_aside = value.set_aside(words) if words else ""
        return Reading(self.kind, shown, value, working=text, set_aside=set_aside, in_full=in_full)

    def _marks_all_of(self, own: FoundAnswer, other: FoundAnswer) -> bool:
        marked = (own.meaning, *own.earlier)
        return all(any(self.reader.same(part, each) for each in marked) for part in other.earlier)

    def _differ_in_notation(self, a: Short, b: Short) -> bool:
        """Whether one amount is written in two ways, where the request sets a notation or a unit."""
        question = self._question
        if question.demands.notation and not question.choices.options and a.notation != b.notation:
            return True
        units = {quantity.unit for each in (a, b) if (quantity := each.found.meaning.quantity)}
        sizes = {unit.size for unit in units if unit}
        return len(sizes) > 1 and question.unit in units

    def _both_stand(self, a: Short, b: Short) -> bool:
        """Whether a value that is marked in a sentence is the other reply's, and is not qualified."""
        if not (a.marked or b.marked) or not (self._stands_alone(a, b) and self._stands_alone(b, a)):
            return False
        ours, theirs = (each.marked or each.in_sentence for each in (a, b))
        return not (ours and theirs and conflict(ours, theirs, self._question))

    def _is_disowned(self, answer: Short) -> bool:
        if answer not in self._disowned:
            marked = answer.marked
            self._disowned[answer] = bool(
                marked and is_disowned(marked, self._question, lambda: self._asked_words)
            )
        return self._disowned[answer]

    def _stands_alone(self, own: Short, other: Short) -> bool:
        """Whether an answer says no more than its bare value would."""
        if not own.marked:
            return self._say_the_same(own, self.given(own.found.meaning.shown).value)
        known = {*self._asked_claims.counts, *other.rest.counts}
        return own.later_terms <= known and not is_qualified(own.marked, self._question, self._asked_words)

    def _say_the_same(self, first: Short, second: Short) -> bool:
        a, b = first.rest, second.rest
        if a.terms == b.terms and [*a.sides] == [*b.sides] and a.names == b.names:
            return True
        if first.found.meaning.kind == "verdict":
            return (
                agree(a, b, Strictness.ANSWER, self._asked)
                if a.terms and b.terms
                else not (a.terms or b.terms)
            )
        (before_a, after_a), (before_b, after_b) = self._extras(a, b), self._extras(b, a)
        # The words that lead up to a value may be left out. Those after it are its unit or its condition.
        unit_a, unit_b = bool(first.found.meaning.unit), bool(second.found.meaning.unit)
        if (before_a and before_b) or ((after_a or unit_a > unit_b) and (after_b or unit_b > unit_a)):
            return False
        leading = [(own, key) for own, keys in ((a, before_a), (b, before_b)) for key in keys]
        is_english = self._asked_claims.is_english
        return (
            all(key in self._asked for key in (*after_a, *after_b))
            and all(
                key in self._asked or not key[1:] or (is_english and not own.sorts[key])
                for own, key in leading
            )
            and not contradict(a, b, self._asked)
        )

    @staticmethod
    def _extras(own: Claims, other: Claims) -> tuple[list[str], list[str]]:
        """The terms that only one has: before the value, and after it."""
        keys = [term.key for term in own.terms]
        place = keys.index(IT) if IT in keys else 0
        before, after = (
            [key for key in side if key != IT and key not in other.counts]
            for side in (keys[:place], keys[place:])
        )
        return before, after

    @cached_property
    def _asked_claims(self) -> Claims:
        return Claims(self._question.text[-4 * MAX_ANSWER_CHARS :])

    @cached_property
    def _asked_words(self) -> set[str]:
        """With the words that its terms leave out, such as units."""
        return stems(self._question.text) | self._asked_claims.counts.keys()

    @property
    def _asked(self) -> Container[str]:
        return self._asked_claims.counts
