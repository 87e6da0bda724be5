"""A sheet of questions: CSV as spreadsheets save it."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.recording.csv_rows import DELIMITERS, HEADER_LINES, csv_rows
from allroads.recording.logs.questions import Question, known_fields, names_question

_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d+")
_EITHER_SEPARATOR = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
# Enough to tell the delimiter by.
_ROWS_TRIED = 1000


def _table(path: Path, start: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The header and the first rows under it, each after its line number; nothing if there is no header."""
    first = itertools.islice(csv_rows(path, iter([start]), delimiter), _ROWS_TRIED)
    rows = [(line, cells) for line, cells in first if isinstance(cells, list)]
    headers = [i for i, (_, cells) in enumerate(rows[:HEADER_LINES]) if any(map(names_question, cells))]
    # A title above the header can be the word "Questions" too, but it fills fewer cells.
    return rows[max(headers, key=lambda i: sum(map(bool, rows[i][1]))) :] if headers else []


def _overflows(cells: list[str], header: list[str]) -> bool:
    return any(map(str.strip, cells[len(header) :]))


def _fit(table: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Greatest for the right delimiter, which gives the most columns and the fewest rows that overflow."""
    header = table[0][1]
    return len(header), -sum(_overflows(cells, header) for _, cells in table)


def _with_decimal_point(gold: str, where: str) -> str:
    """Spreadsheets save with semicolons where the comma is the decimal sign."""
    if _EITHER_SEPARATOR.fullmatch(gold):
        whole, decimal = re.sub("[.,]", "", gold), gold.replace(",", ".")
        raise InputError(f"{where}: the answer {gold} can be read in two ways. Write {whole} or {decimal}0.")
    return re.sub(r"[.\s]", "", gold).replace(",", ".") if _DECIMAL_COMMA.fullmatch(gold) else gold


def sheet_rows(path: Path, start: str, pieces: Iterator[str]) -> Iterator[tuple[str, object]]:
    """Each question after its place. `pieces` begin with `start`, which holds the header."""
    if not start.strip():
        return
    tables = {delimiter: table for delimiter in DELIMITERS if (table := _table(path, start, delimiter))}
    if not tables:
        raise InputError(
            f"{path} has no column named 'question', and is no log that allroads reads. "
            "Name the columns: question, gold"
        )
    delimiter = max(tables, key=lambda each: _fit(tables[each]))
    first_line, header = tables[delimiter][0]
    for line, cells in csv_rows(path, pieces, delimiter, first_line):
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
        yield where, Question(record)
