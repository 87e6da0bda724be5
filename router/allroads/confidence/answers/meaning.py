"""What a short answer means, in a form that can be compared."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from allroads.confidence.answers.arithmetic import TooLargeError, read_formula
from allroads.confidence.answers.dates import read_date
from allroads.confidence.answers.markup import plain
from allroads.confidence.answers.quantities import Quantity, whole_quantity

MAX_ANSWER_CHARS = 400

Kind = Literal["choice", "number", "verdict", "date", "formula", "list", "text"]

_VERDICTS = {
    word: verdict
    for verdict, words in {
        "yes": "yes|true|yeah|yep|sí|sì|oui|ja|sim|да|是|是的|对|はい|네|예|نعم|हाँ|evet|verdadero|vrai|wahr"
        "|verdadeiro|vero|верно|正确",
        "no": "no|false|nope|non|nein|não|nee|nie|нет|否|不是|不|いいえ|아니요|لا|नहीं|hayır|falso|faux|falsch"
        "|неверно|错误",
        "uncertain": "uncertain|unknown|undetermined|indeterminate|cannot be determined|can't be determined"
        "|not enough information|insufficient information",
    }.items()
    for word in words.split("|")
}
_HEDGE = re.compile(
    r"(?:(?:approximately|approx\.?|about|around|roughly|exactly|therefore|thus|indeed|actually|simply|clearly"
    r"|definitely|probably|most likely|likely|still|just|equal to|a total of|aproximadamente|environ|etwa),? "
    r"|[≈=:] ?)+",
    re.IGNORECASE,
)
_NAMED = re.compile(
    r"(?:[^\W\d]\w{0,20}(?: [a-z]{2,12}){0,3}|\\[a-z]+)(?:_\{\w+\})?(?:\([\w, ]{1,9}\))? ?[=≈] ?"
)
_WORD = re.compile(r"(?<![\\a-zA-Z{])(?!(?:sqrt|sin|cos|tan|log|exp|frac|inf)(?![a-z]))[^\W\d_π]{3}")
_MATHEMATICAL = re.compile(r"[\\^√π∞=<>≤≥≠±|]|\d ?[-+*/×·÷!(a-z]|[\w)] ?[-+*/×·÷] ?[\w(]|\w\(|^-[a-z]")
_COMMA = re.compile(r"[(\[{]|[)\]}]|(?:[,;] ?(?:and |or )?| and | or )")
_ARTICLE = re.compile(r"^(?:the|an?|el|la|le|les|der|das) (?=\S\S)")
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_PUNCTUATION = re.compile(r"(?<=[^\W\d])[-,](?=[^\W\d]| )|(?<!\d)\.(?!\d)|[\"']")
_PAIRS = {"(": ")", "[": "]", '"': '"', "'": "'", "{": "}", "*": "*", "_": "_", "<": ">"}


@dataclass(frozen=True, slots=True)
class Meaning:
    kind: Kind
    shown: str
    """A spelling that reads back as this meaning."""
    key: Hashable
    """Equal keys are the same answer. Different keys may still be, as 0.5 km and 500 m are."""
    quantity: Quantity | None = None
    estimate: Fraction | complex | None = None
    latex: str = ""
    """What the worker is asked about, if anything."""
    items: tuple["Meaning", ...] = ()
    brackets: str = ""


def trim(text: str) -> str:
    """A plain text without the quotes, brackets and punctuation around it."""
    for _ in range(4):
        text = text.rstrip(" .,;:।").lstrip(" ,;¡")
        if text.endswith("!") and not (text[-2:-1].isdigit() and re.search(r"[!/(]", text[:-1])):
            text = text.rstrip("!")
        inside = text[1:-1]
        if len(text) < 3 or _PAIRS.get(text[0]) != text[-1] or text[0] in inside or text[-1] in inside:
            break
        if text[0] in "([{" and "," in inside:
            break
        text = inside
    return text


def read_meaning(answer: str, *, day_first: bool = False) -> Meaning | None:
    """None when nothing is left of the answer but punctuation."""
    if len(answer) > MAX_ANSWER_CHARS:
        text = " ".join(answer.split())
        if len(text) > MAX_ANSWER_CHARS:
            return Meaning("text", text, text)
    return _read(trim(plain(answer)), day_first)


def _read(text: str, day_first: bool, nested: bool = False) -> Meaning | None:
    if text.isdecimal():
        return of_quantity(Quantity(Fraction(int(text))))
    if not text.strip("_.?*#-\"'`$ {}[]()\\"):
        return None
    if verdict := _VERDICTS.get(lowered := text.lower()):
        return Meaning("verdict", text, ("verdict", verdict))
    core = trim(text[hedge.end() :]) if (hedge := _HEDGE.match(text)) else text
    if any(map(str.isdigit, lowered)) and (moment := read_date(core, day_first=day_first)):
        return Meaning("date", moment, ("date", moment))
    if quantity := whole_quantity(core):
        return of_quantity(quantity)
    if not nested and (listed := _read_list(core, day_first)):
        return listed
    if ("=" in core or "≈" in core) and (result := _read_result(core, day_first)):
        return result
    if _MATHEMATICAL.search(core) and not _WORD.search(core):
        return _read_formula(core)
    return Meaning("text", text, text_key(text))


def of_quantity(quantity: Quantity) -> Meaning:
    shown, bare = str(quantity), not quantity.unit
    return Meaning(
        "number", shown, ("number", shown), quantity, quantity.value if bare else None, _latex(quantity)
    )


def _latex(quantity: Quantity) -> str:
    top, bottom = quantity.value.as_integer_ratio()
    return "" if quantity.unit else str(top) if bottom == 1 else rf"\frac{{{top}}}{{{bottom}}}"


def text_key(text: str) -> str:
    """A text without the case, accents, article and punctuation that leave its meaning as it is."""
    text = text.casefold()
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFD", text))
    text = _PUNCTUATION.sub(lambda mark: " " if mark[0] in "-," else "", text.replace(" & ", " and "))
    return _ARTICLE.sub("", " ".join(text.split()))


def _read_result(text: str, day_first: bool) -> Meaning | None:
    """The right side of "x = 5" or "35/7 = 5". An equation such as "2x + y = 1" has no result."""
    if re.search("[<>≤≥!]|,.*=", text):
        return None
    exact = text.rpartition("≈")[0]
    if exact and not _NAMED.fullmatch(text[: len(exact) + 1]):
        text = exact
    left, _, right = text.replace("≈", "=").rpartition("=")
    if left and not _NAMED.match(text) and re.search(r"(?<![a-zA-Z\\])[a-wyz](?![a-z])|x(?! \d)", left):
        return None
    return _read(trim(right), day_first)


def _read_formula(text: str) -> Meaning:
    try:
        formula = read_formula(text)
    except TooLargeError:
        return Meaning("formula", text, ("formula", re.sub(r"\{(\w+)\}", r"\1", text.replace(" ", ""))))
    if not formula:
        return Meaning("formula", text, ("formula", text.replace(" ", "")), latex=text)
    # "10-12" is a range, "555-1234" a telephone number, and 2^100 is best shown as it is.
    if re.fullmatch(r"\d+(?:-\d+)+|\d+(?:/\d+){2,}|\d+e[-+]?\d+", text, re.IGNORECASE):
        return Meaning("text", text, text.lower().replace("+", ""))
    if isinstance(formula.value, Fraction):
        number = of_quantity(Quantity(formula.value))
        return number if len(number.shown) <= len(text) + 20 else replace(number, shown=text)
    return Meaning("formula", text, ("formula", formula.latex), None, formula.value, formula.latex)


def _read_list(text: str, day_first: bool) -> Meaning | None:
    """A tuple, an interval, a set, or several values."""
    brackets = ""
    if text.startswith("\\{") and text.endswith("\\}"):
        text = f"{{{text[2:-2]}}}"
    parts = _split(text)
    if len(parts) == 1 and text.startswith(tuple("([{")) and text.endswith(tuple(")]}")):
        brackets, parts = text[0] + text[-1], _split(text[1:-1])
    if len(parts) < 2:
        return None
    names = [named[0].strip("=≈ ") if (named := _NAMED.match(part)) else "" for part in parts]
    items = [_read(trim(part), day_first, nested=True) for part in parts]
    known = tuple(item for item in items if item and (item.kind != "text" or len(item.shown) == 1))
    if len(known) < len(parts):
        return None
    if len(set(names) - {""}) > 1:
        # Values of different variables keep their places: x = 1, y = 2 is the point (1, 2).
        brackets, known = "()", tuple(known[i] for i in sorted(range(len(known)), key=names.__getitem__))
    shown = brackets[:1] + ", ".join(item.shown for item in known) + brackets[1:]
    return Meaning("list", shown, (brackets, *[item.key for item in known]), items=known, brackets=brackets)


def _split(text: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for mark in _COMMA.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0:
            return [text]
        if not depth and mark[0] not in ")]}":
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]
