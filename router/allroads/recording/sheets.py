"""A sheet of questions: CSV as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.recording.logs.questions import Question, known_fields, names_question

DELIMITERS = ",;\t|"
HEADER_LINES = 20
"""How far down a header is looked for."""
_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d+")
_EITHER_SEPARATOR = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_FENCED = re.compile(r"\s*```\w*(.*)```\s*", re.DOTALL)
# An open quotation swallows the rest of a file in silence, and so this mark too.
_END = "\uffff"


def _table(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The header and the rows under it, each after its line number; nothing if there is no header."""
    reader = csv.reader(
        io.StringIO(f"{text}\n{_END}", newline=None), delimiter=delimiter, skipinitialspace=True
    )
    rows, line = [], 1
    for cells in reader:
        if any(cell.strip() for cell in cells) and cells != [_END]:
            rows.append((line, cells))
        line = reader.line_num + 1
    headers = [i for i, (_, cells) in enumerate(rows[:HEADER_LINES]) if any(map(names_question, cells))]
    # A title above the header can be the word "Questions" too, but it fills fewer cells.
    return rows[max(headers, key=lambda i: sum(map(bool, rows[i][1]))) :] if headers else []


def _overflows(table: list[tuple[int, list[str]]]) -> list[int]:
    return [line for line, cells in table if any(cell.strip() for cell in cells[len(table[0][1]) :])]


def _with_decimal_point(gold: str, where: str) -> str:
    """Spreadsheets save with semicolons where the comma is the decimal sign."""
    if _EITHER_SEPARATOR.fullmatch(gold):
        whole, decimal = re.sub("[.,]", "", gold), gold.replace(",", ".")
        raise InputError(f"{where}: the answer {gold} can be read in two ways. Write {whole} or {decimal}0.")
    return re.sub(r"[.\s]", "", gold).replace(",", ".") if _DECIMAL_COMMA.fullmatch(gold) else gold


def sheet_rows(path: Path, text: str) -> Iterator[tuple[str, Question]]:
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 2))
    tables = {delimiter: table for delimiter in DELIMITERS if (table := _table(text, delimiter))}
    if not tables:
        raise InputError(
            f"{path} has no column named 'question', and is no log that allroads reads. "
            "Name the columns: question, gold"
        )
    delimiter = max(tables, key=lambda d: (len(tables[d][0][1]), -len(_overflows(tables[d]))))
    (_, header), *rows = tables[delimiter]
    if (last := tables[delimiter][-1])[1][-1].endswith(_END):
        raise InputError(f"{path}, line {last[0]}: a quotation mark is never closed")
    if lines := _overflows(tables[delimiter]):
        raise InputError(f"{path}, line {lines[0]}: more cells than columns. Quote text with '{delimiter}'.")
    for line, cells in rows:
        if cells == header:
            continue
        where = f"{path}, line {line}"
        record = known_fields(zip(header, cells, strict=False), where)
        if delimiter == ";" and isinstance(gold := record["gold"], str):
            record["gold"] = _with_decimal_point(gold.strip(), where)
        yield where, Question(record)
