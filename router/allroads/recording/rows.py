"""The rows of a file for `record`, which is JSON or CSV by its content. Only a sheet is held whole."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.files import MOST_ROW_MB, MOST_TEXT_MB, stream_text
from allroads.recording.json_rows import json_rows
from allroads.recording.logs.formats import format_of, unwrapped
from allroads.recording.sheets import DELIMITERS, HEADER_LINES, sheet_rows

_JSON_START = re.compile(r"(?:\s*+(?:#|//|```)[^\n]*+)*\s*+[{\[]")


def read_rows(path: Path, advance: Callable[[int], None]) -> Iterator[tuple[str, object]]:
    """Each row after its place. One that is damaged, where others can follow, comes as an `InputError`."""
    rest = stream_text(path, advance)
    start = next(rest, "")
    pieces = itertools.chain([start], rest)
    if _JSON_START.match(start):
        for where, value in json_rows(path, pieces):
            yield from ((where, row) for row in unwrapped(value, where))
    elif header := _log_header(start):
        yield from _csv_rows(path, pieces, *header)
    else:
        yield from sheet_rows(path, _whole(path, pieces))


def _log_header(start: str) -> tuple[int, str] | None:
    """The number of lines above the header of a log in CSV, and its delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_MB * 2**20))
    for above, line in enumerate(start.split("\n", HEADER_LINES)[:HEADER_LINES]):
        for delimiter in DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if found := format_of(dict.fromkeys(map(str.strip, names), "?")):
                return (above, delimiter) if found.is_log else None
    return None


def _lines(path: Path, pieces: Iterator[str]) -> Iterator[str]:
    last = ""
    for piece in pieces:
        *lines, last = (last + piece).split("\n")
        yield from (f"{line}\n" for line in lines)
        if len(last) > MOST_ROW_MB * 2**20:
            raise InputError(f"{path} has a line of over {MOST_ROW_MB} MB")
    yield last


def _csv_rows(path: Path, pieces: Iterator[str], above: int, delimiter: str) -> Iterator[tuple[str, object]]:
    lines = itertools.islice(_lines(path, pieces), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    header, where = [name.strip() for name in next(reader)], f"{path}, line {above + 2}"
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                yield where, InputError(f"{where}: more cells than columns")
            elif (
                any(map(str.strip, cells))
                and [cell.strip() for cell in cells] != header
                and not cells[0].startswith("```")
            ):
                named = itertools.zip_longest(header, cells)
                yield where, {name: cell or None for name, cell in named if name}
            where = f"{path}, line {above + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where}: not valid CSV ({error})") from None


def _whole(path: Path, pieces: Iterator[str]) -> str:
    kept, room = [], MOST_TEXT_MB * 2**20
    for piece in pieces:
        if (room := room - len(piece)) < 0:
            raise InputError(f"{path} is over {MOST_TEXT_MB} MB, the limit for a sheet of questions")
        kept.append(piece)
    return "".join(kept)
