"""A small parser and evaluator for formulas, in LaTeX or in plain text.

It gives the exact value of a rational formula, and an estimate of any other. Two formulas whose estimates are
far apart differ, which settles most comparisons without the slow symbolic worker. Nothing here runs the text
as code, and the size of every result is bounded.
"""

import cmath
import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

_FUNCTIONS: dict[str, Callable[[complex], complex]] = {
    "sin": cmath.sin, "cos": cmath.cos, "tan": cmath.tan, "exp": cmath.exp, "ln": cmath.log,
    "arcsin": cmath.asin, "arccos": cmath.acos, "arctan": cmath.atan,
}  # fmt: skip
_CONSTANTS = {"π": (math.pi, r"\pi "), "pi": (math.pi, r"\pi "), "e": (math.e, "e"), "i": (1j, "i")}
_TOKEN = re.compile(rf"\d*\.\d+|\d+|\\?(?:sqrt|frac|pi|{'|'.join(_FUNCTIONS)})|\\[a-zA-Z]+|\S")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_TIMES, _DIVIDED = ("*", "×", "·"), ("/", "÷")
_MAX_BITS = 4000
_MAX_TOKENS = 120
_MAX_FACTORIAL = 400


class Formula(NamedTuple):
    """A parsed formula: its value, and its LaTeX in a canonical form."""

    value: Fraction | complex
    """Exact if it is a `Fraction`. Otherwise an estimate, with each variable set to a fixed number."""
    latex: str


class IncalculableError(Exception):
    """The formula has no value or an enormous one, as 1/0 or a power tower does.

    Nothing should evaluate it.
    """


def read_formula(text: str) -> Formula | None:
    """Parse a formula. Return None for notation that is not supported, such as sets or inequalities."""
    tokens = [token.removeprefix("\\") or token for token in _TOKEN.findall(text)]
    if len(tokens) > _MAX_TOKENS:
        return None
    parser = _Parser(tokens)
    try:
        formula = parser.parse_sum()
    except (OverflowError, ZeroDivisionError) as error:
        raise IncalculableError from error
    except ValueError:
        return None
    return None if parser.peek() else formula


def far_apart(a: Fraction | complex, b: Fraction | complex) -> bool:
    """Return whether two estimates differ by more than rounding can explain."""
    try:
        return not cmath.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12)
    except OverflowError:
        return True


def _bit_length(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _check_size(value: Fraction | complex) -> Fraction | complex:
    if isinstance(value, Fraction) and _bit_length(value) > _MAX_BITS:
        raise OverflowError
    return value


def _power(base: Fraction | complex, exponent: Fraction | complex) -> Fraction | complex:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if (_bit_length(base) - 1) * abs(exponent) > _MAX_BITS:
            raise OverflowError
        if exponent.denominator == 1:
            return _check_size(base**exponent.numerator)
        if exponent.denominator == 2 and base >= 0:
            root = Fraction(math.isqrt(base.numerator), math.isqrt(base.denominator))
            if root * root == base:
                return _check_size(root**exponent.numerator)
        if base < 0 and exponent.denominator % 2:
            raise ValueError("an odd root of a negative number has two readings")
    return complex(base) ** complex(exponent)


def _without_outer_brackets(latex: str) -> str:
    """Remove outer brackets that braces make redundant, so that more formulas get the same LaTeX."""
    return latex[1:-1] if re.fullmatch(r"\([^()]*\)", latex) else latex


def _latex_fraction(above: str, below: str) -> str:
    return rf"\frac{{{_without_outer_brackets(above)}}}{{{_without_outer_brackets(below)}}}"


class _Parser:
    """A recursive-descent parser that evaluates as it goes.

    It raises `ValueError` on what it cannot parse.
    """

    def __init__(self, tokens: list[str]) -> None:
        # The tokens form a stack, with an empty token at the bottom that marks the end.
        self._tokens = ["", *reversed(tokens)]

    def peek(self) -> str:
        return self._tokens[-1]

    def _take_if(self, *expected: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in expected else ""

    def parse_sum(self) -> Formula:
        value, latex = self._parse_product()
        while sign := self._take_if("+", "-"):
            term = self._parse_product()
            value = _check_size(value + term.value if sign == "+" else value - term.value)
            latex += sign + term.latex
        return Formula(value, latex)

    def _parse_product(self) -> Formula:
        value, latex = self._parse_factor()
        while (token := self.peek()) and token not in "+-)]}":
            operator = self._take_if(*_TIMES, *_DIVIDED)
            if not operator and token[-1].isdigit():
                raise ValueError("a number with no operator before it")
            factor = self._parse_factor()
            if operator in _DIVIDED:
                value, latex = _check_size(value / factor.value), _latex_fraction(latex, factor.latex)
            else:
                value, latex = _check_size(value * factor.value), rf"{latex}\cdot {factor.latex}"
        return Formula(value, latex)

    def _parse_factor(self) -> Formula:
        if self._take_if("-"):
            value, latex = self._parse_factor()
            return Formula(-value, f"(-{latex})")
        self._take_if("+")
        value, latex = self._parse_atom()
        if self._take_if("!"):
            if not isinstance(value, Fraction) or value.denominator != 1 or self.peek() == "!":
                raise ValueError("not a plain factorial")
            if value > _MAX_FACTORIAL:
                raise OverflowError
            value, latex = Fraction(math.factorial(int(value))), f"({latex}!)"
        if self._take_if("^"):
            exponent = self._parse_factor()
            return Formula(
                _power(value, exponent.value), f"{latex}^{{{_without_outer_brackets(exponent.latex)}}}"
            )
        return Formula(value, latex)

    def _parse_atom(self) -> Formula:
        token = self._tokens.pop() if self._tokens[-1] else " "
        if token[-1] in "0123456789":
            return Formula(Fraction(int(token) if token.isdigit() else token), token)
        if token in _CLOSERS:
            value, latex = self.parse_sum()
            if not self._take_if(_CLOSERS[token]):
                raise ValueError("an unclosed bracket")
            return Formula(value, latex if latex.isdigit() else f"({latex})")
        if token == "frac":
            above, below = self._parse_atom(), self._parse_atom()
            return Formula(_check_size(above.value / below.value), _latex_fraction(above.latex, below.latex))
        if token in ("sqrt", "√"):
            degree = self._parse_atom() if self.peek() == "[" else Formula(Fraction(2), "2")
            value, latex = self._parse_atom()
            return Formula(
                _power(value, 1 / degree.value), rf"\sqrt[{degree.latex}]{{{_without_outer_brackets(latex)}}}"
            )
        if token in _FUNCTIONS:
            bracketed = self.peek() in _CLOSERS
            value, latex = self._parse_atom()
            if not bracketed and self.peek() not in "+-)]}":
                raise ValueError("where the argument ends is unclear")
            return Formula(_FUNCTIONS[token](complex(value)), rf"(\{token}({latex}))")
        if token in _CONSTANTS:
            return Formula(*_CONSTANTS[token])
        if len(token) == 1 and token.isascii() and token.isalpha():
            return Formula(complex(0.5 + math.sqrt(ord(token) + 0.5) * 7 % 1), token)
        raise ValueError("an unknown symbol")
