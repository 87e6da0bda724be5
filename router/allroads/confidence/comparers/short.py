"""Short answers: the value that a reply states, and whatever else it says that is not working."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from allroads.confidence.answers import AnswerReader, values
from allroads.confidence.answers.dates import mentioned_dates
from allroads.confidence.answers.markup import plain
from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim, unhedged
from allroads.confidence.answers.quantities import opening_quantity
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.sentences import JUDGEMENT, NEGATION, sentences
from allroads.confidence.answers.statements import Found
from allroads.confidence.asked import Asked
from allroads.confidence.claims import (
    Claims,
    Sort,
    Strictness,
    Term,
    agree,
    contradict,
    overlap,
    stems,
    uncited,
)
from allroads.confidence.comparers.base import Comparer, Reading
from allroads.confidence.comparers.reply import Reply
from allroads.confidence.samples import Kind

_IT = "<it>"
"""Stands for the value in what is said around it."""
_WORKING = re.compile(
    r"= ?\\?[-$]{0,2}\d|\d ?[+*×÷] ?\d"
    r"|^\W*(?:because|since|th(?:is|at) is (?:because|how|the)|check|step \d)",
    re.IGNORECASE,
)
_EXPLAINS = re.compile(r"\W*(?:explanation|reason(?:ing)?|working|solution)\W{0,2}:", re.IGNORECASE)
_REASON = re.compile(r",? \(?(?:because|since)\b.*|\([^()]*\d ?[-+*/×÷=] ?\d[^()]*\)", re.IGNORECASE)
_SUM = re.compile(r"[\d$(][\d$%(),.+*/×÷x -]{0,120}(?:[a-z]+ )?= ")
_SUBJECT = re.compile(r"\b[a-zA-Z] ?=")
_MARKUP = re.compile(r"\\[a-zA-Z]+|[{}=]")
_NOT_COUNTED = re.compile(r"\\[a-zA-Z]+|\b(?:or|[a-zA-Z])\b|[\W\d_]")
_MOST_SHOWN_WORDS = 4
# Every sum ends in such words.
_OF_A_RESULT = stems("total left remaining number amount final result equal equals now sum all")


@dataclass(frozen=True)
class Short:
    found: Found
    question: Question

    @cached_property
    def rest(self) -> Claims:
        """What is said around the value, but for working."""
        meaning, question = self.found.meaning, self.question
        statement, *after = self._statements
        # Where the question fixes the possible answers, what follows one can only be the case for it.
        if meaning.shown.lower() in question.fixed_answers or (
            meaning.kind == "choice" and question.choices.options
        ):
            return Claims("")
        after = [
            each
            for each in takewhile(lambda each: not _EXPLAINS.match(each), after)
            if not self._is_working(each)
        ]
        claims = Claims("\n".join([self._around(statement), *after]))
        own = Claims(meaning.shown).counts if meaning.kind != "verdict" else {}
        terms = [Term(_IT, Sort.WORD, t.clause, t.role) if t.key in own else t for t in claims.terms]
        terms = [term for term in terms if term.key not in _OF_A_RESULT]
        return Claims.of(self._without_echo(terms) if meaning.kind == "verdict" else terms, claims)

    @cached_property
    def shown(self) -> str:
        """The value, with a direction or a condition that it makes no sense without."""
        meaning, statement = self.found.meaning, trim(plain(self._statements[0][:MAX_ANSWER_CHARS]))
        if not self._is_the_value(statement):
            return meaning.shown
        if meaning.items and self.rest.terms:
            return statement
        counted = opening_quantity(unhedged(statement))
        words = counted[1].strip() if counted and counted[0] == meaning.quantity else ""
        sorts = (
            Claims(f"{_IT} {words}").sorts
            if words.replace(" ", "").isalpha() and words.count(" ") < _MOST_SHOWN_WORDS
            else {}
        )
        is_needed = any(
            sort and key not in (_IT, *_OF_A_RESULT) and key.isalpha() for key, sort in sorts.items()
        )
        return f"{meaning.shown} {words}" if is_needed else meaning.shown

    @cached_property
    def _statements(self) -> list[str]:
        line, _, rest = self.found.said.lstrip("*: \t\r\n").partition("\n")
        return [line, *sentences(rest)] if self._is_the_value(line) else sentences(self.found.said) or [""]

    def _is_the_value(self, text: str) -> bool:
        whole = self.question.meaning(text) if len(text) <= MAX_ANSWER_CHARS else None
        return whole is not None and whole.key == self.found.meaning.key

    def _around(self, statement: str) -> str:
        """The statement, with a mark in place of the value."""
        meaning, text = self.found.meaning, trim(plain(statement))
        if meaning.kind == "verdict" and JUDGEMENT.match(text):
            return JUDGEMENT.sub(_IT, text)
        if not self._is_the_value(statement):
            spelled = mentioned_dates(text)[-1:] if meaning.kind == "date" else [meaning.shown]
            for said in spelled * (not meaning.quantity):
                text = re.sub(rf"(?<!\w){re.escape(said)}(?!\w)", _IT, text, count=1)
            return _MARKUP.sub(" ", _SUBJECT.sub(" ", _SUM.sub("", _REASON.sub("", text))))
        if meaning.items:
            return " ".join(sorted(_NOT_COUNTED.sub(" ", text).split()))
        subject = _SUBJECT.match(text)
        counted = opening_quantity(unhedged(text.rpartition("=")[2].strip())) if meaning.quantity else None
        is_counted = counted and counted[0] == meaning.quantity
        return (
            f"{f'`{subject[0][0]}` ' if subject else ''}{_IT} {counted[1] if counted and is_counted else ''}"
        )

    def _is_working(self, sentence: str) -> bool:
        """It holds a sum, gives a reason, or only goes over the figures that the question gave."""
        figures, result = values(sentence), values(self.found.meaning.shown)
        if figures & result and not result & values(self._statements[0]):
            return False
        is_recap = figures and figures <= self.question.numbers and self.question.wants_number
        return bool(_WORKING.search(sentence) or (is_recap and not NEGATION.search(sentence)))

    def _without_echo(self, terms: list[Term]) -> list[Term]:
        """Without the clauses that only turn the question into its answer: "No, 15 is not prime"."""
        asked = Claims(self.question.text[-MAX_ANSWER_CHARS:]).counts
        is_denial = self.found.meaning.key == ("verdict", "no")
        adding = {term.clause for term in terms if term.key not in asked and term.key not in (_IT, "not")}
        denying = {term.clause for term in terms if term.key == "not"}
        contrary = {term.clause for term in terms if (term.clause in denying) != is_denial}
        return [term for term in terms if term.clause in adding | contrary and term.key != _IT]


class ShortComparer(Comparer[Short]):
    kind = Kind.SHORT_ANSWER

    def __init__(self, asked: Asked, pattern: str | None) -> None:
        self.reader = AnswerReader(asked.question, pattern)
        self._question = asked.question

    def read(self, reply: Reply) -> Reading[Short] | None:
        # Code may be the working of a sum, but never its answer.
        has_code = any(block.language not in ("", "json") for block in reply.blocks)
        found = self.reader.find(uncited(reply.outside if has_code else reply.text.replace("```", "\n")))
        return found and self._reading(found, reply.text)

    def given(self, answer: str, working: str = "") -> Reading[Short]:
        """A text that is known to be an answer, and nothing else."""
        meaning = self._question.meaning(answer) or Meaning("text", answer, answer.strip())
        return self._reading(Found(meaning, answer), working)

    def difference(self, a: Short, b: Short) -> str | None:
        first, second = a.found, b.found
        is_same = first == second or (
            self.reader.same(first.meaning, second.meaning)
            and self._marks_all_of(first, second)
            and self._marks_all_of(second, first)
            and self._say_the_same(a, b)
        )
        return None if is_same else ""

    def states(self, reply: Short, truth: Short) -> bool:
        """A truth that is a bare value asks for no more than that value."""
        is_bare = all(term.key == _IT for term in truth.rest.terms) and not truth.found.earlier
        return (
            self.reader.same(reply.found.meaning, truth.found.meaning)
            if is_bare
            else self.difference(reply, truth) is None
        )

    def similarity(self, a: Short, b: Short) -> float:
        """Part of a name bears out the name, but a number that is nearly right is wrong."""
        first, second = a.found.meaning, b.found.meaning
        if first.kind == second.kind == "text":
            return overlap(Claims(first.shown), Claims(second.shown))
        return 0.5 * (first.key == second.key)

    def shortlists(self, values: Sequence[Short]) -> Iterable[list[int]]:
        return self.reader.group([value.found.meaning for value in values])

    def _reading(self, found: Found, text: str) -> Reading[Short]:
        said = "; ".join(
            [*(each.shown for each in reversed(found.earlier)), found.said[:MAX_ANSWER_CHARS].strip()]
        )
        value = Short(found, self._question)
        shown, in_full = (each.encode(errors="replace").decode() for each in (value.shown, said))
        return Reading(self.kind, shown, value, working=text, in_full=in_full)

    def _marks_all_of(self, own: Found, other: Found) -> bool:
        marked = (own.meaning, *own.earlier)
        return all(any(self.reader.same(part, each) for each in marked) for part in other.earlier)

    def _say_the_same(self, first: Short, second: Short) -> bool:
        a, b = first.rest, second.rest
        if a.terms == b.terms and a.sides == b.sides and a.names == b.names:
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
        place = keys.index(_IT) if _IT in keys else 0
        before, after = (
            [key for key in side if key != _IT and key not in other.counts]
            for side in (keys[:place], keys[place:])
        )
        return before, after

    @cached_property
    def _asked_claims(self) -> Claims:
        return Claims(self._question.text[-4 * MAX_ANSWER_CHARS :])

    @property
    def _asked(self) -> Container[str]:
        return self._asked_claims.counts
