"""Turns the tests in a request into examples: plain asserts, and tests for pytest or unittest."""

import ast
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from allroads.checks.python.syntax import (
    BUILTINS,
    Definition,
    Function,
    literal,
    names_bound,
    names_read,
    parse,
    unparse,
    walk,
)

_UNITTEST = {
    "assertEqual": "{} == {}", "assertListEqual": "{} == {}", "assertDictEqual": "{} == {}",
    "assertTupleEqual": "{} == {}", "assertSetEqual": "{} == {}", "assertNotEqual": "{} != {}",
    "assertTrue": "{}", "assertFalse": "not {}", "assertIs": "{} is {}", "assertIsNone": "{} is None",
    "assertIsNotNone": "{} is not None", "assertIn": "{} in {}", "assertNotIn": "{} not in {}",
    "assertGreater": "{} > {}", "assertGreaterEqual": "{} >= {}", "assertLess": "{} < {}",
    "assertLessEqual": "{} <= {}", "assertCountEqual": "sorted({}) == sorted({})",
    "assertIsInstance": "isinstance({}, {})",
}  # fmt: skip
_MAX_SETUP_NODES = 1500
_MAX_ROWS = 40


@dataclass(frozen=True, slots=True)
class CodeExample:
    """Something that the request says the program must do."""

    text: str
    """As it is shown in feedback."""
    code: str
    """Statements that raise unless the program does it."""
    needs: frozenset[str]
    """The names that the code uses and does not define."""
    is_informal: bool = False
    """It was stated in words, so it may have been misread."""


def examples_in(statements: Sequence[ast.stmt], setup: Sequence[ast.stmt] = ()) -> Iterator[CodeExample]:
    """Yield an example for each assertion, with the earlier statements that it depends on."""
    earlier = list(setup)
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            set_up = [
                each for each in statement.body if getattr(each, "name", "") in ("setUp", "setup_method")
            ]
            body = [line for each in set_up if isinstance(each, Function) for line in each.body]
            yield from examples_in(statement.body, [*earlier, *body])
        elif isinstance(statement, Function) and is_test(statement):
            for parameters in _parameter_sets(statement):
                yield from examples_in(statement.body, [*earlier, *parameters])
        elif isinstance(statement, ast.If) and "__name__" in names_read([statement.test]):
            yield from examples_in(statement.body, earlier)
        elif not isinstance(statement, Definition | ast.Import | ast.ImportFrom):
            if example := example_of(statement, earlier):
                yield example
            earlier.append(statement)
            if len(walk(earlier)) > _MAX_SETUP_NODES:
                return


def is_test(node: Definition) -> bool:
    return node.name.lower().startswith(("test", "check")) and any(
        isinstance(each, ast.Assert) or getattr(each, "attr", "").startswith(("assert", "raises"))
        for each in walk([node])
    )


def example_of(statement: ast.stmt, earlier: Sequence[ast.stmt] = (), text: str = "") -> CodeExample | None:
    """Return the example that a statement makes, or None if it asserts nothing. `text` is its wording."""
    source = ast.unparse(statement)
    if "assert" not in source and "raises" not in source:
        return None
    setup = unparse(_needed_by(statement, earlier))
    # Parsing again gives a copy to rewrite.
    before, own = parse(setup) or [], parse(source) or []
    translator = _Translator()
    own = [translator.visit(each) for each in own]
    if not translator.assertions:
        return None
    code = [_Translator(asserts=False).visit(each) for each in before] + own
    needs = {
        name for name in names_read(code) - names_bound(code) - BUILTINS if not name.startswith("_sandbox_")
    }
    needs -= {each.arg for each in walk(code) if isinstance(each, ast.arg)}
    return CodeExample(f"{setup}\n{text or source}".strip(), unparse(code), frozenset(needs), bool(text))


def raises(code: str, error: str) -> str:
    """Return statements that fail unless the code raises this error."""
    body = textwrap.indent(code, " ")
    return f"try:\n{body}\nexcept {error}:\n pass\nelse:\n assert _sandbox_no_error()"


