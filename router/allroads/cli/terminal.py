"""Tables and progress bars, for the commands that run long.

A fault in one line.

Users' and models' text, made safe for a terminal.
"""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table as RichTable

from allroads.tables import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def plain(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() or char in "\n\t" else " " for char in text)


def escaped(text: str) -> str:
    """With control characters as JSON spells them, so that JSON keeps its meaning."""
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def describe(fault: BaseException) -> str:
    """Of several tasks that failed together, the first speaks for all."""
    if isinstance(fault, BaseExceptionGroup):
        return describe(fault.exceptions[0])
    if isinstance(fault, MemoryError):
        return "out of memory. Use a smaller file, or give the command more memory."
    if isinstance(fault, OSError) and fault.strerror:
        return f"{fault.filename}: {fault.strerror}" if fault.filename else fault.strerror
    return str(fault) or type(fault).__name__


Item = TypeVar("Item")

_PIPED_WIDTH = 120
_LOG_SECONDS = 30
_QUIET = logging.NullHandler()


def _console() -> Console:
    return Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH
    )


def say(text: str, style: str = "") -> None:
    _console().print(plain(text), style=style, soft_wrap=not sys.stdout.isatty())


def show(table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="none")
    for index, column in enumerate(table.columns):
        grid.add_column(plain(column), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(plain, row))
    say("")
    say(table.title, "bold")
    _console().print(grid)
    if table.note:
        say(table.note, "dim")


@contextlib.contextmanager
def progress(task: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the call that counts one more as done."""
    with _bar(task, total, bars.MofNCompleteColumn()) as advance:
        yield lambda: advance(1)


def byte_progress(task: str, total: int | None) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    """Yields the call that counts so many more bytes as read."""
    return _bar(task, total, bars.DownloadColumn())


@contextlib.contextmanager
def _bar(task: str, total: int | None, count: bars.ProgressColumn) -> Iterator[Callable[[int], None]]:
    """With no terminal, the bar is a line now and then."""
    # The engine logs each failed call for operators. These commands sum them up themselves.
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
    with progress(task, len(items) if isinstance(items, Sequence) else total or 0) as advance:
        for item in items:
            yield item
            advance()
