"""A line-by-line diff of two structured replies: queries, programs, objects or tool calls."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from allroads.confidence.compare import AnyReading
from allroads.confidence.samples import Kind, stated_calls
from allroads.schema import Json

STRUCTURED = frozenset((Kind.SQL, Kind.CODE, Kind.JSON, Kind.FIELDS, Kind.TOOL_CALL))
_CONTEXT_LINES = 4
# Matching takes quadratic time at best.
_MOST_LINES, _MOST_WORDS = 1500, 500
_LEAST_LIKENESS = 0.4
_WORD = re.compile(r"\w+|\n|[^\S\n]+|.")
_CLAUSE = re.compile(
    r"""('[^']*'|"[^"]*")|\s+(?=(?:FROM|WHERE|HAVING|LIMIT|UNION|INTERSECT|EXCEPT|(?:GROUP|ORDER)\s+BY"""
    r"|(?:(?:LEFT|RIGHT|FULL|INNER|CROSS)\s+(?:OUTER\s+)?)?JOIN)\b)((?:\w+\s+){0,2}?JOIN\b)?",
    re.IGNORECASE,
)

Line = tuple[str, list[str]]
"""A sign (" ", "-", "+", or "…" for lines left out), and the text in alternately same and changed parts."""


def difference(a: AnyReading, b: AnyReading) -> Json:
    """The lines of the diff, and whether the replies were cut to fit."""
    old, new = _laid_out(a).splitlines(), _laid_out(b).splitlines()
    return {
        "lines": list(_lines(old[:_MOST_LINES], new[:_MOST_LINES])),
        "is_cut": max(len(old), len(new)) > _MOST_LINES,
    }


def _laid_out(reading: AnyReading) -> str:
    """The reply's text with one field or SQL clause on each line."""
    text = reading.answer
    if reading.kind == Kind.TOOL_CALL and (calls := stated_calls(text)):
        return "\n".join(f"{name}({_indented(arguments)})" for name, arguments in calls)
    if reading.kind in (Kind.JSON, Kind.FIELDS):
        return _indented(text)
    if reading.kind == Kind.SQL and "\n" not in text:
        return _CLAUSE.sub(lambda found: found[1] or f"\n{found[2] or ''}", text)
    return text


def _indented(text: str) -> str:
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return text


def _lines(old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
    for change, a, a_end, b, b_end in SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            yield from _changed(old[a:a_end], new[b:b_end])
            continue
        same: list[Line] = [(" ", [line]) for line in old[a:a_end]]
        if (hidden := len(same) - 2 * _CONTEXT_LINES) > _CONTEXT_LINES:
            same[_CONTEXT_LINES:-_CONTEXT_LINES] = [("…", [f"{hidden} lines are the same"])]
        yield from same


def _changed(old: Sequence[str], new: Sequence[str]) -> Iterator[Line]:
    words = [_WORD.findall("\n".join(lines)) for lines in (old, new)]
    kept: list[set[int]] = [set(range(len(each))) for each in words]
    if max(map(len, words)) <= _MOST_WORDS:
        matcher = SequenceMatcher(None, words[0], words[1], autojunk=False)
        # Between unlike texts, marking the words would mark nearly all.
        if matcher.ratio() >= _LEAST_LIKENESS:
            blocks = matcher.get_matching_blocks()
            kept = [{block[side] + step for block in blocks for step in range(block.size)} for side in (0, 1)]
    for sign, lines, own, same in zip("-+", (old, new), words, kept, strict=True):
        if lines:
            yield from ((sign, parts) for parts in _marked(own, same))


def _marked(words: Sequence[str], same: set[int]) -> Iterator[list[str]]:
    parts: list[list[str]] = [[]]
    for index, word in enumerate([*words, "\n"]):
        if word == "\n":
            yield ["".join(part) for part in parts]
            parts = [[]]
            continue
        if (index in same) != len(parts) % 2:
            parts.append([])
        parts[-1].append(word)
