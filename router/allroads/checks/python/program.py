"""Reads the program in a reply, and works out how to call it."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from allroads.checks.python.assertions import is_test
from allroads.checks.python.gaps import has_doubtful_pattern, may_differ_silently
from allroads.checks.python.informal import UNNAMED
from allroads.checks.python.instrument import instrument
from allroads.checks.python.syntax import (
    BUILTINS,
    Definition,
    Function,
    is_bare_constant,
    is_stub,
    literal,
    names_bound,
    names_read,
    parse,
    unparse,
    walk,
)
from allroads.checks.python.task import LiteralCall, Task, calls_in
from allroads.confidence.compare.base import FencedBlock, ParsedReply
from allroads.confidence.compare.kinds.code import CODE_MARKER, LOOKS_LIKE_PYTHON, unfenced_blocks

_MAX_CHARS = 20_000
_IMPURE = frozenset(
    ("random", "secrets", "uuid", "time", "os", "pathlib", "asyncio", "open", "input", "now", "today",
     "utcnow", "stdin", "stdout", "argv")
)  # fmt: skip
_MUTATORS = frozenset(("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"))
_PATTERN_SYNTAX = re.compile(r"[|?*+{[]")
_OMISSION = re.compile(
    r"# ?(?:\.\.\.|…|.{0,60}?\b(?:rest of (?:the |your )?(?:code|class|func|file)|unchanged|as before"
    r"|(?:existing|your) code|todo))",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Signature:
    """The parameters of a function, without `self`."""

    names: tuple[str, ...] = ()
    """All of them, with those that may be passed by position first."""
    hints: tuple[ast.expr | None, ...] = ()
    """The hint of each required positional one."""
    defaults: tuple[tuple[str, ast.expr], ...] = ()

    @classmethod
    def of(cls, function: Function | ast.Lambda, skip: int = 0) -> "Signature":
        given = function.args
        positional = [*given.posonlyargs, *given.args][skip:]
        required = len(positional) - len(given.defaults)
        others = [*given.kwonlyargs, *filter(None, (given.vararg, given.kwarg))]
        defaults = zip([*positional[required:], *others], [*given.defaults, *given.kw_defaults], strict=False)
        return cls(
            tuple(each.arg for each in [*positional, *others]),
            tuple(each.annotation for each in positional[:required]),
            tuple((each.arg, default) for each, default in defaults if default),
        )


@dataclass(frozen=True, slots=True)
class Entry:
    """A function or a class that the user would call."""

    name: str
    expression: str
    """How to refer to it, such as `add` or `Solution().add`."""
    signature: Signature
    methods: tuple[tuple[str, Signature], ...] = ()
    """The public methods of a class."""
    attributes: frozenset[str] = frozenset()
    """The attributes that those methods set."""


class Program:
    """The Python in one reply, with the code from the request that it needs."""

    def __init__(self, blocks: Sequence[FencedBlock], task: Task) -> None:
        parsed = [_parse_block(block.body, task) for block in blocks if _is_python(block)]
        own = [statement for statements in parsed for statement in statements or ()]
        definitions = [each for each in own if isinstance(each, Definition)]
        solutions = [each for each in definitions if not is_test(each)]
        nodes = walk(own)
        read = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}
        self.defined = names_bound(own)
        local = {getattr(each, "arg", None) for each in nodes} | {
            each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        }
        context = _context(read - local, self.defined, task)
        self.available = self.defined | names_bound(context)
        self.entries = _entries(own, task)
        """By the name that the request knows them by. A lone one that it does not name is under ""."""
        self.aliases = self._aliases(task)
        """For a name that the examples call and nothing defines, the entry that is taken to be meant."""
        self.calls = list(calls_in([each for each in own if not isinstance(each, Definition)]))
        self.constants: list[Any] = [each.value for each in nodes if isinstance(each, ast.Constant)]
        comparisons = walk(each for each in nodes if isinstance(each, ast.Compare))
        self.boundaries: list[Any] = [each.value for each in comparisons if isinstance(each, ast.Constant)]
        """The constants that it compares something with."""
        self.uses = read | {each.attr for each in nodes if isinstance(each, ast.Attribute)}
        """The names and the attributes that it reads."""
        self.patterns = _patterns(nodes)
        self.interface = "; ".join(_interface(self.entries, definitions, task))
        """What it declares that matters to a caller, and that calls may not show."""
        self.is_faithful = not may_differ_silently([*context, *own])
        """The sandbox can be trusted to run it as CPython would, or else to raise an error."""
        self.has_doubtful_pattern = has_doubtful_pattern(nodes)
        self.is_complete = (
            None not in parsed
            and len({each.name for each in definitions}) == len(definitions)
            and not any(is_stub(each) or _is_ellipsis(each) for each in nodes)
            and not any(_OMISSION.search(block.body) for block in blocks)
            and not (solutions and all(_is_quoted(each, task) for each in solutions))
        )
        """It is offered as a whole solution, and is no sketch, quotation or choice of versions."""
        self.is_comparable = (
            self.is_complete
            and len(parsed) == len(blocks)
            and all(_surely_avoids(ban, nodes) for ban in task.bans)
            and not any(map(_is_impure, [*nodes, *walk(context)]))
            and ("*" in self.available or _names_in_hints(nodes) <= self.available | BUILTINS)
        )
        """Calling it shows all that it does."""
        script = [each for each in own if not isinstance(each, Definition | ast.Import | ast.ImportFrom)]
        self.only_shows_usage = all(_is_usage(each, self.defined) for each in script)
        self.variables = sorted(
            names_bound(e for e in [*context, *own] if isinstance(e, ast.Assign | ast.AnnAssign))
        )
        self.keeps_state = any(_changes_global(each, self.available) for each in walk(definitions))
        """A call may depend on earlier ones, which an example that is run on its own does not repeat."""
        self.results = sorted(
            self.defined.intersection(self.variables) - read - {e.name for e in self.entries.values()}
        )
        """The variables that it sets for the user, and does not use itself."""
        self.instrumented = instrument(context, own)

    def shown_calls(self, entry: str, task: Task) -> list[LiteralCall]:
        """Return the request's calls of an entry."""
        return [call for call in task.calls if self.aliases.get(call.name, call.name) == entry]

    def _aliases(self, task: Task) -> dict[str, str]:
        called = {call.name for call in task.calls}
        needed = {name for example in task.examples for name in example.needs} & called
        missing = ((needed | {UNNAMED}) & called) - self.available
        asked_for = [name for name in self.entries if name in task.signatures and name not in task.finished]
        if not asked_for and (len(missing - {UNNAMED}) > 1 or needed & self.entries.keys()):
            missing &= {UNNAMED}
        entries = asked_for or list(self.entries)
        return dict.fromkeys(sorted(missing), entries[0]) if len(entries) == 1 else {}


