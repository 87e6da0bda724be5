"""Code in a language that is not parsed here: by its tokens, or line for line where layout may matter."""

import re
from collections.abc import Hashable
from itertools import pairwise

from allroads.confidence.compare.base import Structure

_SCRIPTS = frozenset(("js", "javascript", "jsx", "ts", "typescript", "tsx", "node"))
_BRACED = _SCRIPTS | {
    "c", "cpp", "c++", "cs", "csharp", "c#", "java", "kotlin", "scala", "swift", "go", "golang", "rust",
    "rs", "php", "dart",
}  # fmt: skip
_HASHED = {
    "sh", "bash", "shell", "zsh", "console", "ruby", "rb", "r", "perl", "yaml", "yml", "toml", "dockerfile",
    "powershell", "hcl", "terraform",
}  # fmt: skip
_STRING = r""""(?:[^"\\\n]|\\.)*+"|`[^`]*+`"""
_OPERATOR = r"[=!]==?|[<>+*/%&|^:-]=|&&|\|\||\+\+|--|[-=]>|::|<<|\?[.?]"
_TOKEN = rf"\\.|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|{_STRING}|{{}}|[\w$]+|{_OPERATOR}|\n|\S"
# Where single quotes make no strings, a lone one may be a lifetime.
_TOKENS = {
    True: re.compile(_TOKEN.replace("{}", r"'(?:[^'\\\n]|\\.)*+'")),
    False: re.compile(_TOKEN.replace("{}", r"'(?:[^'\\\n]|\\.{1,9}?)'")),
}
_SHELL_WORD = re.compile(r"""(?<!\S)#(?!!).*|(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\S)++""")
_DIRECTIVE = re.compile(r"//go:|// ?\+build|// ?@ts-|/// ?<")
"""Comments that a compiler acts on."""
_DECLARES = {
    "let", "const", "var", "val", "mut", "for", "int", "long", "double", "float", "auto", "bool", "boolean",
    "char", "String",
}  # fmt: skip
_FUNCTION = frozenset(("function", "func", "fn", "fun"))


def read_as_written(text: str) -> tuple[Structure, list[tuple[Hashable, str]]]:
    """Code with its comments, names and layout, all of which count."""
    lines = tuple(line.rstrip() for line in text.splitlines())
    return Structure(lines, frozenset(lines)), [(line, line.strip()) for line in lines if line]


def read_tokens(text: str, language: str) -> tuple[Structure, list[tuple[Hashable, str]]] | None:
    """None if its brackets do not pair up."""
    names: dict[str, str] = {}
    if language in _BRACED:
        lines = _braced(text, names, language)
        if lines is None:
            return None
    else:
        lines = [_line(line, language in _HASHED) for line in text.splitlines()]
    parts: list[tuple[Hashable, str]] = [(tuple(key), shown) for key, shown in lines if key]
    tokens = [token for key, _ in lines for token in key]
    return Structure(tuple(key for key, _ in parts), frozenset([*tokens, *pairwise(tokens)]), names), parts


def _line(line: str, drops_comment: bool) -> tuple[list[str], str]:
    words = [word for word in _SHELL_WORD.findall(line) if not (drops_comment and word[0] == "#")]
    indent = line[: len(line) - len(line.lstrip())]
    return [indent, *words] if words else [], line.strip()


def _braced(text: str, names: dict[str, str], language: str) -> list[tuple[list[str], str]] | None:
    """The statements: the tokens of each, and its text. `names` is filled with each variable's place."""
    is_script = language in _SCRIPTS
    tokens = [
        t
        for t in _TOKENS[is_script or language in ("php", "dart")].findall(text)
        if t != "\n" and (t[:2] not in ("//", "/*") or _DIRECTIVE.match(t))
    ]
    # A regular expression or markup in a script may hold a lone bracket.
    if any(tokens.count(a) != tokens.count(b) for a, b in ("()", "[]", "{}")) and not (
        is_script and "/" in tokens
    ):
        return None
    names |= _variables(tokens)
    statements: list[tuple[list[str], str]] = []
    key, shown, depth = list[str](), list[str](), 0
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        depth += (token == "(") - (token == ")")
        shown.append(token)
        if token in names and before not in (".", "?.", "->", "::"):
            key.append(names[token])
        elif is_script and token[0] == "'" and len(token) > 1:
            key.append(f'"{token[1:-1]}"')
        # A script's last semicolons and any trailing comma are optional.
        elif not (token == "," and after in "]}") and not (is_script and token == ";" and not depth):
            key.append(token)
        if token in "{}" or not after:
            statements.append((key[: -1 if is_script and key[-1:] == [";"] else None], " ".join(shown)))
            key, shown = [], []
    return statements


def _variables(tokens: list[str]) -> dict[str, str]:
    """Local variables and parameters, each with a name by its place. One that is also a key keeps its own."""
    declared: dict[str, None] = {}
    kept, seen, read = set[str](), set[str](), set[str]()
    padded, in_parameters = ["", "", *tokens, ""], False
    for place, token in enumerate(tokens):
        earlier, before, after = padded[place], padded[place + 1], padded[place + 3]
        if token == "(":
            ahead = tokens[place : place + 24]
            is_arrow = ")" in ahead and ahead[ahead.index(")") + 1 :][:1] == ["=>"]
            in_parameters = is_arrow or before in _FUNCTION or earlier in _FUNCTION
        in_parameters &= token != ")"
        if not token.isidentifier() or token in _DECLARES:
            continue
        (read if token in seen else seen).add(token)
        if in_parameters and before in "(,":
            declared[token] = None
        elif (
            earlier == "export"
            or (before in ("{", ",") and after == "}")
            or (before == "{" and after in ",:")
        ):
            kept.add(token)
        elif (before in _DECLARES and after != "(") or after in (":=", "=>"):
            declared[token] = None
        elif before == "," and after == ":":
            kept.add(token)
    return {
        name: f"${place}" for place, name in enumerate(n for n in declared if n in read and n not in kept)
    }
