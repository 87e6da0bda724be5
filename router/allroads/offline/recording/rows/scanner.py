"""Reads through a text of any size, and never holds much more of it than one row may take."""

import re
from collections.abc import Callable, Iterator

from allroads.offline.recording.logs.logged import SkipError
from allroads.wire import JSON_MARKS, MOST_VALUES

MOST_ROW_CHARS = 16_000_000
# A recording holds a request beside its replies, and must stay within MOST_VALUES.
MOST_ROW_VALUES = MOST_VALUES // 2
_LINE_END = re.compile("\n")


class TooLargeError(SkipError):
    def __init__(self) -> None:
        super().__init__(
            f"a row of over {MOST_ROW_CHARS:,} characters, or {MOST_ROW_VALUES:,} separators and brackets"
        )


class Scanner:
    """A parser looks at `text` from `at` onwards, asks for more until it has a row, and then takes it."""

    def __init__(self, pieces: Iterator[str], delimiter: str = ",") -> None:
        self.text, self.at, self.line = "", 0, 1
        self._pieces = pieces
        self._marks = {*JSON_MARKS, delimiter}

    def _values(self, text: str) -> int:
        """At most how many come of parsing it, JSON inside strings and cells included."""
        return sum(map(text.count, self._marks))

    def check_size(self, row: str) -> None:
        if len(row) > MOST_ROW_CHARS or (len(row) > MOST_ROW_VALUES and self._values(row) > MOST_ROW_VALUES):
            raise TooLargeError

    def read_more(self) -> bool:
        """Add to an unfinished row, or raise `TooLargeError`. False at the end of the text."""
        parts = [waiting := self.text[self.at :]]
        self.check_size(waiting)
        size, values = len(waiting), self._values(waiting)
        while piece := next(self._pieces, None):
            parts.append(piece)
            # Doubling keeps a long row from being parsed over and over.
            if (size := size + len(piece)) > min(2 * len(waiting), MOST_ROW_CHARS):
                break
            if (values := values + self._values(piece)) > MOST_ROW_VALUES:
                break
        self.text, self.at = "".join(parts), 0
        return len(parts) > 1

    def take(self, length: int) -> str:
        taken = self.text[self.at : self.at + length]
        self.at += len(taken)
        self.line += taken.count("\n")
        return taken

    def peek_line(self, offset: int = 0) -> str:
        """From `offset` characters ahead to the end of that line, with its \\n. Empty at the end."""
        while (end := self.text.find("\n", self.at + offset)) < 0 and self.read_more():
            pass
        return self.text[self.at + offset : end + 1 or None]

    def skip_past(self, marks: re.Pattern[str], is_last: Callable[[str], bool]) -> bool:
        """Drop text, however much, through the first of `marks` that `is_last`. False if there is none."""
        while True:
            end = self.at
            for mark in marks.finditer(self.text, self.at):
                end = mark.end()
                if is_last(mark[0]):
                    self.take(end - self.at)
                    return True
            # The last character may begin a mark of two, as a backslash does.
            self.take(max(end, len(self.text) - 1) - self.at)
            if not self.read_more():
                self.take(1)
                return False

    def skip_line(self) -> None:
        self.skip_past(_LINE_END, lambda _: True)
