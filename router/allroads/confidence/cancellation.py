"""A thread cannot be cancelled, so slow scoring asks between its steps whether it is still wanted."""

import threading
from contextvars import ContextVar

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Whoever starts scoring on a thread sets this event once it no longer waits for the result."""


def stop_if_abandoned() -> None:
    if (event := abandoned.get()) and event.is_set():
        raise TimeoutError("scoring ran out of time")
