"""Splits an input file into rows, without ever holding the whole file. Start at `read_rows`.

`json_rows` and `csv_rows` find where each row ends, and leave the parsing to the usual libraries. They work
on a `scanner` because a streaming parser cannot go on after a damaged row, or skip one that is too large.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.files import stream_text
from allroads.offline.recording.logs.formats import format_of, unwrapped
from allroads.offline.recording.rows.csv_rows import DELIMITERS, HEADER_LINES, read_csv_rows, sheet_rows
from allroads.offline.recording.rows.json_rows import read_json_rows
from allroads.offline.recording.rows.scanner import MOST_ROW_VALUES

_JSON_START = re.compile(r"(?:\s*+(?:#|//|```)[^\n]*+)*+\s*+[{\[]")


def read_rows(path: Path, advance: Callable[[int], None]) -> Iterator[tuple[str, object]]:
    """Yields each row's place in the file, and the row. The content tells whether it is JSON or CSV.

    A row that cannot be read is yielded as an exception, if the rows after it can still be found.
    """
    rest = stream_text(path, advance)
    start = next(rest, "")
    pieces = itertools.chain([start], rest)
    # The format is detected on a prefix so short that no row in it can be over the size limit.
    start = start[:MOST_ROW_VALUES]
    if _JSON_START.match(start):
        for where, value in read_json_rows(path, pieces):
            yield from ((where, row) for row in unwrapped(value, where))
    elif header := _log_header(path, start):
        yield from _log_rows(path, pieces, *header)
    else:
        yield from sheet_rows(path, start, pieces)


def _log_header(path: Path, start: str) -> tuple[list[str], str, int] | None:
    """If the file is a log in CSV: its columns, its delimiter, and the line on which its rows begin."""
    for number, line in enumerate(start.split("\n", HEADER_LINES)[:HEADER_LINES], start=1):
        for delimiter in DELIMITERS:
            for _, cells in read_csv_rows(path, iter([line]), delimiter):
                names = [name.strip() for name in cells] if isinstance(cells, list) else []
                if found := format_of(dict.fromkeys(names, "?")):
                    return (names, delimiter, number + 1) if found.is_log else None
    return None


def _log_rows(
    path: Path, pieces: Iterator[str], header: list[str], delimiter: str, first_line: int
) -> Iterator[tuple[str, object]]:
    for line, cells in read_csv_rows(path, pieces, delimiter, first_line):
        where = f"{path}, line {line}"
        if not isinstance(cells, list):
            yield where, cells
        elif any(map(str.strip, cells[len(header) :])):
            yield where, InputError(f"{where}: more cells than columns")
        elif [cell.strip() for cell in cells] != header:
            yield where, {name: cell or None for name, cell in itertools.zip_longest(header, cells) if name}
