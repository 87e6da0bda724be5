"""Small helpers for reading Python source. Nothing here runs it."""

import ast
import builtins
import re
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any, Final

BUILTINS: Final = frozenset(dir(builtins)) - {"_"}
NOT_LITERAL: Final = object()
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef

_FILE = "<python check>"
_STARTS_STATEMENT = re.compile(
    r"[ \t]*(?:(?:def|class|import|from|assert|with|for|if|async)\b|@|[\w.]+[(\[]|[\w., ]+(?::.*)?=[^=>])"
)
_CONTINUES = (")", "]", "}", "else", "elif", "except", "finally", "#")
# The parser's warnings, such as those about escape sequences, would quote the source.
warnings.filterwarnings("ignore", module=_FILE)


def parse(source: str) -> list[ast.stmt] | None:
    """Return the statements of the source, or None if it is not Python."""
    try:
        return ast.parse(textwrap.dedent(source), _FILE).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def parse_expression(source: str) -> ast.expr | None:
    match parse(source.strip()):
        case [ast.Expr(value)]:
            return value
    return None


def literal(node: ast.expr | None) -> Any:
    """Return the value of a literal, or `NOT_LITERAL`."""
    try:
        return NOT_LITERAL if node is None else ast.literal_eval(node)
    except (ValueError, TypeError, OverflowError):
        return NOT_LITERAL


def source_of(value: object) -> str:
    """Return a literal as `repr` does, but with sets in an order that is the same in every process."""
    text = repr(value)
    if "{" not in text or isinstance(value, str | bytes):
        return text
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {source_of(item)}" for key, item in value.items()) + "}"
    if isinstance(value, set):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    assert isinstance(value, list | tuple)
    return text[0] + "".join(f"{source_of(item)}, " for item in value) + text[-1]


def split_code(text: str) -> tuple[list[ast.stmt], str]:
    """Find the statements in a text that mixes code and prose. Return them, and the other lines."""
    lines, index = text.split("\n"), 0
    statements: list[ast.stmt] = []
    prose = []
    # What does not parse is tried again from its next line, which must not take quadratic time.
    lines_left = 10 * len(lines)
    while index < len(lines):
        may_start = lines_left > 0 and _STARTS_STATEMENT.match(lines[index][:200])
        end = _end_of_statement(lines, index) if may_start else index
        lines_left -= end - index
        found = parse("\n".join(lines[index:end])) if end > index else None
        statements += found or []
        # A bare expression, such as `f(2) == 4`, may just as well be prose.
        if not found or isinstance(found[0], ast.Expr | ast.AnnAssign):
            prose += lines[index : end if found else index + 1]
        index = end if found else index + 1
    return statements, "\n".join(prose)


def _end_of_statement(lines: list[str], start: int) -> int:
    depth, last = _indent(lines[start]), lines[start].strip()
    is_decorated = last.startswith("@")
    for index in range(start + 1, len(lines)):
        line = lines[index].strip()
        if line and _indent(lines[index]) <= depth and not line.startswith(_CONTINUES):
            if not is_decorated:
                return index
            is_decorated = line.startswith("@")
    return len(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def walk(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """Return the nodes and all below them, like `ast.walk` but several times as fast."""
    found = list(nodes)
    for node in found:
        for name in node._fields:
            child = getattr(node, name, None)
            if type(child) is list:
                found += [each for each in child if isinstance(each, ast.AST)]
            elif name != "ctx" and isinstance(child, ast.AST):
                found.append(child)
    return found


def names_read(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for each in walk(nodes) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}


def names_bound(statements: Iterable[ast.stmt]) -> set[str]:
    """Return the names that the statements define in their own scope."""
    names = set()
    for statement in statements:
        if isinstance(statement, Definition):
            names.add(statement.name)
            continue
        for node in walk([statement]):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, Definition):
                names.add(node.name)
    return names


def is_stub(node: ast.AST) -> bool:
    """Return whether it is a function whose body is still to be written."""
    return isinstance(node, Function) and all(
        isinstance(each, ast.Pass)
        or is_bare_constant(each)
        or (isinstance(each, ast.Raise) and "NotImplementedError" in names_read([each]))
        for each in node.body
    )


def is_bare_constant(node: ast.AST) -> bool:
    """Return whether it is a docstring or `...`."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def unparse(statements: Iterable[ast.stmt]) -> str:
    return ast.unparse(ast.Module(list(statements), []))
