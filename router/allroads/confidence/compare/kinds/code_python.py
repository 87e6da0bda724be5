"""Python in one spelling, whatever its layout, its comments and the names of its variables."""

import ast
import textwrap
import warnings
from collections.abc import Hashable, Iterator

from allroads.confidence.compare.base import Structure
from allroads.confidence.work_limit import spend

_FILE = "<reply>"
_UNITS_PER_NODE = 4
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_UNREAD = frozenset(("ctx", "type_comment", "kind", "annotation", "returns"))

warnings.filterwarnings("ignore", module=_FILE)


def read_python(text: str) -> tuple[Structure, list[tuple[Hashable, str]]] | None:
    """None if it does not parse, or holds no statement."""
    text = textwrap.dedent(text)
    try:
        module = ast.parse(text, _FILE)
        speller = _Speller(text, module)
        imports = [each for each in module.body if isinstance(each, ast.Import | ast.ImportFrom)]
        parts = sorted(part for each in imports for part in speller.parts(each))
        others = [each for each in _acting(module.body) if not isinstance(each, ast.Import | ast.ImportFrom)]
        parts += [part for each in others for part in speller.parts(each)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    structure = Structure(tuple(key for key, _ in parts), frozenset(speller.features), speller.details)
    return (structure, list(parts)) if parts else None


def _acting(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Without docstrings."""
    return [
        each
        for each in statements
        if not (
            isinstance(each, ast.Expr)
            and isinstance(each.value, ast.Constant)
            and isinstance(each.value.value, str)
        )
    ]


def _variables(scope: ast.AST) -> set[str]:
    """Those that a function or a module both sets and reads. One that is only set may be a setting."""
    written, read, waiting = set[str](), set[str](), list(ast.iter_child_nodes(scope))
    while waiting:
        match node := waiting.pop():
            case ast.Name(name, context):
                (read if isinstance(context, ast.Load) else written).add(name)
            case ast.arg(name):
                written.add(name)
            case ast.Global() | ast.Nonlocal() | ast.ClassDef():
                return set()
            case _ if not isinstance(node, _FUNCTIONS):
                waiting += ast.iter_child_nodes(node)
    return {name for name in written & read if not name.isupper() or len(name) == 1}


class _Speller:
    def __init__(self, text: str, module: ast.Module) -> None:
        self.features: set[Hashable] = set()
        self.details: dict[str, str] = {}
        """The types, and the place of each parameter, whose name may change but not move."""
        self._lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self._scopes: list[tuple[set[str], dict[str, str]]] = [(_variables(module), {})]
        self._function = ""

    def parts(self, statement: ast.stmt) -> Iterator[tuple[str, str]]:
        """A function is its first line and then each of its statements."""
        if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield self._spell(statement)[0], self._text(statement.lineno, statement.end_lineno)
            return
        self._enter(statement)
        heading = self._spell([statement.decorator_list, statement.args])[0]
        yield (
            f"{type(statement).__name__} {statement.name}{heading}",
            self._text(statement.lineno, statement.lineno),
        )
        for each in _acting(statement.body):
            yield f"  {self._spell(each)[0]}", self._text(each.lineno, each.end_lineno)
        self._scopes.pop()

    def _text(self, first: int, last: int | None) -> str:
        return textwrap.dedent("\n".join(self._lines[first - 1 : last]))

    def _enter(self, function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        self._scopes.append((_variables(function), {}))
        if not isinstance(function, ast.Lambda):
            self._function = function.name
            if function.returns:
                self.details[function.name] = ast.unparse(function.returns).lower()

    def _name(self, name: str) -> str:
        for depth, (variables, numbered) in reversed(list(enumerate(self._scopes))):
            if name in variables:
                return numbered.setdefault(name, f"${depth}.{len(numbered)}")
        return name

    def _spell(self, node: object) -> tuple[str, int]:
        """Its one spelling, and its shape, in which all variables look alike."""
        spend(_UNITS_PER_NODE)
        if isinstance(node, list):
            items = [self._spell(item) for item in _acting(node)]
            return f"[{','.join(spelled for spelled, _ in items)}]", hash(tuple(shape for _, shape in items))
        if not isinstance(node, ast.AST):
            return (spelled := repr(node)), hash(spelled)
        if isinstance(node, ast.Name | ast.arg):
            spelled = self._name(node.id if isinstance(node, ast.Name) else node.arg)
            if isinstance(node, ast.arg):
                self.details[f"{self._function}({node.arg})"] = spelled
            if isinstance(node, ast.arg) and node.annotation:
                self.details[f"{self._function} {spelled}"] = ast.unparse(node.annotation).lower()
            self.features.add(shape := hash("$" if spelled[0] == "$" else spelled))
            return spelled, shape
        if isinstance(node, _FUNCTIONS):
            self._enter(node)
        # The type of a class's field is part of what it does.
        fields = [name for name in node._fields if name not in _UNREAD or isinstance(node, ast.AnnAssign)]
        inner, shape = self._spell([getattr(node, name, None) for name in fields])
        if isinstance(node, _FUNCTIONS):
            self._scopes.pop()
        self.features.add(shape := hash((kind := type(node).__name__, shape)))
        return kind + inner, shape
