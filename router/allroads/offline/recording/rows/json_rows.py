"""Reads the values of a JSON file of any size: JSON Lines, pretty-printed values, or an array."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.files import parse_json
from allroads.offline.recording.rows.scanner import Scanner, TooLargeError
from allroads.wire import loads

_SPACE = re.compile(r"[\s,\ufeff]*")
_COMMENT_STARTS = ("#", "/", "`")
# An error this close to the end of the text may only mean that a word, number or escape was cut there.
_LONGEST_TOKEN = 32
_FIRST_WINDOW = 65_536
_STRUCTURE = re.compile(r'\\.|["\[\]{}]')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


def read_json_rows(path: Path, pieces: Iterator[str]) -> Iterator[tuple[str, object]]:
    """Yields each value's place in the file, and the value.

    One that is too large is yielded as a `TooLargeError`, and a damaged JSON line as an `InputError`.
    """
    scanner, items, is_json_lines, line_tried = Scanner(pieces), None, False, 0
    while start := _next_character(scanner):
        where = f"{path}, line {scanner.line}"
        if start in _COMMENT_STARTS:
            scanner.skip_line()
        elif items is not None and start == "]":
            scanner.take(1)
            items = None
        elif items is not None:
            where = f"{path}, item {(items := items + 1)}"
            yield where, _value_or_skip(scanner, where)
        elif start == "[" and not is_json_lines:
            scanner.take(1)
            items = 0
        else:
            # The quick way is tried only once on a line, or a line of many values would take quadratic time.
            is_new_line, line_tried = scanner.line != line_tried, scanner.line
            if is_new_line and (value := _whole_line(scanner)) is not None:
                is_json_lines = True
            else:
                value = _multiline_value(scanner, where, is_json_lines)
            yield where, value
    if items is not None:
        raise InputError(f"{path}: not valid JSON (the array is never closed, so the file may be cut short)")


def _next_character(scanner: Scanner) -> str:
    """Skips spaces and commas, and returns the next character. Empty at the end of the file."""
    while True:
        space = _SPACE.match(scanner.text, scanner.at)
        scanner.take(len(space[0]) if space else 0)
        if scanner.at < len(scanner.text) or not scanner.read_more():
            return scanner.text[scanner.at : scanner.at + 1]


def _whole_line(scanner: Scanner) -> object:
    """Consumes and returns the value that fills the rest of the line. None if there is no such value."""
    try:
        scanner.check_size(line := scanner.peek_line())
    except TooLargeError:
        scanner.skip_line()
        return TooLargeError()
    with contextlib.suppress(ValueError):
        if (value := loads(line.encode())) is not None:
            scanner.take(len(line))
            return value
    return None


def _multiline_value(scanner: Scanner, where: str, is_json_lines: bool) -> object:
    """Reads a value that does not fill exactly one line. Among JSON Lines, a damaged one is skipped."""
    if not is_json_lines:
        return _value_or_skip(scanner, where)
    first_line = scanner.line
    try:
        return _value(scanner, where)
    except (InputError, TooLargeError) as error:
        if scanner.line == first_line:
            scanner.skip_line()
        # The line alone is within the size limit. So if the value is not, it was cut short and ran on.
        return error if isinstance(error, InputError) else InputError(f"{where}: not valid JSON (cut short)")


def _value_or_skip(scanner: Scanner, where: str) -> object:
    try:
        return _value(scanner, where)
    except TooLargeError:
        if not scanner.skip_past(_STRUCTURE, _Nesting().ends_at):
            raise InputError(f"{where}: not valid JSON (the value is never closed)") from None
        return TooLargeError()


def _value(scanner: Scanner, where: str) -> object:
    length = _length_of_value(scanner, where)
    scanner.check_size(scanner.text[scanner.at : scanner.at + length])
    # Parsed a second time, since only this parser repairs unpaired surrogates.
    return parse_json(scanner.take(length), where)


def _length_of_value(scanner: Scanner, where: str) -> int:
    """The length of the next value. Reads more of the file until the value is complete."""
    window = _FIRST_WINDOW
    while True:
        # Only a window is parsed, since on every error the parser counts the lines of all its input.
        text = scanner.text[scanner.at : scanner.at + window]
        try:
            return json.JSONDecoder().raw_decode(text)[1]
        except json.JSONDecodeError as error:
            cut = error.msg.startswith("Unterminated") or error.pos > len(text) - _LONGEST_TOKEN
            if cut and scanner.at + window < len(scanner.text):
                window *= 4
                continue
            fault = scanner.at + error.pos
            line, column = scanner.line + error.lineno - 1, fault - scanner.text.rfind("\n", 0, fault)
            if not (cut and scanner.read_more()):
                problem = f"{error.msg.removesuffix(' at')} at line {line}, column {column}"
                raise InputError(f"{where}: not valid JSON ({problem})") from None
        except (RecursionError, ValueError):
            raise InputError(f"{where}: not valid JSON (nested too deep, or a number too long)") from None


class _Nesting:
    """Finds the end of a value by its quotation marks and brackets, without parsing it."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False

    def ends_at(self, mark: str) -> bool:
        if mark == '"':
            self._in_string = not self._in_string
        elif not self._in_string:
            self._depth += _DEPTH_CHANGE.get(mark, 0)
        return self._depth <= 0 and not self._in_string
