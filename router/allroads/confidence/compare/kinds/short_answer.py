"""A short answer, together with what its reply says around it apart from working.

"18 apples" and "at most 18" have the same value, so the words around a value have to be compared too.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

from propcache.api import cached_property

from allroads.confidence.answers.found import FoundAnswer
from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim, without_hedge
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import JUDGEMENT
from allroads.confidence.compare.claims.terms import Claims, Term
from allroads.confidence.compare.kinds.marked_value import MarkedValue, marked_value
from allroads.confidence.text.dates import mentioned_dates
from allroads.confidence.text.lexicon import REJECTION
from allroads.confidence.text.markup import plain
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.quantities import opening_quantity
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.words import TermKind, stems

VALUE_MARK = "<it>"
"""Replaces the value in the text around it."""
_WORKING = re.compile(
    r"= ?\\?[-$]{0,2}\d|\d ?[+*×÷] ?\d|^\W*(?:th(?:is|at) is (?:because|how)|step \d)", re.IGNORECASE
)
_CONDITION = re.compile(r"\b(?:but|only|unless|if|except|provided|assuming|as long as)\b", re.IGNORECASE)
_EXPLAINS = re.compile(r"\W*(?:explanation|reason(?:ing)?|working|solution)\W{0,2}:", re.IGNORECASE)
_REASON = re.compile(r",? \(?(?:because|since)\b.*|\([^()]*\d ?[-+*/×÷=] ?\d[^()]*\)", re.IGNORECASE)
_OPENING_REASON = re.compile(r"\A\W*(?:since|because|as)\b(?:[^,]|,\d)*, ", re.IGNORECASE)
_ATTAINED = re.compile(r",? (?:which )?(?:is )?(?:occurs|occurring|attained|achieved) (?:at|when)\b.*")
_CALCULATION = re.compile(r"[\d$(][\d$%(),.+*/×÷x -]{0,120}(?:[a-z]+ )?= ")
_SUBJECT = re.compile(r"\b[a-zA-Z] ?=")
_MARKUP = re.compile(r"\\[a-zA-Z]+|[{}=]")
_NOT_COUNTED = re.compile(r"\\[a-zA-Z]+|\b(?:or|[a-zA-Z])\b|[\W\d_]")
_BOLD_NUMBER = re.compile(r"\*\*[^*\d]{0,3}\d[^*]{0,30}\*\*")
_FRACTION = re.compile(r"\\frac\{ ?(\d+) ?\}\{ ?(\d+) ?\}")
_NOTATION = re.compile(r"(?:[$€£¥₹] ?)?\d+(?:[,./:-]\d+| ?[×x] ?10)*(?: ?%)?")
_LETTER = re.compile(r"[^\W\d]")
_MAX_SHOWN_WORDS = 4
# Words that the result of any word problem may have, and which therefore make no difference.
_RESULT_WORDS = stems("total left remaining number amount final result equal equals now sum all")


@dataclass(frozen=True, eq=False)
class ShortAnswer:
    """The value that `ShortComparer` compares. Each property is read from the reply on first use."""

    found: FoundAnswer
    question: Question
    claims: Callable[[str], Claims]
    """Reads a text. It is cached for the request, since samples repeat each other."""

    @cached_property
    def rest(self) -> Claims:
        """The claims around the value and after it, without any working."""
        if self._is_an_offered_answer:
            return self.claims("")
        meaning, statement = self.found.meaning, self._statements[0]
        claims = self.claims("\n".join([self._around(statement), *self._later_sentences]))
        own = self.claims(meaning.shown).counts if meaning.kind != "verdict" else {}
        terms = [
            Term(VALUE_MARK, TermKind.WORD, t.clause, t.role) if t.key in own else t for t in claims.terms
        ]
        terms = [term for term in terms if term.key not in _RESULT_WORDS]
        return Claims.of(self._without_echo(terms) if meaning.kind == "verdict" else terms, claims)

    @cached_property
    def marked(self) -> MarkedValue | None:
        """`in_sentence`, if a box, bold type or an answer mark shows clearly where the value ends."""
        statement = self._statements[0]
        ends_a_problem = self.question.is_word_problem and (
            self.found.is_marked or _BOLD_NUMBER.search(statement)
        )
        is_marked = ("\\boxed{" in statement or ends_a_problem) and self.found.meaning.kind != "verdict"
        return self.in_sentence if is_marked else None

    @cached_property
    def in_sentence(self) -> MarkedValue | None:
        """The value with the words before and after it, or None if the sentence cannot be split so."""
        statement = self._statements[0]
        # What qualifies a value is known only in English.
        if len(statement) > 2 * MAX_ANSWER_CHARS or self.question.demands.is_foreign:
            return None
        statement = _REASON.sub("", _ATTAINED.sub("", _OPENING_REASON.sub("", statement)))
        return marked_value(statement, self.found.meaning, self.question, self.claims)

    @cached_property
    def later_terms(self) -> set[str]:
        """The terms of the sentences after the one with the value, without any working."""
        own = self.claims(self.found.meaning.shown).counts
        return self.claims("\n".join(self._later_sentences)).counts.keys() - own.keys() - _RESULT_WORDS

    @cached_property
    def notation(self) -> str:
        """How the value is written, with its separators, its zeros, and any currency or percent sign."""
        written = _NOTATION.findall(_FRACTION.sub(r"\1/\2", plain(self._statements[0].rpartition("=")[2])))
        own = [each for each in written if (read := self.question.meaning(each)) and self._has_value(read)]
        return str(own[-1]).replace(" ", "") if own else trim(plain(self._statements[0]))

    @cached_property
    def shown(self) -> str:
        """The value as it is shown, with any word that it needs, such as the "north" of "5 km north"."""
        meaning = self.found.meaning
        if not (meaning.quantity or meaning.items) or not _LETTER.search(self.found.said):
            return meaning.shown
        statement = trim(plain(self._statements[0][:MAX_ANSWER_CHARS]))
        if not self._is_the_value(statement):
            return meaning.shown
        if meaning.items and self.rest.terms:
            return statement
        counted = opening_quantity(without_hedge(statement))
        words = counted[1].strip() if counted and counted[0] == meaning.quantity else ""
        kinds = (
            self.claims(f"{VALUE_MARK} {words}").kinds
            if words.replace(" ", "").isalpha() and words.count(" ") < _MAX_SHOWN_WORDS
            else {}
        )
        is_needed = any(
            kind and key not in (VALUE_MARK, *_RESULT_WORDS) and key.isalpha() for key, kind in kinds.items()
        )
        return f"{meaning.shown} {words}" if is_needed else meaning.shown

    def set_aside(self, reply: str) -> str:
        """Return the reply without the statement of its answer, which is compared separately."""
        if self._is_an_offered_answer or not (statement := self._statements[0]):
            return reply
        before, _, after = reply.rpartition(statement)
        return "\n".join([before, *_REASON.findall(statement), after])

    @cached_property
    def _is_an_offered_answer(self) -> bool:
        """Whether it is one of the question's fixed answers. The text after it can then only justify it."""
        meaning, question = self.found.meaning, self.question
        if meaning.kind == "choice" and question.choices.options:
            return True
        return meaning.shown.lower() in question.fixed_answers and not _CONDITION.search(self._statements[0])

    @cached_property
    def _statements(self) -> list[str]:
        """The sentence that states the value, and those after it."""
        line, _, rest = self.found.said.lstrip("*: \t\r\n").partition("\n")
        return [line, *sentences(rest)] if self._is_the_value(line) else sentences(self.found.said) or [""]

    @cached_property
    def _later_sentences(self) -> list[str]:
        said = takewhile(lambda each: not _EXPLAINS.match(each), self._statements[1:])
        return [each for each in said if not self._is_working(each)]

    def _has_value(self, read: Meaning) -> bool:
        own = self.found.meaning
        return read.key == own.key or (own.estimate is not None and read.estimate == own.estimate)

    def _is_the_value(self, text: str) -> bool:
        whole = self.question.meaning(text) if len(text) <= MAX_ANSWER_CHARS else None
        return whole is not None and whole.key == self.found.meaning.key

    def _around(self, statement: str) -> str:
        """Return the statement with `VALUE_MARK` in place of the value."""
        meaning, text = self.found.meaning, trim(plain(statement))
        if meaning.kind == "verdict" and JUDGEMENT.match(text):
            return JUDGEMENT.sub(VALUE_MARK, text)
        if not self._is_the_value(statement):
            spelled = mentioned_dates(text)[-1:] if meaning.kind == "date" else [meaning.shown]
            for said in spelled * (not meaning.quantity):
                text = re.sub(rf"(?<!\w){re.escape(said)}(?!\w)", VALUE_MARK, text, count=1)
            return _MARKUP.sub(" ", _SUBJECT.sub(" ", _CALCULATION.sub("", _REASON.sub("", text))))
        if meaning.items:
            return " ".join(sorted(_NOT_COUNTED.sub(" ", text).split()))
        subject = _SUBJECT.match(text)
        counted = (
            opening_quantity(without_hedge(text.rpartition("=")[2].strip())) if meaning.quantity else None
        )
        is_counted = counted and counted[0] == meaning.quantity
        variable = f"`{subject[0][0]}` " if subject else ""
        return f"{variable}{VALUE_MARK} {counted[1] if counted and is_counted else ''}"

    def _is_working(self, sentence: str) -> bool:
        """Return whether a sentence calculates, gives a reason, or only repeats the question's numbers."""
        figures, result = numbers_in(sentence), numbers_in(self.found.meaning.shown)
        if figures & result and not result & numbers_in(self._statements[0]):
            return False
        is_recap = figures and figures <= self.question.numbers and self.question.wants_number
        return bool(_WORKING.search(sentence) or (is_recap and not REJECTION.search(sentence)))

    def _without_echo(self, terms: list[Term]) -> list[Term]:
        """Remove the clauses that only restate the question as its answer: "No, 15 is not prime"."""
        asked = self.claims(self.question.text[-MAX_ANSWER_CHARS:]).counts
        is_denial = self.found.meaning.key == ("verdict", "no")
        adding = {
            term.clause for term in terms if term.key not in asked and term.key not in (VALUE_MARK, "not")
        }
        denying = {term.clause for term in terms if term.key == "not"}
        contrary = {term.clause for term in terms if (term.clause in denying) != is_denial}
        return [term for term in terms if term.clause in adding | contrary and term.key != VALUE_MARK]
