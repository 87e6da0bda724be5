"""A short answer, together with what its reply says around it apart from working.

"18 apples" and "at most 18" have the same value, so the words around a value have to be compared too. Where
a value is marked in a sentence, as by a box, the other words count only if they qualify it.
"""

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from itertools import takewhile

from propcache.api import cached_property

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, trim, without_hedge
from allroads.confidence.answers.question import Question
from allroads.confidence.answers.stated import JUDGEMENT, FoundAnswer
from allroads.confidence.compare.claims.terms import COPULA, Claims, Term
from allroads.confidence.text.dates import mentioned_dates
from allroads.confidence.text.lexicon import REJECTION
from allroads.confidence.text.markup import strip_formatting, text_in_braces
from allroads.confidence.text.numbers import DIGITS, numbers_in
from allroads.confidence.text.quantities import Quantity, Unit, opening_quantity, read_quantity
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.words import TermKind, stems

_PLACEHOLDER = "\ue000"
_NAMED_SUBJECT = re.compile(r"[A-Z][a-z]+(?<!ing)(?=[ '])")
_CURRENCY = re.compile(r"[$€£¥₹]$")
_RATE = re.compile(r"(?:\b(?:per|each|every|apiece)\b|/|\ban?(?= (?:hour|day|week|month|year)\b)) ?(\w*)")
_ARITHMETIC = re.compile(r" ?(?:[-+*×÷^!²³]|\\|(?:squared|cubed|times|plus|minus|and an?|or)\b)")
_PERIODS = {
    "hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month", "yearly": "year",
    "annual": "year",
}  # fmt: skip
_TIME_UNITS = stems(" ".join(_PERIODS.values()))
_ASKS_FOR_A_RATE = re.compile(r"\b(?:speed|rate|each|average|fast|pace)\b")
# The next two patterns find words that change a value: "half of" before it, and "cartons of" after it.
_CHANGES_THE_VALUE = re.compile(
    r"(?:-|\bup to|(?:\b(?:half|third|quarter|fraction|part|percent|upwards|excess|multiple|out|top)s?|%)"
    r" of)[ *$]*$"
)
_CONTAINER = re.compile(r"[ *$]*([a-z]{3,}?)e?s of\b")
_PLURAL = re.compile(r"[ *$]*[a-z]{2,}[^isu\W]s\b")
_COUNTED = re.compile(r"\b[Hh]ow many (?:more |fewer |total )?(?!does)(\w+s)\b")
_CONDITIONS = stems("if unless but except or not plus another")
"""These qualify a value, unless the words that follow them come from the question."""
_LATER_CONDITIONS = stems("only before after until when while")
"""These qualify a value if they follow it, as in "before tax". Before it, they only recap the working."""
_BOUNDS = stems("over under more less least most within minus negative nearly almost twice double half but")
"""These qualify a value that comes right after them."""
_RETRACTIONS = stems(
    "mistake mistaken error wrong incorrect trap tempting instead debt careless short shy too guess"
)
"""These say that the value is not the result."""
_HARMLESS = _LATER_CONDITIONS | stems(
    "need all some out up off over more still both full extra again even left since already "
    f"maximum minimum least most {' '.join(_PERIODS)}"
)
"""These are qualifiers elsewhere, but are ordinary in the result of a word problem."""


@dataclass(frozen=True, slots=True)
class MarkedValue:
    """A sentence, split at its value."""

    before: Sequence[Term]
    after: Sequence[Term]
    """The terms that follow the value and its unit."""
    quantity: Quantity | None
    """The value with any unit that stands outside the mark."""
    rates: frozenset[str]
    """The periods or things that it is counted by, such as "week" in "per week"."""
    subject: frozenset[str]
    """The word that opens the sentence, if it may be a name."""
    counts_plural: bool
    """Whether a plural follows a value that has no unit."""

    @property
    def unit(self) -> Unit | None:
        return self.quantity.unit if self.quantity else None

    @property
    def counted(self) -> str:
        """The word that follows a value with no unit."""
        return self.after[0].key if self.after and not (self.unit or self.after[0].role) else ""

    @property
    def names(self) -> list[str]:
        return [term.key for term in self.terms if term.kind == TermKind.NAME or term.key in self.subject]

    @property
    def terms(self) -> list[Term]:
        return [*self.before, *self.after]


