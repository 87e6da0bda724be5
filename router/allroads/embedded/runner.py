"""Running an engine on an event loop, for callers on any thread."""

import asyncio
import contextlib
import contextvars
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from allroads.config import Config
from allroads.engine import Engine, Tracing, configured_store
from allroads.errors import RequestError

Result = TypeVar("Result")


class EngineRunner:
    """Starts an engine and gives it work. It runs on `loop`, or else on a thread and a loop of its own."""

    def __init__(self, config: Config, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._process = os.getpid()
        self._loop = loop or asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._engine: asyncio.Future[Engine] = self._loop.create_future()
        self._requests: set[asyncio.Task[Any]] = set()
        self._has_failed = False
        self._thread: threading.Thread | None = None
        # The task gets a clean context, or the engine's background work would inherit the first caller's.
        self._serving = self._loop.create_task(self._run_engine(config), context=contextvars.Context())
        if loop is None:
            self._thread = threading.Thread(target=self._run_loop, name="allroads", daemon=True)
            self._thread.start()
            _RUNNERS.add(self)

    @property
    def is_usable(self) -> bool:
        """Whether it can take work: not after a failed start, the end of its loop, or a fork."""
        has_loop = self._thread is not None or self._loop.is_running()
        return self._process == os.getpid() and has_loop and not (self._has_failed or self._serving.done())

    def submit(self, work: Callable[[Engine], Awaitable[Result]]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(self._run_work(work), self._loop)

    def stop(self) -> None:
        """Ask the engine to stop, without waiting. It is safe on any thread, and in a finalizer."""
        if self._process == os.getpid():
            with contextlib.suppress(RuntimeError):  # The loop has already closed.
                self._loop.call_soon_threadsafe(self._stopping.set)

    def close(self) -> None:
        """Stop the engine, and wait for its thread to end."""
        self.stop()
        if self._thread:
            self._thread.join()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._serving]))

    async def _run_engine(self, config: Config) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                tracing = await asyncio.to_thread(Tracing.from_environment, is_server=False)
                engine = Engine(config, store=configured_store(config), tracing=tracing)
                await stack.enter_async_context(engine)
                await engine.warm()
            except Exception as error:  # noqa: BLE001 - raised to each caller that waits for the engine
                self._has_failed = True
                self._engine.set_exception(error)
                self._engine.exception()  # Reading the error keeps asyncio from logging it as unretrieved.
            else:
                self._engine.set_result(engine)
            await self._stopping.wait()
            for request in self._requests:
                request.cancel()
            await asyncio.gather(*self._requests, return_exceptions=True)

    async def _run_work(self, work: Callable[[Engine], Awaitable[Result]]) -> Result:
        task = asyncio.current_task()
        assert task
        self._requests.add(task)
        try:
            return await work(await asyncio.shield(self._engine))
        except asyncio.CancelledError:
            if self._stopping.is_set():
                raise RequestError(503, "The router was closed during the request.") from None
            raise
        finally:
            self._requests.discard(task)


def _close_all() -> None:
    for runner in list(_RUNNERS):
        runner.close()


_RUNNERS: weakref.WeakSet[EngineRunner] = weakref.WeakSet()
# `atexit` would run too late: by then thread pools take no work, and the store needs one to save.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
