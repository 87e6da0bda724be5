"""Finds the examples that are not written as tests: doctests, `f(2) => 4`, and Input and Output pairs."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from allroads.checks.python.assertions import CodeExample, example_of, raises
from allroads.checks.python.syntax import BUILTINS, NOT_LITERAL, literal, parse, parse_expression

UNNAMED = "the_function"
"""Stands for the function in an example that does not name it."""

_MAX_CHARS = 600
_MAX_CALLS = 200
_DOCTEST = re.compile(
    r"^[ \t]*>>> (.*(?:\n[ \t]*\.\.\. .*)*)((?:\n(?![ \t]*(?:>>>|$|```|\"\"\"|''')).*)*)", re.MULTILINE
)
_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w{0,60})\(")
_LINK = re.compile(
    r"[`*\s,]{0,9}(?:# ?)?(?:(?P<wish>(?:it )?(?:should|must|(?:is )?expected(?: to)?|needs to|has to) ?)?"
    r"(?:will |would )?(?:(?P<raises>raises?|throws?)(?: an?)?|={1,3}>|-{1,2}>|[➞→⇒]|==?"
    r"|(?:returns?|gives?|be|is|equals?|yields?|outputs?|produces?|prints?|results? in|evaluates? to)\b:?"
    r"|(?<=expected):?|(?<=# )))[`*\s]{0,9}",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"[^\n(]{0,30}?\b(?:instead of|rather than|expected:?|(?:should|must) (?:be|return|give))[ `*]{1,4}",
    re.IGNORECASE,
)
_ENDS_VALUE = re.compile(
    r"[`*]{0,3}(?:[ \t]*(?:$|#)|[.,;:)](?!\d)| \(| (?:and|because|since|as|but|while|instead|rather)\b)",
    re.MULTILINE,
)
_PAIR = re.compile(
    r"\binput[*_ ]{0,3}:[*_`\s]{0,9}(.{1,600}?)[`,;\s]{0,9}(?:->|=>|→)?[-*_ ]{0,5}(expected )?"
    r"(?:output|result|expected)[*_ ]{0,3}:[*_`\s]{0,9}",
    re.IGNORECASE | re.DOTALL,
)
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_BRACKET = re.compile(rf"{_STRING}|[()\[\]{{}}]")
_ATOM = re.compile(rf"{_STRING}|-?\d+(?:\.\d+)?(?:e-?\d+)?|(?:true|false|none|null)\b", re.IGNORECASE)
_JSON_WORD = re.compile(rf"{_STRING}|\b(true|false|null)\b")
_ERROR = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\b")
_UNWANTED = re.compile(
    r"\b(?:not|never|wrong\w*|incorrect\w*|bad|invalid|currently|now|if|suppose|unless)\b|n't", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Stated:
    """A call that a text mentions, and what it says of the result."""

    call: ast.stmt
    example: CodeExample | None = None
    is_wish: bool = False
    """The text says that this should happen. Otherwise it may be reporting what a faulty program does."""


def stated_in(text: str) -> Iterator[Stated]:
    yield from _doctests(text)
    text = _DOCTEST.sub("", text)
    yield from _without_contradictions(list(_calls(text)))
    yield from _pairs(text)


def _without_contradictions(stated: list[Stated]) -> Iterator[Stated]:
    """Where one call is given two results, as in "before" and "after", trust only one that is wished for."""
    claims = {(ast.unparse(each.call), each.example.code) for each in stated if each.example}
    counts = Counter(call for call, _ in claims)
    for each in stated:
        yield each if each.is_wish or counts[ast.unparse(each.call)] < 2 else Stated(each.call)


def _doctests(text: str) -> Iterator[Stated]:
    earlier: list[ast.stmt] = []
    for found in _DOCTEST.finditer(text):
        source, shown = re.sub(r"\n[ \t]*\.\.\. ", "\n", found[1]), found[2].strip()
        statements = parse(source)
        if not statements:
            yield from _calls(source)
            continue
        call, code = statements[-1], ""
        if shown.startswith("Traceback") and (errors := _ERROR.findall(shown)):
            code = raises(ast.unparse(call), errors[-1])
        elif isinstance(call, ast.Expr) and shown and "..." not in shown:
            # Prose often follows the value with no empty line between.
            code = _comparison(ast.unparse(_without_print(call.value)), _value_at(shown, 0) or shown)
        elif not shown and isinstance(call, ast.Assert | ast.Expr):
            is_claim = isinstance(getattr(call, "value", None), ast.Compare)
            code = f"assert {source}" if is_claim else source
        yield Stated(call, _example(code, f">>> {source}\n{shown}", earlier))
        earlier += statements


def _without_print(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Name("print"), [value], []):
            return value
    return node


def _calls(text: str) -> Iterator[Stated]:
    position = 0
    for _ in range(_MAX_CALLS):
        if not (found := _CALL.search(text, position)):
            return
        position = found.end()
        end = _closing(text, found.end() - 1)
        source = _as_python(text[found.start() : end])
        call = parse_expression(source) if end and found[1] not in BUILTINS else None
        if not isinstance(call, ast.Call):
            continue
        before = re.split(r"[\n.:;]", text[max(found.start() - 60, 0) : found.start()])[-1]
        position = end + (before.endswith("print(") and text.startswith(")", end))
        code, is_wish, wording = "", False, ""
        if link := _LINK.match(text, position):
            is_wish, value = bool(link["wish"]), _value_at(text, link.end())
            if link["raises"] and (error := _ERROR.match(text, link.end())):
                code, wording = raises(source, error[0]), f"{source} should raise {error[0]}"
            if correction := _CORRECTION.match(text, link.end() + len(value)):
                code, is_wish, value = "", True, _value_at(text, correction.end())
            if value:
                code, wording = _comparison(source, value), f"{source} should give {value}"
        is_wanted = is_wish or not _UNWANTED.search(before)
        yield Stated(ast.Expr(call), _example(code, wording) if is_wanted else None, is_wish)


def _pairs(text: str) -> Iterator[Stated]:
    for found in _PAIR.finditer(text):
        source = f"{UNNAMED}({_as_python(', '.join(found[1].splitlines())).replace(',,', ',')})"
        if isinstance(call := parse_expression(source), ast.Call):
            # The names are the text's own, and need not be those of the parameters.
            call = ast.Call(call.func, [*call.args, *(each.value for each in call.keywords)], [])
            value = _value_at(text, found.end())
            result = f"_sandbox_output({', '.join(map(ast.unparse, [call.func, *call.args]))})"
            code = value and _comparison(f"_sandbox_note({result})", value)
            wording = f"Input: {found[1]}\nOutput: {value}"
            yield Stated(ast.Expr(call), _example(code, wording), "expected" in found[0].lower())


def _example(code: str, wording: str, earlier: list[ast.stmt] | None = None) -> CodeExample | None:
    statements = parse(code)
    return example_of(statements[0], earlier or (), wording.strip()) if statements else None


def _comparison(call: str, shown: str) -> str:
    """Return an assertion that the call gives the value shown, to as many decimals as are shown."""
    source = _as_python(shown)
    expected = repr(shown) if literal(parse_expression(source)) is NOT_LITERAL else source
    decimals = max(map(len, re.findall(r"\d\.(\d+)", shown)), default=0)
    tolerance = 0.51 * 10**-decimals if decimals > 1 else 0.0
    return f"assert _sandbox_matches({call}, ({expected}), {shown!r}, {tolerance})"


def _value_at(text: str, start: int) -> str:
    """Return the literal that starts here, or "" if there is none or it is part of something longer."""
    atom = _ATOM.match(text, start)
    end = atom.end() if atom else _closing(text, start)
    value = text[start:end]
    is_whole = end and _ENDS_VALUE.match(text, end) and not re.match(r", ?[-\d\"'\[]", text[end : end + 3])
    return value if is_whole and literal(parse_expression(_as_python(value))) is not NOT_LITERAL else ""


def _closing(text: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`, or 0."""
    depth = 0
    for token in (
        _BRACKET.finditer(text, start, start + _MAX_CHARS) if text[start : start + 1] in "([{" else ()
    ):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if not depth:
            return token.end()
    return 0


def _as_python(source: str) -> str:
    words = {"true": "True", "false": "False", "null": "None"}
    return _JSON_WORD.sub(lambda found: words.get(found[1], found[0]), source)
