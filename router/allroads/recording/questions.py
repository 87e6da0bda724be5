"""The questions that `record` asks: JSON Lines, or CSV as spreadsheets save it."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from allroads.errors import InputError
from allroads.files import SAVE_AS_UTF8, json_lines, parse_json, read_text
from allroads.recording.format import Label
from allroads.schema import validate

_QUESTION_NAMES = {"question", "questions", "prompt", "problem", "instruction", "input"}
# In order of preference, where a file has several.
_LABEL_NAMES = {
    "gold": (
        "gold",
        "goldanswer",
        "answer",
        "answers",
        "correctanswer",
        "expected",
        "expectedanswer",
        "target",
        "groundtruth",
        "reference",
        "label",
        "solution",
    ),
    "id": ("id",),
    "kind": ("kind",),
}
_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d+")
_EITHER_SEPARATOR = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_FENCED = re.compile(r"\s*```\w*(.*)```\s*", re.DOTALL)
_JSON_START = re.compile(r"(?:\s*+(?:#|//)[^\r\n]*+)*\s*+[{\[]")
# An open quotation swallows the rest of a file in silence, and so this mark too.
_END = "\uffff"

Placed = tuple[str, Mapping[str, object]]


class QuestionEntry(BaseModel):
    model_config = ConfigDict(frozen=True)

    question: Label = None
    gold: Label = None
    id: Label = None
    kind: Label = None

    @property
    def text(self) -> str:
        # Text pasted from a page has no-break spaces, which models read as other tokens.
        return (self.question or "").replace("\xa0", " ")

    @property
    def labels(self) -> dict[str, str]:
        given = self.model_dump(exclude={"question"}, exclude_none=True)
        return {"id": self.digest, **given}

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _known_fields(cells: Iterable[tuple[str, object]], where: str) -> dict[str, object]:
    given: dict[str, object] = {}
    asked: tuple[str, object] | None = None
    for name, value in cells:
        given[_plain(name)] = value
        if _plain(name) in _QUESTION_NAMES and value is not None and str(value).strip():
            if asked and asked[1] != value:
                raise InputError(
                    f"{where}: both '{asked[0]}' and '{name}' could be the question. "
                    "Join them under 'question', or rename the one that is not to be asked."
                )
            asked = name, value
    labels = {
        field: next((given[n] for n in names if n in given), None) for field, names in _LABEL_NAMES.items()
    }
    return {"question": asked and asked[1], **labels}


def _json_records(path: Path, text: str) -> Iterator[Placed]:
    if text.lstrip().startswith("["):
        records = ((f"{path}, item {n}", item) for n, item in enumerate(parse_json(text, str(path)), start=1))
    else:
        lines = json_lines(path, text)
        records = ((at, parse_json(line, at)) for at, line in lines if not line.startswith(("#", "//")))
    for where, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{where}: should be an object, such as {{"question": "…", "gold": "18"}}')
        yield where, _known_fields(record.items(), where)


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
    headers = [i for i, (_, cells) in enumerate(rows[:20]) if set(map(_plain, cells)) & _QUESTION_NAMES]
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


def _csv_records(path: Path, text: str) -> Iterator[Placed]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 2))
    tables = {delimiter: table for delimiter in ",;\t|" if (table := _table(text, delimiter))}
    if not tables:
        raise InputError(f"{path} has no column named 'question'. Name the columns: question, gold")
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
        record = _known_fields(zip(header, cells, strict=False), where)
        if delimiter == ";" and isinstance(gold := record["gold"], str):
            record["gold"] = _with_decimal_point(gold.strip(), where)
        yield where, record


def read_questions(path: Path) -> list[QuestionEntry]:
    """Each distinct question, in the file's order."""
    text = read_text(path)
    # UTF-16 without its mark can pass for UTF-8, and the CSV parser would not object.
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise InputError(f"{path}, line {line}: a NUL character, which no text holds. {SAVE_AS_UTF8}")
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    records = _json_records if _JSON_START.match(text) else _csv_records
    questions: dict[str, QuestionEntry] = {}
    for where, record in records(path, text) if text.strip() else ():
        question = validate(QuestionEntry, record, where)
        if not question.text:
            raise InputError(f"{where}: the question is missing")
        earlier = questions.setdefault(question.text, question)
        if earlier.gold != question.gold:
            raise InputError(f"{where}: this question came earlier with another gold answer. Keep one.")
    if not questions:
        raise InputError(f"{path} holds no questions")
    return list(questions.values())