def _needed_by(statement: ast.stmt, earlier: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Return the earlier statements that set or use a variable which this one uses."""
    variables = names_bound(earlier) | {"self"}
    wanted, needed = names_read([statement]) & variables, []
    for each in reversed(earlier):
        if not wanted:
            break
        bound, read = names_bound([each]), names_read([each])
        if wanted & (bound | read):
            needed.append(each)
            wanted = (wanted - bound if isinstance(each, ast.Assign) else wanted) | (read & variables)
    return needed[::-1]


def _parameter_sets(test: Function) -> list[list[ast.stmt]]:
    """Return an assignment for each row of `pytest.mark.parametrize`. A skipped test has none."""
    match test.decorator_list:
        case []:
            return [[]]
        case [ast.Call(ast.Attribute(attr="parametrize"), [names, ast.List(rows) | ast.Tuple(rows)])]:
            given = literal(names)
            target = ", ".join(map(str, given)) if isinstance(given, list | tuple) else given
            return [parse(f"{target} = {ast.unparse(row)}") or [] for row in rows[:_MAX_ROWS]]
    return []


class _Translator(ast.NodeTransformer):
    """Rewrites the assertions of pytest and unittest as plain Python, which also notes the actual value."""

    def __init__(self, asserts: bool = True) -> None:
        """With `asserts` false, assertions are evaluated but do not fail, as suits another one's setup."""
        self.assertions = 0
        self._asserts = asserts

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.assertions += 1
        test = _NoteActual().visit(self.visit(node.test))
        return ast.Assert(test) if self._asserts else ast.Expr(test)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.Eq):
            return node
        arguments = [node.left, node.comparators[0]]
        match node.comparators[0]:
            case ast.Call(ast.Attribute(attr="approx") | ast.Name("approx"), [expected], options):
                # A tolerance that is too wide only lets a program pass.
                arguments[1:] = [expected, *(_tolerance(expected, each) for each in options[:1])]
        return ast.Call(ast.Name("_sandbox_equal", ast.Load()), arguments, [])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if getattr(node.value, "id", "") == "self":
            return ast.Name(f"self_{node.attr}", node.ctx)
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(ast.Attribute(attr=method), args, options) if method.startswith("assert"):
                plain = parse(
                    _unittest_as_plain(method, [f"({ast.unparse(each)})" for each in args], options)
                )
                return self.visit(plain[0]) if plain else ast.Pass()
        return self.generic_visit(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        match node.items[0].context_expr:
            case ast.Call(ast.Attribute(attr="raises" | "assertRaises" | "assertRaisesRegex"), [error, *_]):
                plain = parse(raises(unparse(node.body), ast.unparse(error)))
                return self.visit(plain[0]) if plain else ast.Pass()
            case ast.Call(ast.Attribute(attr="subTest")):
                return self.generic_visit(ast.If(ast.Constant(True), node.body, []))
        return self.generic_visit(node)


def _tolerance(expected: ast.expr, option: ast.keyword) -> ast.expr:
    if option.arg == "abs":
        return option.value
    numbers = [getattr(each, "value", None) for each in walk([expected])]
    size = max((abs(each) for each in numbers if isinstance(each, int | float)), default=1e9)
    return ast.BinOp(option.value, ast.Mult(), ast.Constant(size))


def _unittest_as_plain(method: str, args: list[str], options: list[ast.keyword]) -> str:
    """Return a statement that does what a method of `TestCase` does, or "" for one that is not known."""
    given = {each.arg: ast.unparse(each.value) for each in options}
    if method == "assertAlmostEqual" and len(args) > 1:
        places = args[2] if len(args) > 2 else given.get("places", 7)
        return f"assert _sandbox_equal({args[0]}, {args[1]}, {given.get('delta', f'10 ** -{places}')})"
    if method == "assertRaises" and len(args) > 1 and not options:
        return raises(f"{args[1]}({', '.join(args[2:])})", args[0])
    template = _UNITTEST.get(method, "")
    return f"assert {template.format(*args)}" if template and len(args) >= template.count("{}") else ""


class _NoteActual(ast.NodeTransformer):
    """Wraps the first call of the program, or the first variable, so that feedback can quote its value."""

    def __init__(self) -> None:
        self._is_done = False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        if name in BUILTINS or name.startswith(("_sandbox_", "math.")):
            node.args = [self.visit(each) for each in node.args]
            return node
        return self.visit_Name(node)

    def visit_Name(self, node: ast.expr) -> ast.AST:
        if self._is_done or isinstance(getattr(node, "ctx", None), ast.Store):
            return node
        self._is_done = True
        return ast.Call(ast.Name("_sandbox_note", ast.Load()), [node], [])
