"""A number with its currency or unit."""

import re
from dataclasses import dataclass
from fractions import Fraction

from allroads.confidence.answers.number_words import SCALES, foreign_figures, in_figures
from allroads.confidence.answers.numerals import read_number, spell
from allroads.confidence.answers.units import Unit, named_unit, read_unit, singular

_SIGNS = ("$", "€", "£", "¥", "₹")
_CURRENCY = re.compile(
    r"(-?) ?(?:(?:US ?)?([$€£¥₹₽₩]|[RAC]\$)|(USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|Rs)\.?) ?"
)
_RATE = re.compile(r" ?/| per | an? | each ")
_SHORT_SCALE = re.compile(r"(k|K|M|m|B| ?bn)\b")
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
# After a number, these words make it part of something else: "2 pi", "5 or more", "3 squared".
_NOT_COUNTED = frozenset(
    f"{' '.join(SCALES)} or pi sqrt squared cubed factorial plus minus root sin cos tan log ln "
    "because since but if mod not isn't".split()
)
_COUNTED = re.compile(r"(?:[ -][^\W\d_π][^\W\d_]|[\u2e80-\ud7af]| a )(?:[^\W\d_]|[ '/.-])*")
# The rest of a unit that is not in the table, as in "kg·m/s" or "J K^{-1}".
_COMPOUND = re.compile(r"(?=.*[·*/^])(?:[·*/ ]\(?[A-Za-z°]{1,3}(?:\^\{?-?\d\}?)?\)?){1,4}")
_MAX_COUNTED_WORDS = 8


@dataclass(frozen=True, slots=True)
class Quantity:
    value: Fraction
    unit: Unit | None = None

    def __str__(self) -> str:
        text, symbol = spell(self.value), self.unit.symbol if self.unit else ""
        if symbol.startswith(_SIGNS):
            text = f"{'-' * (self.value < 0)}{symbol[0]}{text.lstrip('-')}{symbol[1:]}"
        elif symbol:
            text += symbol if symbol[0] in "%‰°" else f" {singular(symbol) if self.value == 1 else symbol}"
        return text

    def matches(self, other: "Quantity", *, percent_asked: bool) -> bool:
        """Whether both can be the same amount. What one of them leaves unsaid is no difference."""
        if self.unit and other.unit:
            if self.unit.dimension == other.unit.dimension:
                return self.value * self.unit.size == other.value * other.unit.size
            return self.value == other.value and (
                _leaves_open(self.unit, other.unit) or _leaves_open(other.unit, self.unit)
            )
        measured, bare = (self, other) if self.unit else (other, self)
        if measured.unit and measured.unit.dimension == "ratio":
            # Where the question speaks of percent, a bare 0.25 may be a quarter of one percent.
            if measured.value * measured.unit.size == bare.value and not percent_asked:
                return True
            return self.value == other.value and (percent_asked or abs(self.value) > 1)
        return self.value == other.value


def _leaves_open(vague: Unit, exact: Unit) -> bool:
    """Whether one unit is short for the other: "$" for "$/day" or "°" for "°C", but not "m" for "m/s"."""
    above, _, per = exact.symbol.partition("/")
    if above == vague.symbol:
        return above in _SIGNS or per in ("day", "week", "month", "year")
    return (vague.symbol, exact.symbol) in (("°", "°C"), ("°", "°F"), ("lb", "£"))


def read_quantity(text: str) -> tuple[Quantity, str] | None:
    """The quantity that a plain text starts with, and the text after it."""
    currency = _CURRENCY.match(text)
    found = read_number(text[currency.end() :] if currency else text)
    if not found:
        return None
    value, rest = found
    if (short := _SHORT_SCALE.match(rest)) and (currency or short[1] == "k"):
        value, rest = value * _SHORT_SCALES[short[1].strip().lower()], rest[short.end() :]
    if currency:
        unit, rest = read_unit((currency[2] or currency[3]) + rest) if _RATE.match(rest) else (None, rest)
        return Quantity(
            -value if currency[1] else value, unit or named_unit(currency[2] or currency[3])
        ), rest
    unit, rest = read_unit(rest)
    # "2 hours 30 minutes" is one amount.
    while unit and (more := read_number(rest.removeprefix(",").removeprefix(" and").lstrip())):
        smaller, after = read_unit(more[1])
        if not smaller or smaller.dimension != unit.dimension or smaller.size >= unit.size or more[0] < 0:
            break
        value += (more[0] if value >= 0 else -more[0]) * smaller.size / unit.size
        rest = after
        if unit.symbol not in _SIGNS:
            value, unit = value * unit.size / smaller.size, smaller
    return Quantity(value, unit), rest


def opening_quantity(text: str) -> tuple[Quantity, str] | None:
    """As `read_quantity`, in figures or in words."""
    return read_quantity(text) or read_quantity(in_figures(text)) or read_quantity(foreign_figures(text))


def whole_quantity(text: str) -> Quantity | None:
    """The quantity that a plain text is, give or take what it counts: "18 apples left"."""
    found = opening_quantity(text)
    if not found or not found[1]:
        return found and found[0]
    quantity, rest = found
    if quantity.unit and _COMPOUND.fullmatch(rest):
        symbol = quantity.unit.symbol + rest
        return Quantity(quantity.value, Unit(symbol, re.sub(r"[ ·*{}()]", "", symbol), Fraction(1)))
    if quantity.unit and rest.startswith("/") and len(rest) > 3:
        rest = f" per {rest[1:]}"
    words = rest.lower().replace(".", "").split()
    if not _COUNTED.fullmatch(rest) or len(words) > _MAX_COUNTED_WORDS or not _NOT_COUNTED.isdisjoint(words):
        return None
    # "One Direction" and "7 Up" are names.
    if not quantity.unit and text[0].isalpha() and rest.istitle():
        return None
    return quantity
