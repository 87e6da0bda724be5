"""One configured model: its backend, behind timeouts, a concurrency limit and a circuit breaker.

A time limit on each wait of a stream, with one timer: a timer for every token is a tenth of its CPU.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from types import TracebackType
from typing import TypeVar

from allroads.config.models import ModelSettings
from allroads.config.server import LimitSettings
from allroads.logs import log
from allroads.models.backend import Backend, Headers
from allroads.models.clients.connections import Connections
from allroads.models.clients.http import HttpBackend
from allroads.models.clients.local import LocalBackend
from allroads.models.clients.via_litellm import LiteLLMBackend
from allroads.models.compat.known_quirks import KnownQuirks
from allroads.models.compat.learned_quirks import LearnedQuirks
from allroads.models.errors import UpstreamError, bad_reply_error, timeout_error
from allroads.models.limits.concurrency import Client, ConcurrencyLimit
from allroads.models.limits.retries import Breaker
from allroads.models.limits.size_estimates import SizeEstimates
from allroads.models.replies.parse import Chunk, Completion, parse_completion, parse_embeddings
from allroads.models.replies.streams import StreamReader, with_late_verdicts
from allroads.prices import Price
from allroads.schema import Json


class IdleTimeout:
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


Raw = TypeVar("Raw")
Result = TypeVar("Result")

# After its last token a stream owes only its usage, which is not worth a long wait.
_USAGE_SECONDS = 2


def build_backend(settings: ModelSettings, limits: LimitSettings, connections: Connections) -> Backend:
    if settings.kind == "http":
        return HttpBackend(settings, int(limits.max_reply_mb * 1e6), connections)
    return (
        LocalBackend(settings)
        if settings.kind == "local"
        else LiteLLMBackend(settings, limits.timeout_seconds)
    )


@dataclass(frozen=True, slots=True)
class Upstream:
    """Each call here is one attempt, for which the caller holds a slot."""

    name: str
    settings: ModelSettings
    price: Price | None
    backend: Backend
    limits: LimitSettings
    slots: ConcurrencyLimit
    known_quirks: KnownQuirks
    learned_quirks: LearnedQuirks
    breaker: Breaker = field(default_factory=Breaker)
    sizes: SizeEstimates = field(default_factory=SizeEstimates)

    @property
    def has_native_n(self) -> bool:
        """Whether one call can ask for several choices."""
        return self.learned_quirks.n.is_accepted is not False

    def adapt(self, body: Json) -> Json:
        """Return the body with this model's known and learned quirks applied."""
        return self.learned_quirks.apply(self.known_quirks.apply(body), body)

    async def take_slot(self, client: Client, deadline: float) -> None:
        if deadline <= time.monotonic():
            raise UpstreamError(504, "no time was left for the call", code="timeout")
        if not self.slots.take_if_free(client):
            try:
                # A call that starts too late to finish is paid for, and takes the slot of one that could.
                async with asyncio.timeout(deadline - time.monotonic() - self.sizes.usual_seconds):
                    await self.slots.wait(client)
            except TimeoutError:
                raise UpstreamError(
                    503, "too many calls are waiting", code="overloaded", retry_after=1
                ) from None

    async def complete(self, body: Json, headers: Headers, deadline: float) -> Completion:
        return await self._watched(self.backend.complete(body, headers), parse_completion, deadline)

    async def embed(self, body: Json, headers: Headers, deadline: float) -> Completion:
        return await self._watched(self.backend.embed(body, headers), parse_embeddings, deadline)

    async def stream(self, body: Json, headers: Headers, deadline: float) -> AsyncGenerator[Chunk]:
        """The deadline applies until the first token. After it, only a long silence ends the stream."""
        unfinished, reader, ending = body.get("n", 1), StreamReader(self.settings.model), list[Chunk]()
        async with aclosing(self.backend.stream(body, headers)) as chunks:
            opening = await self._watched(self._open(chunks, reader), lambda read, _: read, deadline)
            silence = IdleTimeout(self._silence_seconds)
            try:
                while chunk := opening.pop(0) if opening else await self._next(chunks, reader, silence):
                    if chunk.finishes and (unfinished := unfinished - chunk.finishes) <= 0:
                        silence.stop()
                        silence = IdleTimeout(_USAGE_SECONDS)
                    if unfinished > 0:
                        yield chunk
                    else:
                        ending.append(chunk)
            except UpstreamError:
                if unfinished > 0:
                    raise
            finally:
                silence.stop()
        for chunk in with_late_verdicts(ending):
            yield chunk

    def named(self, error: UpstreamError) -> UpstreamError:
        """The error as a client may see it: with the model's name, and without our secrets."""
        message = error.message.removeprefix(f"model '{self.name}': ")
        for secret in (self.settings.api_key, *self.settings.headers.values()):
            if secret and len(secret) > 4:
                message = message.replace(secret.get_secret_value(), "***")
        error.message = f"model '{self.name}': {message}"
        error.args = (error.message,)
        return error

    @property
    def _silence_seconds(self) -> float:
        return self.settings.timeout_seconds or self.limits.timeout_seconds

    async def _watched(
        self, attempt: Awaitable[Raw], parse: Callable[[Raw, str], Result], deadline: float
    ) -> Result:
        seconds = min(deadline - time.monotonic(), self._silence_seconds)
        try:
            async with asyncio.timeout(seconds):
                result = parse(await attempt, self.settings.model)
        except (UpstreamError, TimeoutError) as failure:
            error = (
                failure
                if isinstance(failure, UpstreamError)
                else timeout_error(f"no reply in {seconds:.3g} s")
            )
            # Not the message, which may quote the prompt.
            log.warning("call failed", model=self.name, status=error.status, code=error.code)
            raise error from None
        return result

    async def _open(self, chunks: AsyncGenerator[Json], reader: StreamReader) -> list[Chunk]:
        """Read up to the first real output, since servers send the role even when about to fail."""
        opening = []
        async for raw in chunks:
            opening.append(chunk := reader.read(raw))
            if chunk.finishes or chunk.has_output:
                return opening
        raise bad_reply_error("the stream was empty")

    async def _next(
        self, chunks: AsyncGenerator[Json], reader: StreamReader, silence: IdleTimeout
    ) -> Chunk | None:
        try:
            with silence:
                raw = await anext(chunks, None)
        except TimeoutError:
            raise timeout_error("the stream went silent") from None
        return None if raw is None else reader.read(raw)
