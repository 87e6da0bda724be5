"""Rewrites a program for the sandbox: it counts steps, records branches, and behaves more like CPython.

The functions whose names start with `_sandbox_` are in `harness.py.txt`.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from allroads.checks.python.syntax import (
    Definition,
    Function,
    is_bare_constant,
    parse_expression,
    unparse,
    walk,
)

_READS_ALL = frozenset(("sum", "list", "tuple", "set", "sorted", "min", "max", "join", "dict", "Counter"))
"""These use up a generator at once, so it need not be lazy."""
_KEEPS_ORDER = frozenset(
    ("list", "tuple", "iter", "enumerate", "zip", "map", "filter", "join", "extend", "deque", "fromkeys")
)
_GROUP_REFERENCE = re.compile(r"\\(\\|[1-9]\d?)")


@dataclass(frozen=True, slots=True)
class Instrumented:
    source: str
    functions: frozenset[int]
    """The places, as numbers, at which a function of the reply starts."""
    branches: frozenset[int]
    """The places at which a branch starts, other than one that only turns away bad input."""


def instrument(context: Sequence[ast.stmt], statements: Sequence[ast.stmt]) -> Instrumented:
    """Rewrite the request's code and then the reply's. The reply's statements are changed in place."""
    uses_sets = any(
        isinstance(node, ast.Set | ast.SetComp) or getattr(node, "id", "") in ("set", "frozenset")
        for node in walk([*context, *statements])
    )
    rewriter = _Rewriter(uses_sets)
    rewritten = [rewriter.visit(each) for each in context]
    rewriter.functions.clear()
    branches = set()
    for statement in statements:
        rewriter.branches.clear()
        rewritten.append(rewriter.visit(statement))
        # Outside a definition there is no input, so a branch that does not run never will.
        if isinstance(statement, Definition):
            branches |= rewriter.branches
    return Instrumented(unparse(rewritten), frozenset(rewriter.functions), frozenset(branches))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, uses_sets: bool) -> None:
        self.functions: set[int] = set()
        self.branches: set[int] = set()
        self._uses_sets = uses_sets
        self._places = 0

    def _step(self, kind: set[int] | None = None) -> ast.expr:
        self._places += 1
        if kind is not None:
            kind.add(self._places)
        return _call("_sandbox_step", ast.Constant(self._places))

    def _unordered(self, node: ast.expr) -> ast.expr:
        return _call("_sandbox_unordered", node) if self._uses_sets else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        node.body = [each for each in node.body if not is_bare_constant(each)]
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(self._step(self.functions)))
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.generic_visit(node)
        node.body = ast.BoolOp(ast.And(), [self._step(self.functions), node.body])
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        is_special = any(_is_special_value(each) for each in walk([node.test]))
        blocks = [(block, _is_guard(block, is_special)) for block in (node.body, node.orelse) if block]
        self.generic_visit(node)
        for block, is_guard in blocks:
            block.insert(0, ast.Expr(self._step(None if is_guard else self.branches)))
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        kind = None if _is_guard(node.body, is_special=True) else self.branches
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(self._step(kind)))
        return node

    def visit_While(self, node: ast.While | ast.For) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(self._step(self.branches)))
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        node.iter = self._unordered(node.iter)
        return self.visit_While(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = self._unordered(node.iter)
        node.ifs.insert(0, self._step())
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = self._unordered(node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self._unordered(node.value)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """Record what is caught, since it may be something that the sandbox lacks."""
        self.generic_visit(node)
        node.type, node.name = node.type or ast.Name("BaseException"), node.name or "_sandbox_error"
        node.body.insert(0, ast.Expr(_call("_sandbox_caught", ast.Name(node.name))))
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        # An error that is only passed on may be the sandbox's.
        if isinstance(node.exc, ast.Call) or getattr(node.exc, "id", "").endswith(("Error", "Exception")):
            node.exc = node.exc and _call("_sandbox_raised", node.exc)
        return node

    def visit_Delete(self, node: ast.Delete) -> ast.AST:
        """Replace `del items[key]`, which the sandbox lacks."""
        self.generic_visit(node)
        match node.targets:
            case [ast.Subscript(slice=ast.Slice(step=None)) as target]:
                return ast.copy_location(ast.Assign([target], ast.List([])), node)
            case [ast.Subscript(value, key)] if not isinstance(key, ast.Slice):
                return ast.Expr(ast.Call(ast.Attribute(value, "pop"), [key], []))
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        """Import all of `typing`, as the sandbox lacks some of its names and evaluates no annotation."""
        if node.module == "typing" and node.col_offset == 0:
            node.names = [ast.alias("*")]
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """Make it lazy. The sandbox builds a list, so `any` and `next` would not stop early."""
        self.generic_visit(node)
        if any(isinstance(each, ast.NamedExpr) for each in walk([node])):
            return node
        first, *others = node.generators
        item = ast.comprehension(first.target, ast.List([ast.Name("_sandbox_item")]), first.ifs, 0)
        items = _lambda("_sandbox_item", ast.ListComp(node.elt, [item, *others]))
        return _call("_sandbox_itertools.chain.from_iterable", _call("map", items, first.iter))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        if name in _READS_ALL and node.args and isinstance(first := node.args[0], ast.GeneratorExp):
            node.args[0] = ast.ListComp(first.elt, first.generators)
        self.generic_visit(node)
        if name in ("map", "filter") and len(node.args) == 2:
            node.args[0] = _as_function(node.args[0])
        keys = [each for each in node.keywords if each.arg == "key"]
        for key in keys:
            key.value = _as_function(key.value)
        if name in _KEEPS_ORDER or keys:
            node.args = [
                each if isinstance(each, ast.Starred) else self._unordered(each) for each in node.args
            ]
        if name == "pop" and self._uses_sets and isinstance(node.func, ast.Attribute):
            node.func.value = _call("_sandbox_not_a_set", node.func.value)
        if name in ("str", "repr") and self._uses_sets and len(node.args) == 1:
            node.args = [_call("_sandbox_not_a_set", node.args[0])]
        if name == "sub" and len(node.args) > 1:
            _spell_out_groups(node.args[ast.unparse(node.func) == "re.sub"])
        return node


def _is_guard(block: list[ast.stmt], is_special: bool) -> bool:
    """Return whether a branch only turns away bad input, as `if not items: return None` does.

    `is_special` says that its condition singles out some value, which makes a result there part of the task.
    """
    match block:
        case [ast.Raise() | ast.Continue() | ast.Break() | ast.Pass() | ast.If()]:
            return True
        case [ast.Return(value)] if not is_special:
            return value is None or not any(
                isinstance(each, ast.BinOp) or (isinstance(each, ast.Call) and len(each.args) > 1)
                for each in walk([value])
            )
    return False


def _is_special_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value not in (None, "", 0, 1, 2)


def _as_function(node: ast.expr) -> ast.expr:
    """Wrap `counts.get` or `str.lower` in a lambda. The sandbox can call a method, but not pass it."""
    if not isinstance(node, ast.Attribute):
        return node
    item = ast.Name("_sandbox_value")
    if getattr(node.value, "id", "") == "str":
        return _lambda(item.id, ast.Call(ast.Attribute(item, node.attr), [], []))
    return _lambda(item.id, ast.Call(node, [item], []))


def _spell_out_groups(template: ast.expr) -> None:
    r"""Write `\1` as `\g<1>`. The sandbox would read `\1_` as a group named `1_`."""
    if isinstance(template, ast.Constant) and isinstance(template.value, str):
        template.value = _GROUP_REFERENCE.sub(
            lambda found: found[0] if found[1] == "\\" else rf"\g<{found[1]}>", template.value
        )


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(args), [])


def _lambda(parameter: str, body: ast.expr) -> ast.expr:
    function: Any = parse_expression(f"lambda {parameter}: 0")
    return ast.Lambda(function.args, body)
