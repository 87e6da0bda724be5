"""Reads what a request gives a program to go on: examples, sample calls, and code that it may rely on."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from allroads.checks.python.assertions import CodeExample, examples_in, is_test
from allroads.checks.python.informal import stated_in
from allroads.checks.python.syntax import (
    BUILTINS,
    NOT_LITERAL,
    Definition,
    Function,
    is_stub,
    literal,
    names_bound,
    names_read,
    source_of,
    split_code,
    walk,
)
from allroads.confidence.request_view import RequestView
from allroads.wire import text_of

_MAX_CHARS = 30_000
_MAX_EXAMPLES = 40
_SIGNATURE = re.compile(r"^[ \t]*(def (\w+) ?\(.{0,400}\).{0,100}:)[ \t]*$", re.MULTILINE)
_COMPLAINT = re.compile(
    r"\b(?:bugs?|buggy|fix|wrong\w*|incorrect\w*|currently|broken|unexpected\w*|why|I get|I got|actual)\b",
    re.IGNORECASE,
)
_RETRY = re.compile(r"\b(?:again|fix|wrong|incorrect|fail\w*|pass|bug|error|faster)\b", re.IGNORECASE)
_MODIFY = re.compile(r"\b(?:change|modify|update|adapt|extend|instead|make it|so that it)\b", re.IGNORECASE)
_CHANGE = re.compile(
    r"\b(?:now|instead|chang\w+|actually|also|should|rather|meant?|want|add|no longer|make it|my)\b",
    re.IGNORECASE,
)
_ERRORS = re.compile(
    r"\b(?:rais(?:e|es|ing)\b(?! to)|throws?\b|reject|refuse|an error|(?-i:[A-Z]\w+Error)"
    r"|exce(?:ption|pci|ç)|eccezion|un error|une erreur|um erro|ausnahme|einen fehler|исключени|ошибку)"
    r"|异常|报错|例外|예외",
    re.IGNORECASE,
)
_UNSEEN = re.compile(
    r"\b(?:(?:deep|independent|shallow) ?cop|unicode|non-?ascii|accented|emoji|(?:any|all|other) language)",
    re.IGNORECASE,
)
"""A copy that must share nothing, or text beyond ASCII."""
_BAN = re.compile(
    r"\b(?:(?:without using|(?:do not|don['’]t|can['’]t|cannot|never|not allowed to) use) "
    r"|(?:without|no) (?:an? |any )?(?=import|loop|recursion|built|regex|librar|slic))"
    r"(?!(?:any )?(?:markdown|backticks|code (?:fence|block)))([^\n]{1,80})",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class LiteralCall:
    """A call of a function or a method with literal arguments."""

    name: str
    args: tuple[Any, ...]
    keywords: tuple[str, ...] = ()
    """The names of the last arguments, where they are passed by name."""

    @property
    def arguments(self) -> str:
        """The arguments as source code."""
        names = [""] * (len(self.args) - len(self.keywords)) + [f"{name}=" for name in self.keywords]
        return ", ".join(name + source_of(value) for name, value in zip(names, self.args, strict=True))


class Task:
    """The request, as far as it concerns running a program."""

    def __init__(self, request: RequestView) -> None:
        self.examples: list[CodeExample] = []
        self.calls: list[LiteralCall] = []
        """Every call that the request shows, whether or not its result is to be trusted."""
        self.code: dict[str, ast.stmt] = {}
        """The latest import, definition or assignment of each name."""
        messages = _latest_messages(request)
        self.text = "\n".join(text for _, text in messages)
        self.words = frozenset(re.findall(r"\w+", self.text))
        self.signatures = {found[2]: found[1] for found in _SIGNATURE.finditer(self.text)}
        self._names = frozenset(
            re.findall(r"(?:[`.]|\b(?:def|class|named|called|attribute) )(\w+)", self.text)
        )
        self._names |= frozenset(re.findall(r"\b(\w+)\(", self.text))
        self.bare_words = frozenset(re.findall(r"(?<!\()\b\w+\b(?!\()", self.text))
        """The words that occur other than in a call."""
        self.needs_reading = request.question.demands.code_layout or bool(_UNSEEN.search(self.text))
        """It asks for something that the results on our inputs would not show."""
        self.bans = [each.partition(". ")[0].strip(" .").lower() for each in _BAN.findall(self.text)]
        """What the program may not use, in the request's words."""
        self.specifies_errors = bool(_ERRORS.search(self.text))
        first_binding = _first_binding(messages)
        for index, (role, text) in enumerate(messages):
            examples = self._read(text)
            if index >= first_binding and role not in ("assistant", "tool"):
                self.examples += examples
        self.examples = list(dict.fromkeys(self.examples))[-_MAX_EXAMPLES:]

    @property
    def finished(self) -> set[str]:
        """The functions that the request itself implements."""
        return {name for name, each in self.code.items() if isinstance(each, Function) and not is_stub(each)}

    def names(self, name: str) -> bool:
        """Return whether the request uses this as the name of a function, a class or an attribute."""
        return name in self._names

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})", self.text, re.IGNORECASE))

    def _read(self, text: str) -> list[CodeExample]:
        statements, prose = split_code(text)
        for statement in statements:
            self._remember(statement)
        definitions = [each for each in walk(statements) if isinstance(each, Definition)]
        docstrings = "\n\n".join(ast.get_docstring(each) or "" for each in definitions)
        # The tests and docstrings of code that is to be changed may describe what it did before.
        is_current = not (self.finished and _MODIFY.search(prose) and not _RETRY.search(prose))
        examples = list(islice(examples_in(statements), _MAX_EXAMPLES)) if is_current else []
        # Beside a finished function or a complaint, "f(2) returns 5" may be the very thing to put right.
        may_be_report = bool(self.finished or _COMPLAINT.search(prose))
        for source, is_trusted in ((prose, not may_be_report), (docstrings, is_current)):
            for stated in islice(stated_in(source), _MAX_EXAMPLES):
                statements.append(stated.call)
                if stated.example and (is_trusted or stated.is_wish):
                    examples.append(stated.example)
        self.calls += calls_in(
            [each for each in statements if not isinstance(each, Definition) or is_test(each)]
        )
        return examples

    def _remember(self, statement: ast.stmt) -> None:
        if isinstance(statement, Definition) and is_test(statement):
            return
        names = names_bound([statement])
        if names and isinstance(statement, Definition | ast.Import | ast.ImportFrom | ast.Assign):
            self.code |= dict.fromkeys(sorted(names), statement)
            return
        # A variable that later statements may change cannot be rebuilt from its assignment alone.
        for name in names_read([statement]) | names:
            if isinstance(self.code.get(name), ast.Assign) and not isinstance(statement, ast.Assert):
                del self.code[name]


