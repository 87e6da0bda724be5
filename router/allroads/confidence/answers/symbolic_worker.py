"""The program of the symbolic worker process. It is run as a file, and imports nothing from allroads.

For each line of JSON on its input, it prints "equal", "apart" or "late". It exits when its input closes.
"""

import contextlib
import faulthandler
import json
import logging
import random
import re
import signal
import sys
from functools import lru_cache
from typing import Any, NoReturn

import sympy
import sympy.physics.units  # Importing this parses text, so it must happen before main() forbids that.
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify

_MEMORY_BYTES = 2 << 30
_DIGITS = 60
_SYMBOLS = {
    "×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "π": r"\pi ", "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ",
    "≠": r"\ne ", "±": r"\pm ", "∪": r"\cup ", "μ": r"\mu ", "Ω": r"\Omega ", "°": r"^\circ ", "%": r"\%",
    "<=": r"\le ", ">=": r"\ge ",
}  # fmt: skip
_DECIMAL = re.compile(r"(\d*)\.(\d+)")
_WARM_UP = (
    (r"\frac{1}{\sqrt[2]{(2)}}", r"\frac{\sqrt{2}}{2}"),
    (r"((x+1))^{2}", r"x^2+2\cdot x+1"),
    (r"(\sin(x))^2+\cos^2 x", r"\log_2 2"),
    (r"x \le 2\pi", r"(-\infty, 2\pi]"),
)


class _OutOfTime(BaseException):
    """Raised by the alarm. It is not an `Exception`, since math-verify catches those."""


def _refuse_to_run_code(*_: object, **__: object) -> NoReturn:
    raise ValueError("text is never run as code")


def _parse_integer(digits: str, *_: object, **__: object) -> Any:
    return sympy.Integer(int(digits))


def _raise_out_of_time(*_: object) -> NoReturn:
    raise _OutOfTime


@lru_cache(256)
def _parse(latex: str) -> Any:
    for symbol, command in _SYMBOLS.items():
        latex = latex.replace(symbol, command)
    latex = re.sub(r"√ ?(\d+|\w)", r"\\sqrt{\1}", latex)
    latex = re.sub(r"(?<![\\a-z])(?=(?:log|ln|sin|cos|tan)(?![a-z]))", r"\\", latex)
    # Write decimals as fractions, since math-verify rounds decimals to six places but keeps fractions exact.
    latex = _DECIMAL.sub(
        lambda number: rf"(\frac{{{int(number[1] + number[2])}}}{{{10 ** len(number[2])}}})", latex
    )
    parsed = latex2sympy(
        latex, normalization_config=None, conversion_config=ConversionConfig(lowercase_symbols=False)
    )
    return parsed.xreplace({symbol: sympy.I for symbol in parsed.free_symbols if str(symbol) == "i"})


def _differ_in_value(a: Any, b: Any) -> bool:
    """Return whether two formulas differ in value, even by less than math-verify's tolerance."""
    if isinstance(a, sympy.MatrixBase) and isinstance(b, sympy.MatrixBase):
        return any(map(_differ_in_value, a, b))
    if isinstance(a, sympy.Expr) and isinstance(b, sympy.Expr):
        if a == b:
            return False
        draw = random.Random(0)
        symbols = sorted(a.free_symbols | b.free_symbols, key=str)
        gap = (
            (a - b).subs({symbol: sympy.Rational(draw.randrange(100, 999), 311) for symbol in symbols}).doit()
        )
        try:
            return bool(gap.evalf(_DIGITS, maxn=1000, strict=True).is_zero is False)
        except sympy.core.evalf.PrecisionExhausted:
            return False
    # The parts of a set or a relation cannot be paired up and subtracted, so compare their constants.
    return _sensitive_constants(a) != _sensitive_constants(b)


def _sensitive_constants(formula: Any) -> set[str]:
    """Return the constants that are too tiny or too long for math-verify to distinguish."""
    parts = sympy.preorder_traversal(formula.doit())
    constants = [
        abs(part) for part in parts if isinstance(part, sympy.Expr) and part.is_number and part.is_finite
    ]
    return {
        str(constant.evalf(_DIGITS))
        for constant in constants
        if 0 < constant < 1e-9 or (constant.is_Rational and max(constant.p, constant.q) > 10**9)
    }


def equal(first: str, second: str) -> bool:
    """Return whether two LaTeX formulas are equal, in both directions of math-verify's comparison."""
    a, b = _parse(first), _parse(second)
    # An equation never equals an expression, though math-verify may take "2x + y = 1" to equal 1.
    only_one_is_a_set = isinstance(a, sympy.Set) != isinstance(b, sympy.Set)
    if (isinstance(a, sympy.Expr) != isinstance(b, sympy.Expr)) and not only_one_is_a_set:
        return False
    return not _differ_in_value(a, b) and all(
        verify(gold, target, allow_set_relation_comp=True, timeout_seconds=None)
        for gold, target in ((a, b), (b, a))
    )


def _compare_within(first: str, second: str, seconds: float) -> str:
    # Exit if the calculation hangs, in case the parent process has died and cannot kill this one.
    faulthandler.dump_traceback_later(seconds + 2, exit=True)
    try:
        _set_alarm(seconds)
        try:
            return "equal" if equal(first, second) else "apart"
        finally:
            _set_alarm(0)
    except _OutOfTime:
        return "late"
    except Exception:  # noqa: BLE001
        return "apart"
    finally:
        faulthandler.cancel_dump_traceback_later()


def _set_alarm(seconds: float) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, _raise_out_of_time)
        signal.setitimer(signal.ITIMER_REAL, seconds)


def main() -> None:
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    # sympy evaluates strings as Python code. Allow it only whole numbers, which the LaTeX parser needs.
    sympy.parsing.sympy_parser.parse_expr = _parse_integer
    sympy.parsing.sympy_parser.eval_expr = _refuse_to_run_code
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    if not all(_compare_within(first, second, 20) == "equal" for first, second in _WARM_UP):
        sys.exit("math-verify fails on formulas that are known to be equal")
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        print(_compare_within(*json.loads(line)), file=replies, flush=True)


if __name__ == "__main__":
    main()
