"""Parses a short answer into a `Meaning`: a number, date, verdict, formula, list or text."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from allroads.confidence.text.dates import read_date
from allroads.confidence.text.formulas import IncalculableError, read_formula
from allroads.confidence.text.markup import strip_formatting
from allroads.confidence.text.numbers import number_words_to_figures
from allroads.confidence.text.quantities import Quantity, whole_quantity

MAX_ANSWER_CHARS = 400

AnswerKind = Literal["choice", "number", "verdict", "date", "formula", "list", "text"]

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
_INFINITE = re.compile(r"(?:(-|negative|minus)|\+|positive)? ?(?:∞|inf|infinit[ey]|infinitely many)")
_HEDGE = re.compile(
    r"(?:(?:approximately|approx\.?|about|around|roughly|exactly|therefore|thus|indeed|actually|simply"
    r"|clearly|definitely|probably|most likely|likely|still|just|equal to|a total of"
    r"|aproximadamente|environ|etwa),? "
    r"|[≈=:] ?)+",
    re.IGNORECASE,
)
_NAMED = re.compile(
    r"(?:[^\W\d]\w{0,20}(?: [a-z]{1,12}){0,3}|\\[a-z]+)(?:_\{\w+\})?(?:\([\w, ]{1,9}\))? ?[=≈] ?"
)
_WORD = re.compile(
    r"(?<![\\a-zA-Z{])(?!(?:sqrt|sin|cos|tan|log|exp|frac|inf)(?![a-z]))[^\W\d_π]{3}"
    r"|\b(?i:is|so|to|of|or|it|we|no|if|an|be|at|as|on) |\. "
)
_MATHEMATICAL = re.compile(
    r"[\\^√π∞=<>≤≥≠±∪|]|\d[a-z]|[\d)]!|[\w)] ?[-+*/×·÷] ?[\w(-]|[\w)]\(|^-[a-z(]|\bpi\b"
)
# These only look like arithmetic: the range "10-12", the telephone number "555-1234", and a number whose
# exponent was too large to parse.
_NOT_ARITHMETIC = re.compile(r"\d+(?:-\d+)+|\d+(?:/\d+){2,}|-?[\d.]+[eE][-+]?\d+")
_MEASURED = re.compile(r"(.*?[\d)}π])(°| m(?:\^.{1,3})?| [a-zA-Z]{2}[a-z /]*(?:\^.{1,3})?)")
_THOUSANDS = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_COUNTED = re.compile(r"(?<= )[a-z]{3}")
_COMMA = re.compile(r"[(\[{]|[)\]}]|(?:[,;] ?(?:and |or )?| and | or )")
_ARTICLE = re.compile(r"^(?:the|an?|el|la|le|les|der|das) (?=\S\S)")
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_PUNCTUATION = re.compile(r"(?<=[^\W\d])[-,](?=[^\W\d]| )|(?<!\d)\.(?!\d)|\"")
_IDENTIFIER = re.compile(r"[_@\\/%$~]|[a-z][A-Z]|[a-zA-Z]\d|\d[a-zA-Z]|\w\w\.\w|^[-.]+\w")
_EMOJI = re.compile("[\u2700-\u27bf\u2b50\ufe0f\U0001f300-\U0001faff]")
_PAIRS = {"(": ")", "[": "]", '"': '"', "'": "'", "{": "}", "*": "*", "_": "_", "<": ">"}


@dataclass(frozen=True, slots=True)
class Meaning:
    """What a short answer means, in a form that can be compared."""

    kind: AnswerKind
    shown: str
    """How it is shown to people. Parsing this text gives the same meaning again."""
    key: Hashable
    """Answers with equal keys are the same. Those with different keys may still be, as 0.5 km and 500 m are.
    """
    quantity: Quantity | None = None
    estimate: Fraction | complex | None = None
    """Its numeric value, or an estimate of it. See `Formula.value`."""
    latex: str = ""
    """What is sent to the symbolic worker to compare it. Empty if it is not mathematical."""
    unit: str = ""
    """The symbol after a number or a formula."""
    items: tuple["Meaning", ...] = ()
    """The members of a list, tuple, set or interval."""
    brackets: str = ""
    """The two brackets around the items, such as "(]", if there are any."""


def trim(text: str) -> str:
    """Remove the quotes, brackets and punctuation around a plain text."""
    if not text.isascii():
        text = _EMOJI.sub("", text).strip() or text
    for _ in range(4):
        text = text.rstrip(" .,;:।").lstrip(" ,;¡")
        if text.endswith("!") and not re.search(r"[!/(] ?\d+\)?!$", text):
            text = text.rstrip("! .,;:")
        inside = text[1:-1]
        if len(text) < 3 or _PAIRS.get(text[0]) != text[-1] or text[0] in inside or text[-1] in inside:
            break
        # Keep the brackets of a tuple such as (1, 2), and of ($500), which in accounting means a loss.
        if text[0] in "([{" and ("," in inside or inside[0] in "$€£¥₹"):
            break
        text = inside
    return text


def without_hedge(text: str) -> str:
    """Remove an opening word such as "about" or "definitely" from a plain text."""
    hedge = _HEDGE.match(text)
    return trim(text[hedge.end() :]) if hedge else text


def read_meaning(answer: str, *, day_first: bool = False) -> Meaning | None:
    """Parse a short answer. Return None if it is nothing but punctuation."""
    if len(answer) > MAX_ANSWER_CHARS:
        text = " ".join(answer.split())
        if len(text) > MAX_ANSWER_CHARS:
            return Meaning("text", text, text)
    # Inside LaTeX, "18!" is a factorial. Write it as "(18)!", or `trim` would drop the "!".
    answer = re.sub(r"(?<!\d)(\d+)!(?=[$}]| ?\\\))", r"(\1)!", answer) if "!" in answer else answer
    meaning = _parse_plain_text(trim(strip_formatting(answer)), day_first)
    # The underscores of `__init__` were removed as Markdown, but are part of the name.
    written = answer.strip(" `*\"'").rstrip(".`*\"'")
    is_dunder = meaning and meaning.kind == "text" and re.fullmatch(r"_+[a-z]+_+", written)
    return Meaning("text", written, written) if is_dunder else meaning


def is_identifier(text: str) -> bool:
    """Return whether a text is a name for a program to read, such as `API_KEY`, `userName` or `notes.txt`."""
    return " " not in text and bool(_IDENTIFIER.search(text))


def _parse_plain_text(text: str, day_first: bool, nested: bool = False) -> Meaning | None:
    if text.isdecimal():
        return meaning_of_quantity(Quantity(Fraction(int(text))))
    if not text.strip("_.?*#-\"'`$ {}[]()\\…"):
        return None
    if verdict := _VERDICTS.get(lowered := text.lower()):
        return Meaning("verdict", text, ("verdict", verdict))
    if infinite := _INFINITE.fullmatch(lowered):
        shown = "-∞" if infinite[1] else "∞"
        return Meaning("formula", shown, ("formula", shown))
    core = without_hedge(text)
    if any(map(str.isdigit, lowered)) and (moment := read_date(core, day_first=day_first)):
        return Meaning("date", moment, ("date", moment))
    if quantity := whole_quantity(core):
        return meaning_of_quantity(quantity)
    if "," in core and not core.startswith(("(", "[", "{", "\\{")):
        core = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), core)
    if not nested and (listed := _read_list(core, day_first)):
        return listed
    if ("=" in core or "≈" in core) and (result := _read_equation_result(core, day_first)):
        return result
    if _MATHEMATICAL.search(core) and (formula := _read_measured_formula(core)):
        return formula
    return Meaning("text", text, text_key(text))


def meaning_of_quantity(quantity: Quantity) -> Meaning:
    """Return the meaning of an answer that is this quantity."""
    shown, unit = str(quantity), quantity.unit.symbol if quantity.unit else ""
    latex = "" if unit == "%" else rf"\frac{{{quantity.value.numerator}}}{{{quantity.value.denominator}}}"
    return Meaning("number", shown, ("number", shown), quantity, quantity.value, latex, unit)


def text_key(text: str) -> str:
    """Normalise a text by dropping case, accents, an article and punctuation, where that is safe."""
    # In very short texts and in identifiers, case counts: Co is cobalt and CO is carbon monoxide.
    if len(text) < 3 or is_identifier(text):
        return text
    is_name, text = not text.islower(), number_words_to_figures(text).casefold()
    # Drop accents only from names, where people often omit them. "año" and "ano" are different words.
    if is_name and not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFD", text))
    text = _PUNCTUATION.sub(lambda mark: " " if mark[0] in "-," else "", text.replace(" & ", " and "))
    text = text.replace(" :", ":").replace(": ", ":")
    return _ARTICLE.sub("", " ".join(text.split()))


def _read_equation_result(text: str, day_first: bool) -> Meaning | None:
    """Parse the right side of "x = 5" or "35/7 = 5". An equation such as "2x + y = 1" has no result."""
    if re.search(r"[<>≤≥]|!=|(?:[,.;:] |\b(?:because|since|and|so|as|if|when|which|where)\b).*=", text):
        return None
    exact = text.rpartition("≈")[0]
    if exact and not _NAMED.fullmatch(text[: len(exact) + 1]):
        text = exact
    left, _, right = text.replace("≈", "=").rpartition("=")
    # In "a=red b=2", the 2 is not the result of what comes before it.
    if left.count("(") != left.count(")") or re.search(r"= ?[^\W\d]{3}\w*[ |;,]+\w+ ?$", left):
        return None
    if not _NAMED.match(text) and re.search(
        r"(?<![a-zA-Z\\])[a-wyzA-Z](?![a-z])|(?<![a-z])x(?! [\d$])", left
    ):
        return None
    result = _parse_plain_text(trim(right), day_first)
    return result if result and result.kind != "text" else None


def _read_measured_formula(text: str) -> Meaning | None:
    """Parse a formula that may be followed by a unit, such as "2√3 cm"."""
    measured = _MEASURED.fullmatch(text)
    one = whole_quantity(f"1 {measured[2].lstrip()}") if measured else None
    body = measured[1] if measured and one else text
    if body.count("{") != body.count("}") or body.endswith(tuple("+-*/=^×·")):
        return None
    if _WORD.search(body) or not _MATHEMATICAL.search(body) or _NOT_ARITHMETIC.fullmatch(body):
        return None
    formula = _read_formula(body)
    if not one or not one.unit:
        return formula
    if formula.quantity:
        return meaning_of_quantity(replace(one, value=formula.quantity.value))
    return replace(formula, shown=text, key=(formula.key, one.unit), unit=one.unit.symbol)


def _read_formula(text: str) -> Meaning:
    try:
        formula = read_formula(text)
    except IncalculableError:
        return Meaning("formula", text, ("formula", re.sub(r"\{(\w+)\}", r"\1", text.replace(" ", ""))))
    if not formula:
        return Meaning("formula", text, ("formula", re.sub(r"[ \\]", "", text)), latex=text)
    if isinstance(formula.value, Fraction):
        number = meaning_of_quantity(Quantity(formula.value))
        # Show a formula such as 2^100 as it was written, if its value is much longer.
        return number if len(number.shown) <= len(text) + 20 else replace(number, shown=text)
    return Meaning("formula", text, ("formula", formula.latex), None, formula.value, formula.latex)


def _read_list(text: str, day_first: bool) -> Meaning | None:
    """Parse a tuple, an interval, a set, or several values."""
    brackets = ""
    if text.startswith("\\{") and text.endswith("\\}"):
        text = f"{{{text[2:-2]}}}"
    parts = _split_items(text)
    if len(parts) == 1 and text.startswith(tuple("([{")) and text.endswith(tuple(")]}")):
        brackets, parts = text[0] + text[-1], _split_items(text[1:-1])
    # Inequalities are not read as a list, since "x < 1 and x > 0" differs from "x < 1 or x > 0".
    if len(parts) < 2 or re.search("[<>≤≥≠]", text):
        return None
    names = [
        named[0].strip("=≈ ").rpartition(" ")[2] if (named := _NAMED.match(part)) else "" for part in parts
    ]
    if any("=" in part and not name for part, name in zip(parts, names, strict=True)):
        return None
    items = [_parse_plain_text(trim(part), day_first, nested=True) for part in parts]
    known = tuple(item for item in items if item and (item.kind != "text" or len(item.shown) == 1))
    if len(known) < len(parts):
        return None
    first, second = known[0].quantity, known[-1].quantity
    # "0.12 or 12%" is one value written in two ways, and not a list.
    if len(known) == 2 and " or " in text and first and second and first.matches(second, percent_asked=False):
        return known[0]
    names = [
        name or " ".join(_COUNTED.findall(part.lower())) for name, part in zip(names, parts, strict=True)
    ]
    if len(set(names) - {""}) > 1:
        # Values of different things form a tuple, ordered by name: x = 1, y = 2 is the point (1, 2).
        brackets, known = "()", tuple(known[i] for i in sorted(range(len(known)), key=names.__getitem__))
    shown = brackets[:1] + ", ".join(item.shown for item in known) + brackets[1:]
    key = (brackets, *[item.key for item in known])
    return Meaning("list", shown, key, latex=text if brackets else "", items=known, brackets=brackets)


def _split_items(text: str) -> list[str]:
    """Split a text at each comma, "and" and "or" that is outside brackets."""
    parts, depth, start = [], 0, 0
    for mark in _COMMA.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0:
            return [text]
        if not depth and mark[0] not in ")]}":
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]
