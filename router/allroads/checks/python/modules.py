"""Gives the sandbox a few common modules that it lacks, made from CPython's own pure Python versions."""

import ast
import importlib
import inspect
from functools import cache
from typing import Any

from pydantic_monty import NOT_HANDLED

from allroads.checks.python.syntax import parse, unparse, walk

_MODULES = {f"/{name}.py": name for name in ("heapq", "operator", "string")}
_UNSUPPORTED = (ast.Yield, ast.YieldFrom, ast.Delete, ast.MatMult)
_EXTRAS = {
    "operator": (
        "def itemgetter(*keys):\n"
        " return lambda item: item[keys[0]] if len(keys) == 1 else tuple([item[key] for key in keys])"
    )
}


def answer_os_call(*, name: str, args: tuple[Any, ...], **_: Any) -> Any:
    """Give the source of one of these modules to an import. Refuse every other call on the system."""
    if name == "Path.read_text" and (module := _MODULES.get(str(args[0]))):
        return _source(module)
    return NOT_HANDLED


@cache
def _source(name: str) -> str:
    """Return the module's constant strings, and those of its functions that the sandbox can load."""
    module = importlib.import_module(name)
    try:
        statements = parse(inspect.getsource(module)) or []
    except OSError:
        statements = []
    functions = [
        each
        for each in statements
        if isinstance(each, ast.FunctionDef)
        and each.name != "abs"
        and not any(isinstance(node, _UNSUPPORTED) for node in walk([each]))
    ]
    constants = [
        f"{key} = {value!r}" for key, value in vars(module).items() if key[0] != "_" and type(value) is str
    ]
    return "\n".join([*constants, unparse(functions), _EXTRAS.get(name, "")])
