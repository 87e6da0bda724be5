"""What commands print: safe text, error messages, tables, reports and progress bars."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table as RichTable

from allroads.tables import Table

if TYPE_CHECKING:
    from allroads.offline.report.page import Page

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def printable(text: str) -> str:
    """Replaces control characters with spaces, so that a user's or model's text cannot steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else " " for char in text)


def escape_controls(text: str) -> str:
    """Writes control characters as JSON escapes, which is safe on a terminal and keeps JSON's meaning."""
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def describe_error(error: BaseException) -> str:
    """The message to show for an error. For a group of errors, it is that of the first."""
    if isinstance(error, BaseExceptionGroup):
        return describe_error(error.exceptions[0])
    if isinstance(error, MemoryError):
        return "out of memory. Use a smaller file, or give the command more memory."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


Item = TypeVar("Item")

_PIPED_WIDTH = 120
_LOG_SECONDS = 30
_QUIET = logging.NullHandler()


def _console() -> Console:
    return Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH
    )


def print_text(text: str, style: str = "") -> None:
    _console().print(printable(text), style=style, soft_wrap=not sys.stdout.isatty())


def print_table(table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="none")
    for index, column in enumerate(table.columns):
        grid.add_column(printable(column), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(printable, row))
    print_text("")
    print_text(table.title, "bold")
    _console().print(grid)
    if table.note:
        print_text(table.note, "dim")


def print_page(page: "Page") -> None:
    """Prints the parts of a report, except for its charts."""
    from allroads.offline.report.page import AdvicePanel, Glossary, Notes

    def print_section(title: str, lines: Iterable[str]) -> None:
        print_text("")
        print_text(title, "bold")
        for line in lines:
            print_text(line)

    print_text(f"{page.title}, {page.date}. {page.description}".strip())
    for part in page.parts:
        match part:
            case AdvicePanel():
                print_section(f"{part.title}: {part.headline}", map(": ".join, part.points.items()))
                print_table(part.comparison)
            case Table():
                print_table(part)
            case Notes():
                print_section(part.title, part.paragraphs)
            case Glossary():
                print_section(part.title, [part.introduction, *map(": ".join, part.terms.items())])
    # The recommendation is repeated, since by now it has scrolled out of view.
    if isinstance(first := page.parts[0], AdvicePanel):
        print_section(f"{first.title}: {first.headline}", ["The reasons and the comparison are at the top."])


@contextlib.contextmanager
def progress(task: str, total: int) -> Iterator[Callable[[], None]]:
    """Shows a progress bar, and yields a function that advances it by one."""
    with _progress_bar(task, total, bars.MofNCompleteColumn()) as advance:
        yield lambda: advance(1)


def byte_progress(task: str, total: int | None) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    """Shows a progress bar, and yields a function that advances it by a number of bytes."""
    return _progress_bar(task, total, bars.DownloadColumn())


@contextlib.contextmanager
def _progress_bar(
    task: str, total: int | None, count: bars.ProgressColumn
) -> Iterator[Callable[[int], None]]:
    """Shows a bar on a terminal. Elsewhere, it prints a line of progress now and then."""
    # The null handler keeps the engine from logging each failed call: the commands summarise failures.
    engine_log = logging.getLogger("allroads")
    engine_log.addHandler(_QUIET)
    console, logged = Console(stderr=True), time.monotonic()
    columns = bars.TextColumn(task), bars.BarColumn(), count, bars.TimeRemainingColumn()
    bar = bars.Progress(*columns, console=console, transient=True)
    counter = bar.add_task(task, total=total)

    def advance(steps: int) -> None:
        nonlocal logged
        bar.advance(counter, steps)
        if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
            console.print(bar)
            logged = time.monotonic()

    with bar if console.is_terminal else contextlib.nullcontext():
        try:
            yield advance
        finally:
            engine_log.removeHandler(_QUIET)


def track(items: Iterable[Item], task: str, total: int | None = None) -> Iterator[Item]:
    """Yields the items, and shows a progress bar over them."""
    with progress(task, len(items) if isinstance(items, Sequence) else total or 0) as advance:
        for item in items:
            yield item
            advance()
