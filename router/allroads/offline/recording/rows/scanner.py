"""A buffer over a text of any size, which never holds much more than the largest row allowed."""

import re
from collections.abc import Callable, Iterator

from allroads.offline.recording.logs.logged import SkipError
from allroads.wire import JSON_MARKS, MOST_VALUES

MOST_ROW_CHARS = 16_000_000
# Half of the parser's limit, since a recording must hold the request and its replies in one line.
MOST_ROW_VALUES = MOST_VALUES // 2
_LINE_END = re.compile("\n")


class TooLargeError(SkipError):
    """A row is over the size limits, which bound the memory that parsing it would take."""

    def __init__(self) -> None:
        super().__init__(
            f"a row of over {MOST_ROW_CHARS:,} characters, or {MOST_ROW_VALUES:,} separators and brackets"
        )


class Scanner:
    """The unread part of a streamed text, which is `text` from the index `at`.

    A parser looks at it, calls `read_more` until it holds a whole row, and then calls `take`.
    """

    def __init__(self, pieces: Iterator[str], delimiter: str = ",") -> None:
        self.text, self.at, self.line = "", 0, 1
        self._pieces = pieces
        self._marks = {*JSON_MARKS, delimiter}

    def _values(self, text: str) -> int:
        """An upper bound on the values that parsing the text gives, even those in JSON inside strings."""
        return sum(map(text.count, self._marks))

    def check_size(self, row: str) -> None:
        if len(row) > MOST_ROW_CHARS or (len(row) > MOST_ROW_VALUES and self._values(row) > MOST_ROW_VALUES):
            raise TooLargeError

    def read_more(self) -> bool:
        """Extends the unread text, or raises `TooLargeError`. Returns False at the end of the text."""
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
        """Consumes and returns this many characters."""
        taken = self.text[self.at : self.at + length]
        self.at += len(taken)
        self.line += taken.count("\n")
        return taken

    def peek_line(self, offset: int = 0) -> str:
        """The text from `offset` characters ahead through the end of that line. Empty at the end."""
        while (end := self.text.find("\n", self.at + offset)) < 0 and self.read_more():
            pass
        return self.text[self.at + offset : end + 1 or None]

    def skip_past(self, marks: re.Pattern[str], is_last: Callable[[str], bool]) -> bool:
        """Discards text through the first match of `marks` that `is_last` accepts. False if none does."""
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
