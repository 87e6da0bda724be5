"""Scoring cannot be interrupted from outside, so it asks between its steps whether to go on."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Whoever starts scoring on a thread sets this event once it no longer waits for the result."""
_hurried_until: ContextVar[float | None] = ContextVar("hurried_until", default=None)


class _NotQuick(BaseException):
    """No `Exception`, so that nothing takes it for a fault of the reply that was being read."""


def if_quick(work: Callable[[], Result], seconds: float) -> Result | None:
    """None as soon as the work has taken this long, or is about to wait. It can then be run again."""
    token = _hurried_until.set(time.monotonic() + seconds)
    try:
        return work()
    except _NotQuick:
        return None
    finally:
        _hurried_until.reset(token)


def stop_if_hurried() -> None:
    """Comes before whatever waits, loads a file or a library, or has no bound on its time."""
    if _hurried_until.get():
        raise _NotQuick


def stop_if_abandoned() -> None:
    if (until := _hurried_until.get()) and time.monotonic() > until:
        raise _NotQuick
    if (event := abandoned.get()) and event.is_set():
        raise TimeoutError("scoring ran out of time")
