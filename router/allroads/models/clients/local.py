"""The backend for a Hugging Face model that runs in this process."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from allroads.config.models import LOCAL_PREFIX, ModelSettings
from allroads.errors import InputError, require_extra
from allroads.logs import log
from allroads.models.backend import Backend, Headers
from allroads.models.errors import UpstreamError
from allroads.models.replies.parse import new_head
from allroads.schema import Json

if TYPE_CHECKING:
    from allroads.models.clients.local_generation import LocalModel

# All models share one thread, since each batch already uses every core and torch's seed is global.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="allroads-generate")


class LocalBackend(Backend):
    """Generates on a worker thread, and loads the model on first use. `n` choices are one batch."""

    def __init__(self, settings: ModelSettings) -> None:
        require_extra("local", "transformers", f"The model {settings.model}")
        require_extra("local", "torch", f"The model {settings.model}")
        self._name = settings.model.removeprefix(LOCAL_PREFIX)
        self._model: LocalModel | None = None

    async def warm(self) -> None:
        await asyncio.get_running_loop().run_in_executor(_THREAD, self._load_model_once)

    async def complete(self, body: Json, headers: Headers) -> Json:
        return await self._generate(body, None)

    async def stream(self, body: Json, headers: Headers) -> AsyncGenerator[Json]:
        if body.get("n", 1) > 1:
            async for chunk in super().stream(body, headers):
                yield chunk
            return
        loop, head = asyncio.get_running_loop(), new_head(self._name)
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        work = loop.create_task(
            self._generate(body, lambda piece: loop.call_soon_threadsafe(pieces.put_nowait, piece))
        )
        work.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield {**head, "choices": [{"delta": {"content": piece}}]}
            reply = await work
        finally:
            work.cancel()
        finish = {"finish_reason": reply["choices"][0]["finish_reason"]}
        yield {**head, "choices": [finish], "usage": reply["usage"]}

    async def _generate(self, body: Json, on_text: Callable[[str], object] | None) -> Json:
        cancelled = threading.Event()
        try:
            return await asyncio.get_running_loop().run_in_executor(
                _THREAD, lambda: self._load_model_once().generate(body, cancelled, on_text)
            )
        except InputError as error:
            raise UpstreamError(502, str(error)) from None
        finally:
            cancelled.set()

    def _load_model_once(self) -> "LocalModel":
        if self._model is None:
            log.info("loading model", model=self._name)
            # By default torch's threads spin while they wait, which halves its speed on a shared core.
            os.environ.setdefault("GOMP_SPINCOUNT", "5000")
            from allroads.models.clients.local_generation import LocalModel

            self._model = LocalModel(self._name)
        return self._model
