"""The rows of a CSV file of any size."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from allroads.errors import InputError
from allroads.recording.scanner import MOST_ROW_CHARS, Scanner, TooLargeError

DELIMITERS = ",;\t|"
HEADER_LINES = 20
"""How far down a header is looked for."""
_STRUCTURE = re.compile(r'\n|"')


def csv_rows(
    path: Path, pieces: Iterator[str], delimiter: str, first_line: int = 1
) -> Iterator[tuple[int, list[str] | TooLargeError | InputError]]:
    """The cells of each row that is not blank, or why it cannot be read, after its line number."""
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
    """Gives the csv module the lines of one row, and takes none of them from the scanner."""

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