def calls_in(statements: Sequence[ast.stmt]) -> Iterator[LiteralCall]:
    """Yield the calls whose arguments are literals, or variables that were set to literals."""
    variables: dict[str, Any] = {}
    for statement in statements:
        if isinstance(statement, Definition):
            yield from _parametrized_calls(statement)
            yield from calls_in(statement.body)
            continue
        for node in walk([statement]):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    variables[name] = literal(value)
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args, keywords):
                    given = [*args, *(each.value for each in keywords)]
                    values = [
                        variables.get(e.id, NOT_LITERAL) if isinstance(e, ast.Name) else literal(e)
                        for e in given
                    ]
                    is_ours = name not in BUILTINS or isinstance(node.func, ast.Attribute)
                    if is_ours and NOT_LITERAL not in values and all(each.arg for each in keywords):
                        yield LiteralCall(name, tuple(values), tuple(each.arg or "" for each in keywords))


def _parametrized_calls(test: Definition) -> Iterator[LiteralCall]:
    match test.decorator_list:
        case [ast.Call(ast.Attribute(attr="parametrize"), [ast.Constant(str(names)), ast.List(rows)])]:
            targets = re.findall(r"\w+", names)
            for row in rows[:_MAX_EXAMPLES]:
                values = row.elts if isinstance(row, ast.Tuple) and len(targets) > 1 else [row]
                pairs = zip(targets, values, strict=False)
                yield from calls_in([*(ast.Assign([ast.Name(n)], value) for n, value in pairs), *test.body])


def _latest_messages(request: RequestView) -> list[tuple[str, str]]:
    """Return the role and the text of as many of the last messages as fit the limit on size."""
    messages: list[tuple[str, str]] = []
    room = _MAX_CHARS
    for message in reversed(request.body["messages"]):
        if room <= 0:
            break
        text = text_of(message.get("content"))[-room:].replace("\r\n", "\n")
        messages.append((message["role"], text))
        room -= len(text) + 100
    return messages[::-1]


def _first_binding(messages: list[tuple[str, str]]) -> int:
    """Return the index of the first message whose examples still hold.

    Once there has been a reply, a new turn may change the task, unless it only asks for another try.
    """
    first = 0
    for index, (role, text) in enumerate(messages[1:], 1):
        follows_reply = role == "user" and any(earlier == "assistant" for earlier, _ in messages[:index])
        if follows_reply and (_CHANGE.search(text) or not _RETRY.search(text)):
            first = index
    return first
