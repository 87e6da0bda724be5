"""Limits on the work that scoring may do for one request.

Scoring runs on a thread, and a thread cannot be stopped from outside. So the scoring code checks two things
as it goes: that somebody still waits for the result (`stop_if_abandoned`), and that it has not used up the
work allowed for the replies in hand (`spend`, inside a `WorkLimit`).
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

# Work is counted in units of about one Python function call.
_BASE_UNITS = 200_000
_UNITS_PER_CHARACTER = 100
_CALLS_BETWEEN_CHECKS = 1000

Result = TypeVar("Result")


class WorkLimitError(TimeoutError):
    """Reading or comparing replies took more work than their length allows."""


class _Interrupt(BaseException):
    """Carries a timeout out through a library's code, which an `except Exception` there cannot catch."""


abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Whoever starts scoring on a thread sets this event once it no longer waits for the result."""
_limit: ContextVar["WorkLimit | None"] = ContextVar("limit", default=None)


async def run_in_thread(work: Callable[[], Result], executor: Executor | None = None) -> Result:
    """Run `work` on a thread. If this is cancelled, the work stops at its next `stop_if_abandoned`."""
    context, event = copy_context(), threading.Event()
    context.run(abandoned.set, event)
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, context.run, work)
    finally:
        event.set()


def stop_if_abandoned() -> None:
    """Raise `TimeoutError` if nobody waits for this thread's result."""
    if (event := abandoned.get()) and event.is_set():
        raise TimeoutError("scoring ran out of time")


class WorkLimit:
    """A context manager that allows the code inside it work in proportion to the length of its input."""

    __slots__ = ("_token", "units")

    def __init__(self, characters: int) -> None:
        self.units = _BASE_UNITS + _UNITS_PER_CHARACTER * characters

    def __enter__(self) -> None:
        self._token = _limit.set(self)

    def __exit__(self, *_: object) -> None:
        _limit.reset(self._token)


def spend(units: int) -> None:
    """Count work against the current `WorkLimit`, and raise `WorkLimitError` once it is used up."""
    stop_if_abandoned()
    if limit := _limit.get():
        limit.units -= units
        if limit.units < 0:
            raise WorkLimitError


@contextmanager
def count_calls() -> Iterator[None]:
    """Spend a unit on each function call inside. This limits a library, which never calls `spend` itself."""
    calls = 0

    def on_call(*_: object) -> None:
        nonlocal calls
        calls += 1
        if not calls % _CALLS_BETWEEN_CHECKS:
            try:
                spend(_CALLS_BETWEEN_CHECKS)
            except TimeoutError as error:
                raise _Interrupt(error) from None

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    except _Interrupt as interrupt:
        raise interrupt.args[0] from None
    finally:
        sys.settrace(debugger)