def split_at_value(
    statement: str, meaning: Meaning, question: Question, claims: Callable[[str], Claims]
) -> MarkedValue | None:
    """Split a statement at its value.

    Return None if a word beside it changes the value, as "million" does.
    """
    if not (span := _span_of_box(statement) or _span_of_number(statement, meaning)):
        return None
    text = strip_formatting(f"{statement[: span[0]]}{_PLACEHOLDER}{statement[span[1] :]}")
    before, _, after = text.replace("*" + _PLACEHOLDER + "*", _PLACEHOLDER).partition(_PLACEHOLDER)
    before, quantity, following = before.rstrip(), meaning.quantity, after
    if _CHANGES_THE_VALUE.search(before) or _ARITHMETIC.match(after):
        return None
    # "7 cartons of eggs" is not 7 eggs, unless the question counts cartons.
    if (container := _CONTAINER.match(after)) and container[1] not in question.lowered:
        return None
    if quantity:
        currency = _CURRENCY.search(before)
        before = before[: currency.start()] if currency else before
        # The value has been cut out of the text, so put a 1 in its place to parse the unit that follows.
        one, after = read_quantity(f"{currency[0] if currency else ''}1{after}") or (None, after)
        if not one or one.value != 1:
            return None
        quantity = Quantity(quantity.value, quantity.unit or one.unit)
    rates = _rates_in(following)
    subject = frozenset(stems(opening[0]) if (opening := _NAMED_SUBJECT.match(before)) else ())
    counts_plural = bool(_PLURAL.match(after)) and not (quantity and quantity.unit)
    lead_in = before.rpartition("=")[0].partition("=")[0] if "=" in before else before
    return MarkedValue(
        claims(lead_in).terms, claims(f"it {after}").terms, quantity, rates, subject, counts_plural
    )


def is_qualified(value: MarkedValue, question: Question, asked: Set[str]) -> bool:
    """Return whether the sentence limits, denies or conditions its value, or uses a unit not asked for."""
    terms, unit = value.terms, value.unit
    if unit and question.unit and unit.dimension == question.unit.dimension and unit != question.unit:
        return True
    if unit and unit.symbol == "%" and not question.wants_percent:
        return True
    if value.counted in stems("more") and stems("more need left").isdisjoint(asked):
        return True
    if any(term.key in _BOUNDS and term.key not in asked for term in value.before[-1:]):
        return True
    if any(term.kind == TermKind.NUMBER and term.key not in asked for term in value.after):
        return True
    for place, term in enumerate(terms):
        if term.key in _CONDITIONS or (term.key in _LATER_CONDITIONS and place >= len(value.before)):
            side = value.before[place:] if place < len(value.before) else terms[place:]
            introduced = [each for each in side if each.clause == term.clause]
            if any(each.key not in asked for each in introduced[term.kind != TermKind.NEGATION :]):
                return True
        elif term.kind == TermKind.QUALIFIER and term.key not in asked and term.key not in _HARMLESS:
            return True
    return False


def is_not_the_result(value: MarkedValue, question: Question, asked: Callable[[], Set[str]]) -> bool:
    """Return whether the sentence calls its value a mistake, or counts something that was not asked for.

    `asked` returns the question's words. It is a function because they are seldom needed.
    """
    said = {term.key for term in value.terms}
    if said & _RETRACTIONS and (said & _RETRACTIONS) - asked():
        return True
    if value.rates:
        asked_rates = _rates_in(question.asking) & _TIME_UNITS
        is_any_rate_due = _ASKS_FOR_A_RATE.search(question.asking) and not asked_rates
        if not (value.rates <= stems(question.asking) | asked_rates or is_any_rate_due):
            return True
    # If the question asks "How many muffins?", then "24 boxes" counts the wrong thing.
    wanted = value.counts_plural and stems(" ".join(_COUNTED.findall(question.asking)))
    return bool(wanted and wanted.isdisjoint(said))


def statements_conflict(a: MarkedValue, b: MarkedValue, question: Question) -> bool:
    """Return whether two sentences give the same value to different things, or in different units."""
    if a.quantity and b.quantity and not a.quantity.matches(b.quantity, percent_asked=True):
        return True
    if a.rates and b.rates and a.rates != b.rates:
        return True
    is_word_problem = question.numbers and not question.has_sources and " or " not in question.asking
    if not is_word_problem:
        # Different words may be different claims, so sentences conflict if each has a term the other lacks.
        ours, theirs = ({term.key for term in each.terms} - _HARMLESS for each in (a, b))
        if ours - theirs and theirs - ours:
            return True
    # "Ann owes Tom" is not "Tom owes Ann".
    if a.names != b.names and sorted(a.names) == sorted(b.names):
        return True
    return not _unshared_details(a, b).isdisjoint(_unshared_details(b, a))


def _unshared_details(own: MarkedValue, other: MarkedValue) -> set[object]:
    """Return the sorts of detail, such as a name or a unit, that `own` gives and `other` lacks."""
    said = {term.key for term in other.terms} | _HARMLESS
    found: set[object] = {t.kind for t in own.terms if t.kind and t.key not in said and t.key[0].isalnum()}
    found |= {TermKind.NAME for term in own.before[:1] if term.key not in said and term.key in own.subject}
    found |= {term.role for term in own.after if term.role and term.key not in said}
    if (own.unit and not other.unit) or (own.counted and own.counted not in said):
        found.add("what is counted")
    # A single word after the unit describes the value, as in "10 minutes ahead" or "60 litres are left".
    state = [term.key for term in own.after if term.role in ("", COPULA)]
    if own.unit and len(own.after) == len(state) == 1 and state[0] not in {term.key for term in other.terms}:
        found.add("what is said of it")
    return found


def _rates_in(text: str) -> frozenset[str]:
    periods = [period for word, period in _PERIODS.items() if word in text]
    return frozenset(stems(" ".join([*periods, *(rate or "each" for rate in _RATE.findall(text))])))


