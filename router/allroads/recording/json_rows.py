"""The values of a JSON file of any size: one a line, pretty-printed one after another, or in an array."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.files import MOST_ROW_MB, parse_json
from allroads.wire import loads

_SPACE = re.compile(r"[\s,\ufeff]*")
_REMARKS = ("#", "/", "`")
# The parser places a fault at the start of a word, number or escape that the end of the text has cut.
_LONGEST_TOKEN = 32


class _Scanner:
    def __init__(self, path: Path, pieces: Iterator[str]) -> None:
        self.line = 1
        self._path, self._pieces = path, pieces
        self._text, self._at = "", 0

    def _read_more(self) -> bool:
        """At least doubles what is waiting, so that a long value is not parsed over and over."""
        parts = [self._text[self._at :]]
        if (waiting := len(parts[0])) > MOST_ROW_MB * 2**20:
            raise InputError(
                f"{self._path}, line {self.line}: one value is over {MOST_ROW_MB} MB. Save it as JSON Lines."
            )
        while sum(map(len, parts)) <= 2 * waiting and (piece := next(self._pieces, None)):
            parts.append(piece)
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def take(self, length: int) -> str:
        taken = self._text[self._at : self._at + length]
        self._at += len(taken)
        self.line += taken.count("\n")
        return taken

    def next_character(self) -> str:
        """Past spaces and commas. Empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self.take(len(space[0]) if space else 0)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def rest_of_line(self) -> str:
        while (end := self._text.find("\n", self._at)) < 0 and self._read_more():
            pass
        return self._text[self._at : end if end >= 0 else None]

    def value(self, where: str) -> object:
        while True:
            try:
                end = json.JSONDecoder().raw_decode(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                line = self.line + self._text.count("\n", self._at, error.pos)
                if not (cut and self._read_more()):
                    problem = f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
                    raise InputError(f"{where}: not valid JSON ({problem})") from None
            except (RecursionError, ValueError):
                raise InputError(f"{where}: not valid JSON (nested too deep, or a number too long)") from None
            else:
                # Read again, since only this parser mends halves of emoji.
                return parse_json(self.take(end - self._at), where)


def json_rows(path: Path, pieces: Iterator[str]) -> Iterator[tuple[str, object]]:
    """Each value after its place. A damaged line among JSON Lines comes as an `InputError`, to be judged."""
    scanner, items, one_a_line = _Scanner(path, pieces), None, False
    while start := scanner.next_character():
        where = f"{path}, line {scanner.line}"
        if start in _REMARKS:
            scanner.take(len(scanner.rest_of_line()))
        elif items is not None and start == "]":
            scanner.take(1)
            items = None
        elif items is not None:
            where = f"{path}, item {(items := items + 1)}"
            yield where, scanner.value(where)
        elif start == "[" and not one_a_line:
            scanner.take(1)
            items = 0
        else:
            line, value = scanner.rest_of_line(), None
            with contextlib.suppress(ValueError):
                value = loads(line.encode())
            if value is not None:
                scanner.take(len(line))
                one_a_line = True
            else:
                value = _spread_value(scanner, where, one_a_line)
            yield where, value
    if items is not None:
        raise InputError(f"{path}: not valid JSON (the array is never closed, so the file may be cut short)")


def _spread_value(scanner: _Scanner, where: str, one_a_line: bool) -> object:
    first_line = scanner.line
    try:
        return scanner.value(where)
    except InputError as error:
        if not one_a_line:
            raise
        if scanner.line == first_line:
            scanner.take(len(scanner.rest_of_line()))
        return error
