"""Tells a fault of the program from something that the sandbox lacks.

The sandbox reports its gaps as ordinary errors, such as an `AttributeError` for a method that CPython has.
So an error counts against a program only where CPython would surely raise it too.
"""

import ast
import re
from collections.abc import Callable, Sequence

from allroads.checks.python.syntax import BUILTINS, Function, names_bound, walk

_ABOUT_VALUES = frozenset(
    ("AssertionError", "IndexError", "KeyError", "StopIteration", "UnboundLocalError", "ZeroDivisionError")
)
_NAMES_A_GAP = re.compile(r"monty|not (?:yet )?(?:supported|implemented)|unsupported|format", re.IGNORECASE)
_TYPES: dict[str, type] = {
    each.__name__: each for each in (int, float, bool, str, list, tuple, dict, set, type(None))
}
_NO_ATTRIBUTE = re.compile(r"'(\w+)' object has no attribute '(\w+)'")
_NO_NAME = re.compile(r"name '(\w+)' is not defined")
_SURE_TYPE_ERROR = re.compile(
    r".*'NoneType'.*|'(?:int|float|bool)' object is not (?:iterable|subscriptable|callable)"
    r"|object of type '(?:int|float|bool)' has no len\(\)|.*unhashable type: '(?:list|dict|set)'.*"
    r"|'(?:str|tuple)' object does not support item assignment|can only concatenate .*"
    r"|.* (?:\+|-|between instances of):? (?:'(?:int|float)' and '(?:str|list|tuple)'"
    r"|'(?:str|list|tuple)' and '(?:int|float)')"
)
_WRONG_ARGUMENTS = re.compile(r"(\w+)\(\) (?:missing \d+ required|takes .* positional argument)")

_UNFAITHFUL = frozenset(("hasattr", "getattr", "id", "hash", "eval", "exec", "locals", "__bool__", "__len__"))
"""These raise no error in the sandbox, but may give other results than in CPython."""
_USED_BY_HARNESS = frozenset(
    ("abs", "all", "dict", "float", "int", "isinstance", "iter", "len", "list", "map", "max", "print", "range",
     "repr", "set", "sorted", "str", "tuple", "type")
)  # fmt: skip


def is_programs_error(kind: str, message: str, defined: set[str], may_exist: Callable[[str], bool]) -> bool:
    """Return whether CPython would raise this error too.

    `defined` holds the program's names, and `may_exist` says whether a name may be defined out of sight.
    """
    if kind == "NameError" and (found := _NO_NAME.match(message)):
        return found[1] not in BUILTINS and not may_exist(found[1])
    if kind == "AttributeError" and (found := _NO_ATTRIBUTE.match(message)):
        return found[1] in _TYPES and not hasattr(_TYPES[found[1]], found[2])
    if kind == "TypeError":
        found = _WRONG_ARGUMENTS.match(message)
        return found[1] in defined if found else bool(_SURE_TYPE_ERROR.fullmatch(message))
    return kind in _ABOUT_VALUES or (kind == "ValueError" and not _NAMES_A_GAP.search(message))


def may_differ_silently(statements: Sequence[ast.stmt]) -> bool:
    """Return whether the sandbox may give other results than CPython for this code, with no error."""
    if names_bound(statements) & _USED_BY_HARNESS:
        return True
    for node in walk(statements):
        match node:
            case ast.Name(name) if name.startswith("_check_"):
                return True
            case ast.Call(ast.Name(name)) if name in _UNFAITHFUL:
                return True
            case ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Constant(value)]):
                if value is not None and not isinstance(value, bool):
                    return True
        if isinstance(node, Function) and node.name in _UNFAITHFUL:
            return True
    return False
