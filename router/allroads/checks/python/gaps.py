"""Tells a fault of the program from something that the sandbox lacks.

The sandbox reports its gaps as ordinary errors, such as an `AttributeError` for a method that CPython has.
So an error counts against a program only where CPython would surely raise it too.
"""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from allroads.checks.python.syntax import BUILTINS, Function, names_bound, walk

_ABOUT_VALUES = frozenset(
    ("AssertionError", "IndexError", "KeyError", "StopIteration", "UnboundLocalError", "ZeroDivisionError")
)
_NAMES_A_GAP = re.compile(
    r"monty|not (?:yet )?(?:supported|implemented)|unsupported|spec|directive", re.IGNORECASE
)
_SAMPLES = {type(each).__name__: each for each in (1, 1.0, True, "", [1], (1,), {1: 1}, {1}, None)}
_OPERATORS: dict[str, Callable[[Any, Any], object]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "**": operator.pow, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_OPERATION = re.compile(
    r"(?:unsupported operand type\(s\) for |')([-+*/<>=]+)[^']*'?[^']*? '(\w+)' and '(\w+)'"
)
_NO_ATTRIBUTE = re.compile(r"'(\w+)' object has no attribute '(\w+)'")
_NO_NAME = re.compile(r"name '(\w+)' is not defined")
_SURE_TYPE_ERROR = re.compile(
    r".*'NoneType'.*|'(?:int|float|bool)' object is not (?:iterable|subscriptable|callable)"
    r"|object of type '(?:int|float|bool)' has no len\(\)|.*unhashable type: '(?:list|dict|set)'.*"
    r"|'(?:str|tuple)' object does not support item assignment|can only concatenate .*"
)
_WRONG_ARGUMENTS = re.compile(r"(\w+)\(\) (?:missing \d+ required|takes .* positional argument)")

_DOUBTFUL_PATTERN = re.compile(r"[*$]|\{0?,|[^(]\?|\\[nt]")
"""It may match nothing, or before a final newline, or is a replacement with an escape."""
_UNFAITHFUL = frozenset(("hasattr", "getattr", "id", "hash", "eval", "exec", "locals", "__bool__", "__len__"))
"""These raise no error in the sandbox, but may give other results than in CPython."""
_USED_BY_HARNESS = frozenset(
    ("abs", "all", "dict", "float", "int", "isinstance", "iter", "len", "list", "map", "max", "print",
     "range", "repr", "set", "sorted", "str", "tuple", "type")
)  # fmt: skip


def is_programs_error(kind: str, message: str, defined: set[str], may_exist: Callable[[str], bool]) -> bool:
    """Return whether CPython would raise this error too.

    `defined` holds the program's names, and `may_exist` says whether a name may be defined out of sight.
    """
    if kind == "NameError" and (found := _NO_NAME.match(message)):
        return found[1] not in BUILTINS | defined and found[1][0] != "_" and not may_exist(found[1])
    if kind == "AttributeError" and (found := _NO_ATTRIBUTE.match(message)):
        return found[1] in _SAMPLES and not hasattr(_SAMPLES[found[1]], found[2])
    if kind == "TypeError" and (found := _OPERATION.match(message)):
        return _cpython_refuses(*found.groups())
    if kind == "TypeError":
        found = _WRONG_ARGUMENTS.match(message)
        return found[1] in defined if found else bool(_SURE_TYPE_ERROR.fullmatch(message))
    if kind == "ValueError":
        # The sandbox reads only ASCII digits as numbers.
        return message.isascii() and not _NAMES_A_GAP.search(message)
    return kind in _ABOUT_VALUES


def _cpython_refuses(symbol: str, left: str, right: str) -> bool:
    """Return whether the operator fails here too, on our own sample values of these two types."""
    try:
        _OPERATORS[symbol](_SAMPLES[left], _SAMPLES[right])
    except (KeyError, TypeError) as error:
        return isinstance(error, TypeError)
    return False


def has_doubtful_pattern(nodes: Sequence[ast.AST]) -> bool:
    """Return whether the code uses `re` with a pattern on which the sandbox may slightly differ."""
    uses_re = any("re" in (getattr(each, "name", ""), getattr(each, "module", "")) for each in nodes)
    return uses_re and any(
        isinstance(each, ast.Constant) and _DOUBTFUL_PATTERN.search(str(each.value)) for each in nodes
    )


def may_differ_silently(statements: Sequence[ast.stmt]) -> bool:
    """Return whether the sandbox may give other results than CPython for this code, with no error."""
    if any(name in _USED_BY_HARNESS or name.startswith("_sandbox_") for name in names_bound(statements)):
        return True
    for node in walk(statements):
        match node:
            case ast.Name(name) if name.startswith("_sandbox_"):
                return True
            case ast.Call(ast.Name(name)) if name in _UNFAITHFUL:
                return True
            case ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Constant(value)]):
                if value is not None and not isinstance(value, bool):
                    return True
        if isinstance(node, Function) and node.name in _UNFAITHFUL:
            return True
    return False
