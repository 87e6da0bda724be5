"""Checks the sums and equations that a step writes out. One that can be read in two ways passes."""

import re
from fractions import Fraction
from itertools import pairwise

from allroads.confidence.text.formulas import IncalculableError, read_formula

_LONGEST_STEP = 1000
_UNKNOWN = "\0"
_SYMBOLS = "0123456789.+-*/()% " + _UNKNOWN
_SPELLINGS = {"\\times": "*", "\\cdot": "*", "\\div": "/", "×": "*", "·": "*", "÷": "/", "−": "-", "–": "-"}
_RESPELLED = re.compile(
    r"\\(?:times|cdot|div|\$)|[×·÷−–$€£]|,(?<=\d,)(?=\d{3}\b)|x(?<=[\w)%] x)(?= [$(]{0,2}\d)"
)

# These words show that the written sum is only part of the calculation, or they change a number's scale.
_OPERATION = (
    r"(?:times|plus|minus|mod|modulo|remainder|twice|half|base|dozen|hundred|thousand|[mb]illion|cents|"
    r"percent|squared|cubed|log|ln|sin|cos|tan|sqrt|root|[ap]m)\b"
)
_UNIT_WORD = rf" (?!{_OPERATION}|(?:is|are|was|were|be|and|or|to|by)\b)[A-Za-z][A-Za-z']+(?:/[a-z]{{2,}})?"
_UNIT = re.compile(rf"(\d)(?:{_UNIT_WORD}){{0,3}}(?: \([A-Za-z' ]{{3,40}}\))?(?<!\d)(?= ?[-+*/=)])")
_OPENS_CLAUSE = re.compile(r"(?:^|[A-Za-z]{2}|[:,.]|<<|\\[\[(])$")
_OPENS_EARLIER = re.compile(
    rf"(?:\b{_OPERATION}|(?:ed|over) by|[\d%)] (?:[a-z]+ )?(?:of|and|or)|[-+*/^](?: [a-z']+){{1,3}})(?: of)?$"
)
_RESULT = re.compile(
    r" ?-?(\d{1,15}(?:\.\d{1,20})?)(?![\w%(^!:\\\0]|[.,]\d| ?[-+*/^(\\\0]| \d| (?:[mb]illion|thousand|R\b))"
)
_LETTER = re.compile(r"(?<![A-Za-z'\\])[b-zB-HJ-Z](?![A-Za-z'])")
_PERCENTAGE = re.compile(r"([\d.]+)%")
_TOKEN = re.compile(r"\d*\.?\d+%?|\S")


def check_arithmetic(step: str) -> tuple[bool, float | None]:
    """Return whether a step miscalculates, as "20 + 8 = 38" does, and the root of any linear equation."""
    if "=" not in step:
        return False, None
    text = _UNIT.sub(r"\1", _RESPELLED.sub(_ascii_operator, step[:_LONGEST_STEP]))
    sides = text.split("=")
    if any(_is_miscalculated(before, after) for before, after in pairwise(sides)):
        return True, None
    if len(sides) == 2 and len(set(_LETTER.findall(text))) == 1:
        return False, _solve_linear_equation(*_LETTER.sub(_UNKNOWN, text).split("="))
    return False, None


def _ascii_operator(match: re.Match[str]) -> str:
    return "*" if match[0] == "x" else _SPELLINGS.get(match[0], "")


def _closing_expression(text: str) -> str:
    """The arithmetic with which `text` ends."""
    return text[len(text.rstrip(_SYMBOLS)) :].rpartition(". ")[2]


def _stands_alone(text: str, expression: str) -> bool:
    """Whether the words of `text` before its closing expression are no part of the calculation."""
    lead_in = text.removesuffix(expression)
    if lead_in.endswith(". "):
        return True
    apart = expression.startswith(" ") or not lead_in[-1:].isalpha()
    return bool(
        apart and _OPENS_CLAUSE.search(lead_in[-2:]) and not _OPENS_EARLIER.search(lead_in[-30:].lower())
    )


def _is_miscalculated(before: str, after: str) -> bool:
    if not (result := _RESULT.match(after)):
        return False
    expression = _closing_expression(before)
    tokens = _TOKEN.findall(expression)
    # Skip a lone number, which is a change of units, and a leading minus, which continues a longer sum.
    if len(tokens) < 3 or tokens[0] == "-" or (value := _evaluate(tokens)) is None:
        return False
    value, stated = abs(value), float(result[1])
    if value == stated:
        return False
    # Allow for a result that was rounded up or down, and for a percentage written as 25 or as 0.25.
    decimals = len(result[1].partition(".")[2])
    tolerance = max(0.999 * 10.0**-decimals, value * 0.002 if decimals else 0.0)
    scales = (1, 100) if "%" in expression else (1,)
    is_off = all(abs(value * scale - stated) > tolerance for scale in scales)
    return is_off and _stands_alone(before, expression)


def _solve_linear_equation(before: str, after: str) -> float | None:
    rest = after.lstrip(_SYMBOLS)
    left = _closing_expression(before)
    if rest[:1] in {"^", "\\"} or not _stands_alone(before, left):
        return None
    right = after[: len(after) - len(rest)].partition(". ")[0].rstrip(". ")
    tokens = _TOKEN.findall(f"({left})-({right})")
    at_1, at_2, at_3 = (_evaluate(tokens, unknown) for unknown in (1, 2, 3))
    if at_1 is None or at_2 is None or at_3 is None:
        return None
    linear = abs(at_1 - 2 * at_2 + at_3) < 1e-9 < abs(at_2 - at_1)
    return 1 - at_1 / (at_2 - at_1) if linear else None


def _evaluate(tokens: list[str], unknown: int | None = None) -> float | None:
    """Return the value of an expression, or None if it is malformed, incomplete or ambiguous."""
    for before, token, after in zip(["(", *tokens], tokens, [*tokens[1:], ")"], strict=False):
        # "7.5 / 1/2" and "343 / 4(131)" can each be read in two ways.
        if before == "/" and token != "(" and after in "/(":
            return None
        # A plus with nothing before it continues a calculation that began elsewhere.
        if token == "+" and before in "+-*/(":
            return None
    text = _PERCENTAGE.sub(r"(\1/100)", " ".join(tokens)).replace(_UNKNOWN, f"({unknown})")
    try:
        formula = read_formula(text)
        return float(formula.value) if formula and isinstance(formula.value, Fraction) else None
    except (IncalculableError, OverflowError):
        return None
