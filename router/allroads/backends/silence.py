"""A time limit on each wait of a stream, with one timer: a timer for every token is a tenth of its CPU."""

import asyncio
import time
from types import TracebackType


class Silence:
    """`with` it, a wait that lasts too long raises `TimeoutError`. Time between waits does not count."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: asyncio.Task[object] | None = None
        self._since = 0.0
        self._has_expired = False
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(seconds, self._look)

    def __enter__(self) -> None:
        self._waiting, self._since = asyncio.current_task(self._loop), time.monotonic()

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        task, self._waiting = self._waiting, None
        if self._has_expired and task and not task.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def stop(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        left = self._since + self._seconds - time.monotonic() if self._waiting else self._seconds
        if self._waiting and left <= 0:
            self._has_expired = self._waiting.cancel()
        else:
            self._timer = self._loop.call_later(left, self._look)