def python_blocks(text: str, task: Task) -> list[FencedBlock]:
    """Return all the blocks of code in a reply, or none if no block is Python."""
    blocks = ParsedReply(text).blocks or unfenced_blocks(text)[0]
    if not blocks and len(text) < _MAX_CHARS and _as_body(text, task):
        blocks = [FencedBlock("python", text)]
    return blocks if any(map(_is_python, blocks)) else []


def _is_python(block: FencedBlock) -> bool:
    is_named = block.language in ("python", "py", "python3")
    return is_named or (not block.language and bool(LOOKS_LIKE_PYTHON.search(block.body)))


def _parse_block(source: str, task: Task) -> list[ast.stmt] | None:
    if len(source) > _MAX_CHARS:
        return None
    source = CODE_MARKER.sub("", source)
    return _as_body(source, task) or parse(source)


def _as_body(source: str, task: Task) -> list[ast.stmt] | None:
    """Read code that returns outside any function as the body of the request's unfinished function."""
    if not task.signatures or re.search(r"^def ", source, re.MULTILINE) or "return" not in source:
        return None
    name, signature = list(task.signatures.items())[-1]
    if name in task.finished:
        return None
    # A reply's first line may have lost its indentation.
    for body in (source, f"    {source}"):
        statements = parse(body) or []
        if any(
            isinstance(node, ast.Return)
            for node in walk(s for s in statements if not isinstance(s, Definition))
        ):
            return parse(f"{signature}\n{textwrap.indent(unparse(statements), '    ')}")
    return None


def _context(read: set[str], defined: set[str], task: Task) -> list[ast.stmt]:
    """Return a copy of the request's statements that the reply or the examples rely on."""
    wanted = read.union(*(example.needs for example in task.examples)) | {"*"}
    needed: dict[str, ast.stmt] = {}
    while missing := (wanted - defined - needed.keys()) & task.code.keys():
        needed |= {name: task.code[name] for name in missing}
        wanted |= names_read(task.code[name] for name in missing)
    statements = [each for name, each in task.code.items() if name in needed and not is_stub(each)]
    # An import of the reply's own function, as a test file has, would not be found.
    statements = [each for each in statements if not names_bound([each]) & defined]
    return parse(unparse(dict.fromkeys(statements))) or []


def _entries(own: list[ast.stmt], task: Task) -> dict[str, Entry]:
    """Find what the request names, and what nothing else in the reply uses."""
    definitions = [each for each in own if isinstance(each, Definition)]
    used = {name for each in definitions if each.name != "main" for name in names_read([each]) - {each.name}}
    entries = []
    for statement in own:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Lambda() as function) if name not in used:
                entries.append(Entry(name, name, Signature.of(function)))
            case ast.FunctionDef(name) | ast.ClassDef(name):
                is_given = name in task.code and _is_quoted(statement, task)
                if name not in used or (task.names(name) and not is_given):
                    entries.append(_entry(statement))
    if len(entries) == 1 and not task.names(entries[0].name):
        return {"": entries[0]}
    return {entry.name: entry for entry in entries}


