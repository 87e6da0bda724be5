"""What all requests share, whatever the configuration."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from allroads.engine.observer import Observer
from allroads.engine.thought_signatures import Signers
from allroads.logs import log
from allroads.state import Store

Result = TypeVar("Result")

# Many, because a thread also waits for the judge model and for the symbolic worker.
_SCORING_THREADS = 32


class Background:
    """Work that outlives its request, such as an audit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        if len(self._tasks) >= self._limit:
            work.close()
            log.warning("skipped an audit: too many are running")
            return
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)

    async def drain(self, seconds: float) -> None:
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=seconds)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)


@dataclass(frozen=True, slots=True)
class Services:
    store: Store
    observer: Observer
    background: Background
    inline: bool
    """Score on the event loop whatever it takes, for offline runs in which nothing else waits on it."""
    signers: Signers = field(default_factory=Signers)
    threads: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(_SCORING_THREADS, thread_name_prefix="allroads-score")
    )

    async def off_loop(self, work: Callable[[], Result]) -> Result:
        context = contextvars.copy_context()
        return await asyncio.get_running_loop().run_in_executor(self.threads, context.run, work)