def _span_of_box(statement: str) -> tuple[int, int] | None:
    start = statement.find("\\boxed{")
    inside = text_in_braces(statement, start + len("\\boxed"), MAX_ANSWER_CHARS) if start >= 0 else None
    return None if inside is None else (start, start + len("\\boxed{}") + len(inside))


def _span_of_number(statement: str, meaning: Meaning) -> tuple[int, int] | None:
    wanted = numbers_in(meaning.shown) if meaning.quantity else None
    spans = [number.span() for number in DIGITS.finditer(statement) if numbers_in(number[0]) == wanted]
    return spans[-1] if spans else None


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
# The result of any word problem may have these words, so they are ignored when answers are compared.
_RESULT_WORDS = stems("total left remaining number amount final result equal equals now sum all")


@dataclass(frozen=True, eq=False)
class ShortAnswer:
    """The value that `ShortComparer` compares. Each property is read from the reply on first use."""

    found: FoundAnswer
    question: Question
    claims: Callable[[str], Claims]
    """Reads a text. It is cached for the request, since samples repeat each other."""

    @cached_property
    def other_claims(self) -> Claims:
        """The claims around the value and after it, without any working."""
        if self._is_an_offered_answer:
            return self.claims("")
        meaning, statement = self.found.meaning, self._statements[0]
        claims = self.claims("\n".join([self._with_value_masked(statement), *self._later_sentences]))
        own = self.claims(meaning.shown).counts if meaning.kind != "verdict" else {}
        terms = [
            Term(VALUE_MARK, TermKind.WORD, t.clause, t.role) if t.key in own else t for t in claims.terms
        ]
        terms = [term for term in terms if term.key not in _RESULT_WORDS]
        return Claims.from_terms(
            self._without_restated_question(terms) if meaning.kind == "verdict" else terms, claims
        )

    @cached_property
    def marked(self) -> MarkedValue | None:
        """The sentence split at its value, if a box, bold type or an answer mark shows where that ends."""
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
        return split_at_value(statement, self.found.meaning, self.question, self.claims)

    @cached_property
    def later_terms(self) -> set[str]:
        """The terms of the sentences after the one with the value, without any working."""
        own = self.claims(self.found.meaning.shown).counts
        return self.claims("\n".join(self._later_sentences)).counts.keys() - own.keys() - _RESULT_WORDS

    @cached_property
    def notation(self) -> str:
        """How the value is written, with its separators, its zeros, and any currency or percent sign."""
        written = _NOTATION.findall(
            _FRACTION.sub(r"\1/\2", strip_formatting(self._statements[0].rpartition("=")[2]))
        )
        own = [
            each for each in written if (read := self.question.meaning(each)) and self._has_same_value(read)
        ]
        return str(own[-1]).replace(" ", "") if own else trim(strip_formatting(self._statements[0]))

    @cached_property
    def shown(self) -> str:
        """The value as it is shown, with any word that it needs, such as the "north" of "5 km north"."""
        meaning = self.found.meaning
        if not (meaning.quantity or meaning.items) or not _LETTER.search(self.found.said):
            return meaning.shown
        statement = trim(strip_formatting(self._statements[0][:MAX_ANSWER_CHARS]))
        if not self._is_only_the_value(statement):
            return meaning.shown
        if meaning.items and self.other_claims.terms:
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
        return (
            [line, *sentences(rest)] if self._is_only_the_value(line) else sentences(self.found.said) or [""]
        )

    @cached_property
    def _later_sentences(self) -> list[str]:
        said = takewhile(lambda each: not _EXPLAINS.match(each), self._statements[1:])
        return [each for each in said if not self._is_working(each)]

    def _has_same_value(self, read: Meaning) -> bool:
        own = self.found.meaning
        return read.key == own.key or (own.estimate is not None and read.estimate == own.estimate)

    def _is_only_the_value(self, text: str) -> bool:
        whole = self.question.meaning(text) if len(text) <= MAX_ANSWER_CHARS else None
        return whole is not None and whole.key == self.found.meaning.key

    def _with_value_masked(self, statement: str) -> str:
        """Return the statement with `VALUE_MARK` in place of the value."""
        meaning, text = self.found.meaning, trim(strip_formatting(statement))
        if meaning.kind == "verdict" and JUDGEMENT.match(text):
            return JUDGEMENT.sub(VALUE_MARK, text)
        if not self._is_only_the_value(statement):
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

    def _without_restated_question(self, terms: list[Term]) -> list[Term]:
        """Remove the clauses that only restate the question as its answer: "No, 15 is not prime"."""
        asked = self.claims(self.question.text[-MAX_ANSWER_CHARS:]).counts
        is_denial = self.found.meaning.key == ("verdict", "no")
        adding = {
            term.clause for term in terms if term.key not in asked and term.key not in (VALUE_MARK, "not")
        }
        denying = {term.clause for term in terms if term.key == "not"}
        contrary = {term.clause for term in terms if (term.clause in denying) != is_denial}
        return [term for term in terms if term.clause in adding | contrary and term.key != VALUE_MARK]
