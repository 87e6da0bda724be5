"""`allroads.Router`: the engine in a Python program, with no server."""

import asyncio
import contextlib
import json
import os
import queue
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from pydantic_core import PydanticSerializationError, to_jsonable_python

from allroads.config import load_config
from allroads.embedded.runner import Runner
from allroads.engine import Engine
from allroads.errors import AllroadsError, RequestError
from allroads.schema import Json
from allroads.wire import loads

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam

Result = TypeVar("Result")
Messages: TypeAlias = "str | Sequence[ChatCompletionMessageParam | ChatCompletionMessage | Json]"
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


class Router:
    """Answers chat requests by a configuration: a YAML file's path, or the same keys as a mapping.

    Each method takes a question or a list of OpenAI messages, then any parameter of a chat completion.
    Replies and chunks are the dictionaries that the HTTP API sends, and failures are `RequestError`.
    One router serves any number of threads and event loops.
    """

    def __init__(self, config: ConfigSource = "config.yaml") -> None:
        self._config = load_config(dict(config) if isinstance(config, Mapping) else Path(config))
        self._lock = threading.Lock()
        self._runner: Runner | None = None
        self._is_closed = False

    def complete(self, messages: Messages, model: str | None = None, **parameters: Any) -> Json:
        future = self._complete(messages, model, parameters)
        try:
            return future.result()
        finally:
            # On Ctrl-C, so that the calls in flight are not paid for to their end.
            future.cancel()

    async def acomplete(self, messages: Messages, model: str | None = None, **parameters: Any) -> Json:
        return await asyncio.wrap_future(self._complete(messages, model, parameters))

    def stream(self, messages: Messages, model: str | None = None, **parameters: Any) -> Generator[Json]:
        """Closing the generator cancels the request."""
        chunks: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        future = self._stream(messages, model, parameters, chunks.put)
        try:
            yield from iter(chunks.get, None)
            future.result()
        finally:
            future.cancel()

    async def astream(
        self, messages: Messages, model: str | None = None, **parameters: Any
    ) -> AsyncGenerator[Json]:
        loop, chunks = asyncio.get_running_loop(), asyncio.Queue[Json | None]()

        def deliver(chunk: Json | None) -> None:
            with contextlib.suppress(RuntimeError):  # The reader's loop has ended.
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)

        future = self._stream(messages, model, parameters, deliver)
        try:
            while (chunk := await chunks.get()) is not None:
                yield chunk
            future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        """Cancel requests in flight, save the state and close connections. The program's end does it too."""
        with self._lock:
            self._is_closed = True
        if self._runner:
            self._runner.close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _complete(self, messages: Messages, model: str | None, parameters: Json) -> Future[Json]:
        if parameters.get("stream"):
            raise RequestError(400, "For a streamed reply, call stream or astream.", param="stream")
        body = self._body(messages, model, parameters)
        return self._submit(lambda engine: engine.complete(body))

    def _stream(
        self, messages: Messages, model: str | None, parameters: Json, deliver: Callable[[Json | None], None]
    ) -> Future[None]:
        """Delivers each chunk, then None once the future is done."""
        body = self._body(messages, model, parameters) | {"stream": True}

        async def relay(engine: Engine) -> None:
            async with contextlib.aclosing(engine.open(body).chunks()) as chunks:
                async for chunk in chunks:
                    deliver(chunk)

        future = self._submit(relay)
        future.add_done_callback(lambda _: deliver(None))
        return future

    def _body(self, messages: Messages, model: str | None, parameters: Json) -> Json:
        """A copy as plain JSON, so that the caller may change its lists and pass an SDK's objects."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        model = model or self._config.main_route
        given = {**parameters, "messages": messages, "model": model}
        try:
            body: Json = loads(
                json.dumps(given, default=partial(to_jsonable_python, exclude_none=True)).encode()
            )
        except (PydanticSerializationError, ValueError, TypeError, RecursionError) as error:
            raise RequestError(400, f"The request is not JSON: {error}") from None
        return body

    def _start(self) -> Runner:
        return Runner(self._config)

    def _submit(self, work: Callable[[Engine], Awaitable[Result]]) -> Future[Result]:
        with self._lock:
            if self._is_closed:
                raise AllroadsError("This router is closed.")
            # Started late, so that a router made before a server forks its workers runs in each of them.
            if self._runner is None or not self._runner.is_usable:
                if self._runner:
                    self._runner.stop()
                self._runner = self._start()
                weakref.finalize(self, self._runner.stop)
            return self._runner.submit(work)