def _entry(node: ast.FunctionDef | ast.ClassDef) -> Entry:
    if isinstance(node, ast.FunctionDef):
        return Entry(node.name, node.name, Signature.of(node))
    methods = {each.name: Signature.of(each, skip=1) for each in node.body if isinstance(each, Function)}
    public = sorted((name, each) for name, each in methods.items() if not name.startswith("_"))
    if node.name == "Solution" and "__init__" not in methods:
        # Puzzle sites wrap a plain function in a class of this name.
        used = {each.attr for each in walk([node]) if isinstance(each, ast.Attribute)}
        for name, signature in [each for each in public if each[0] not in used] or public:
            return Entry(name, f"Solution().{name}", signature)
    stored = [
        each for each in walk([node]) if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
    ]
    attributes = frozenset(each.attr for each in stored if getattr(each.value, "id", "") == "self")
    return Entry(node.name, node.name, methods.get("__init__", Signature()), tuple(public), attributes)


def _interface(entries: dict[str, Entry], definitions: list[Definition], task: Task) -> Iterator[str]:
    """Yield the options and fields of dataclasses, and the parameters that the request cares about."""
    for each in definitions:
        if isinstance(each, ast.ClassDef) and each.decorator_list:
            options = [option for node in each.decorator_list for option in getattr(node, "keywords", ())]
            yield from sorted(map(ast.unparse, options))
            for field in each.body:
                if isinstance(field, ast.AnnAssign):
                    yield "=".join(map(ast.unparse, filter(None, (field.target, field.value))))
    for _, entry in sorted(entries.items()):
        for signature in (entry.signature, *(each for _, each in entry.methods)):
            if task.says("keyword|named (?:arg|param)"):
                yield from signature.names
            for name, default in signature.defaults:
                if (name in task.words or task.says("default")) and type(literal(default)) in (int, float):
                    yield f"a default of {literal(default):g}"


def _patterns(nodes: list[ast.AST]) -> list[str]:
    """Return the strings that look like regular expressions, if the code uses `re`."""
    if not any(isinstance(each, ast.Name) and each.id == "re" for each in nodes):
        return []
    docstrings = {each.value for each in nodes if isinstance(each, ast.Expr)}
    values = [each.value for each in nodes if isinstance(each, ast.Constant) and each not in docstrings]
    return [each for each in values if isinstance(each, str) and _PATTERN_SYNTAX.search(each)]


def _is_quoted(definition: Definition, task: Task) -> bool:
    given = task.code.get(definition.name)
    return isinstance(given, Definition) and _body_of(given) == _body_of(definition)


def _body_of(definition: Definition) -> str:
    return unparse(each for each in definition.body if not is_bare_constant(each))


def _is_ellipsis(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and getattr(node.value, "value", None) is ...


def _surely_avoids(ban: str, nodes: list[ast.AST]) -> bool:
    """Return whether the code keeps to a ban. Only those on libraries, loops and recursion can be told."""
    if re.fullmatch(r"(?:any )?(?:external |third.party )?(?:imports?|libraries|packages|modules)", ban):
        return not any(isinstance(each, ast.Import | ast.ImportFrom) for each in nodes)
    if re.fullmatch(r"(?:an? |any )?loops?", ban):
        return not any(isinstance(each, ast.For | ast.While | ast.comprehension) for each in nodes)
    return ban == "recursion" and not any(
        function.name in (getattr(each, "id", ""), getattr(each, "attr", ""))
        for function in nodes
        if isinstance(function, Function)
        for each in walk(function.body)
    )


def _changes_global(function: ast.AST, names: set[str]) -> bool:
    if not isinstance(function, Function):
        return isinstance(function, ast.Global)
    nodes = walk([function])
    local = names_bound(function.body) | {each.arg for each in nodes if isinstance(each, ast.arg)}
    shared = (names - local) | {"cls"}
    return any(
        getattr(each.value, "id", "") in shared
        and (not isinstance(each.ctx, ast.Load) or getattr(each, "attr", "") in _MUTATORS)
        for each in nodes
        if isinstance(each, ast.Attribute | ast.Subscript)
    )


def _is_impure(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name)) | ast.Attribute(attr=name) if name in _IMPURE:
            return name not in ("time", "random", "os")
        case ast.alias(name) | ast.ImportFrom(str(name)):
            return name.partition(".")[0] in _IMPURE
    return isinstance(node, ast.Global)


def _names_in_hints(nodes: list[ast.AST]) -> set[str]:
    """Return the names in annotations, which the sandbox ignores but CPython before 3.14 looks up."""
    hints = [getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes]
    return names_read(filter(None, hints))


def _is_usage(statement: ast.stmt, defined: set[str]) -> bool:
    """Return whether a statement only tries out the program's functions, and computes nothing itself."""
    return not any(
        isinstance(node, ast.BinOp | ast.comprehension | ast.While)
        or (isinstance(node, ast.Call) and getattr(node.func, "id", "") not in {"print", *defined})
        for node in walk([statement])
    )
