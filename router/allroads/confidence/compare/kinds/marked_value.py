r"""Reads the words around a value that is marked in a sentence: "Lee walks \boxed{30} miles a week".

The mark says what the answer is. The other words count only if they qualify it, as "at least" would.
"""

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning
from allroads.confidence.answers.question import Question
from allroads.confidence.compare.claims.terms import COPULA, Claims, Term
from allroads.confidence.text.markup import braced, plain
from allroads.confidence.text.numbers import DIGITS, numbers_in
from allroads.confidence.text.quantities import Quantity, Unit, read_quantity
from allroads.confidence.text.words import TermKind, stems

_PLACEHOLDER = "\ue000"
_SUBJECT = re.compile(r"[A-Z][a-z]+(?<!ing)(?=[ '])")
_CURRENCY = re.compile(r"[$€£¥₹]$")
_RATE = re.compile(r"(?:\b(?:per|each|every|apiece)\b|/|\ban?(?= (?:hour|day|week|month|year)\b)) ?(\w*)")
_ARITHMETIC = re.compile(r" ?(?:[-+*×÷^!²³]|\\|(?:squared|cubed|times|plus|minus|and an?|or)\b)")
_PERIODS = {
    "hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month", "yearly": "year",
    "annual": "year",
}  # fmt: skip
_TIME_UNITS = stems(" ".join(_PERIODS.values()))
_ASKS_FOR_A_RATE = re.compile(r"\b(?:speed|rate|each|average|fast|pace)\b")
# Words that change the value: "half of" before it, and "cartons of" or "couples" after it.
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


def marked_value(
    statement: str, meaning: Meaning, question: Question, claims: Callable[[str], Claims]
) -> MarkedValue | None:
    """Split a statement at its value.

    Return None if a word beside it changes the value, as "million" does.
    """
    if not (span := _box_in(statement) or _number_in(statement, meaning)):
        return None
    text = plain(f"{statement[: span[0]]}{_PLACEHOLDER}{statement[span[1] :]}")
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
        # The value may be written in any way, so its unit is read after a 1.
        one, after = read_quantity(f"{currency[0] if currency else ''}1{after}") or (None, after)
        if not one or one.value != 1:
            return None
        quantity = Quantity(quantity.value, quantity.unit or one.unit)
    rates = _rates_in(following)
    subject = frozenset(stems(opening[0]) if (opening := _SUBJECT.match(before)) else ())
    counts_plural = bool(_PLURAL.match(after)) and not (quantity and quantity.unit)
    lead_in = before.rpartition("=")[0].partition("=")[0] if "=" in before else before
    return MarkedValue(
        claims(lead_in).terms,
        claims(f"it {after}").terms,
        quantity,
        rates,
        subject,
        counts_plural,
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
    # Asked for muffins, "24 boxes" is no answer.
    wanted = value.counts_plural and stems(" ".join(_COUNTED.findall(question.asking)))
    return bool(wanted and wanted.isdisjoint(said))


def conflict(a: MarkedValue, b: MarkedValue, question: Question) -> bool:
    """Return whether two sentences give the same value to different things, or in different units."""
    if a.quantity and b.quantity and not a.quantity.matches(b.quantity, percent_asked=True):
        return True
    if a.rates and b.rates and a.rates != b.rates:
        return True
    if not question.numbers or question.has_sources or " or " in question.asking:
        # Only the result of a word problem may be worded freely. Elsewhere, different words may be different
        # claims.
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
    # As in "10 minutes ahead", or "60 litres are left".
    state = [term.key for term in own.after if term.role in ("", COPULA)]
    if own.unit and len(own.after) == len(state) == 1 and state[0] not in {term.key for term in other.terms}:
        found.add("what is said of it")
    return found


def _rates_in(text: str) -> frozenset[str]:
    periods = [period for word, period in _PERIODS.items() if word in text]
    return frozenset(stems(" ".join([*periods, *(rate or "each" for rate in _RATE.findall(text))])))


def _box_in(statement: str) -> tuple[int, int] | None:
    start = statement.find("\\boxed{")
    inside = braced(statement, start + len("\\boxed"), MAX_ANSWER_CHARS) if start >= 0 else None
    return None if inside is None else (start, start + len("\\boxed{}") + len(inside))


def _number_in(statement: str, meaning: Meaning) -> tuple[int, int] | None:
    wanted = numbers_in(meaning.shown) if meaning.quantity else None
    spans = [number.span() for number in DIGITS.finditer(statement) if numbers_in(number[0]) == wanted]
    return spans[-1] if spans else None
