"""Work that a request or the event loop must not wait for: background tasks, and scoring on threads."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from allroads.confidence.work_limit import run_in_thread
from allroads.logs import log

Result = TypeVar("Result")

# There are far more threads than cores, because one may be waiting for the judge model or
# the symbolic worker.
_SCORING_THREADS = 32


class Background:
    """A bounded set of tasks that outlive their requests, such as audits."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tasks: set[asyncio.Task[None]] = set()

    def has_room(self) -> bool:
        return len(self._tasks) < self._limit

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)

    async def drain(self, seconds: float) -> None:
        """Accept no more tasks, wait this long for the running ones, and cancel the rest."""
        self._limit = 0
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=seconds)
            if unfinished:
                log.warning("stopping with requests not compared", requests=len(unfinished))
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)


class Threads:
    """The thread pool on which replies are scored."""

    def __init__(self, *, are_needed: bool) -> None:
        self.are_needed = are_needed
        """False for offline runs, in which nothing else waits on the event loop."""
        self._pool = ThreadPoolExecutor(_SCORING_THREADS, thread_name_prefix="allroads-score")

    async def run(self, work: Callable[[], Result]) -> Result:
        return await run_in_thread(work, self._pool)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
