"""Reads the rows of a CSV file of any size, and the questions in a sheet that a spreadsheet saved."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.offline.recording.logs.questions import SheetQuestion, known_fields, names_question
from allroads.offline.recording.rows.scanner import MOST_ROW_CHARS, Scanner, TooLargeError

DELIMITERS = ",;\t|"
HEADER_LINES = 20
"""How far down a header is looked for."""
_STRUCTURE = re.compile(r'\n|"')


def read_csv_rows(
    path: Path, pieces: Iterator[str], delimiter: str, first_line: int = 1
) -> Iterator[tuple[int, list[str] | TooLargeError | InputError]]:
    """Yields each row that is not blank as its line number, and its cells or why they cannot be read."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARS))
    scanner = Scanner(pieces, delimiter)
    for _ in range(first_line - 1):
        scanner.skip_line()
    while scanner.at < len(scanner.text) or scanner.read_more():
        line, lines = scanner.line, _Lines(scanner)
        try:
            cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            scanner.check_size(scanner.text[scanner.at : scanner.at + lines.length])
        # The csv module's own limit on a cell is the only fault that it finds.
        except (TooLargeError, csv.Error):
            quoting = _Quoting()
            scanner.skip_past(_STRUCTURE, quoting.ends_at)
            if quoting.is_open:
                raise _never_closed(path, line) from None
            yield line, TooLargeError()
            continue
        scanner.take(lines.length)
        if lines.ran_out:
            yield line, _never_closed(path, line)
        elif any(map(str.strip, cells)) and not _is_fence(cells):
            yield line, cells


def _never_closed(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: a quotation mark is never closed")


def _is_fence(cells: list[str]) -> bool:
    """Whether it is the line that ends a table copied from Markdown."""
    return len(cells) == 1 and cells[0].strip() == "```"


class _Lines:
    """Feeds the csv module the lines of one row, without consuming them from the scanner."""

    def __init__(self, scanner: Scanner) -> None:
        self.length, self.ran_out = 0, False
        self._scanner = scanner

    def __iter__(self) -> Iterator[str]:
        while line := self._scanner.peek_line(self.length):
            self.length += len(line)
            yield line
        self.ran_out = True


class _Quoting:
    """Finds the end of a row, which is the first end of a line outside quotation marks."""

    def __init__(self) -> None:
        self.is_open = False

    def ends_at(self, mark: str) -> bool:
        self.is_open ^= mark == '"'
        return mark == "\n" and not self.is_open


_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d+")
_EITHER_SEPARATOR = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
# How many rows are read to detect the delimiter.
_ROWS_TRIED = 1000


def _first_rows(path: Path, start: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The header and the first rows under it, with their line numbers. Empty if there is no header."""
    first = itertools.islice(read_csv_rows(path, iter([start]), delimiter), _ROWS_TRIED)
    rows = [(line, cells) for line, cells in first if isinstance(cells, list)]
    headers = [i for i, (_, cells) in enumerate(rows[:HEADER_LINES]) if any(map(names_question, cells))]
    # A title above the header can be the word "Questions" too, but it fills fewer cells.
    return rows[max(headers, key=lambda i: sum(map(bool, rows[i][1]))) :] if headers else []


def _overflows(cells: list[str], header: list[str]) -> bool:
    return any(map(str.strip, cells[len(header) :]))


def _delimiter_score(table: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Highest for the right delimiter, which gives the most columns and the fewest rows that overflow."""
    header = table[0][1]
    return len(header), -sum(_overflows(cells, header) for _, cells in table)


def _with_decimal_point(gold: str, where: str) -> str:
    """Rewrites a decimal comma as a point. Locales that use one are those that save CSV with semicolons."""
    if _EITHER_SEPARATOR.fullmatch(gold):
        whole, decimal = re.sub("[.,]", "", gold), gold.replace(",", ".")
        raise InputError(f"{where}: the answer {gold} can be read in two ways. Write {whole} or {decimal}0.")
    return re.sub(r"[.\s]", "", gold).replace(",", ".") if _DECIMAL_COMMA.fullmatch(gold) else gold


def sheet_rows(path: Path, start: str, pieces: Iterator[str]) -> Iterator[tuple[str, object]]:
    """Yields each question with its place. `pieces` is the whole text, and `start` its beginning."""
    if not start.strip():
        return
    tables = {delimiter: table for delimiter in DELIMITERS if (table := _first_rows(path, start, delimiter))}
    if not tables:
        raise InputError(
            f"{path} has no column named 'question', and is no log that allroads reads. "
            "Name the columns: question, gold"
        )
    delimiter = max(tables, key=lambda each: _delimiter_score(tables[each]))
    first_line, header = tables[delimiter][0]
    for line, cells in read_csv_rows(path, pieces, delimiter, first_line):
        where = f"{path}, line {line}"
        if not isinstance(cells, list):
            yield where, cells
            continue
        if cells == header:
            continue
        if _overflows(cells, header):
            raise InputError(f"{where}: more cells than columns. Quote text with '{delimiter}'.")
        record = known_fields(zip(header, cells, strict=False), where)
        if delimiter == ";" and isinstance(gold := record["gold"], str):
            record["gold"] = _with_decimal_point(gold.strip(), where)
        yield where, SheetQuestion(record)
