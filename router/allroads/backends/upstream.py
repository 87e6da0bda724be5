"""One configured model: its backend, behind quirks, retries, a concurrency limit and a circuit breaker."""

import asyncio
import functools
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from allroads.backends.base import Backend, Headers
from allroads.backends.faults import UpstreamError, broken, fault_from
from allroads.backends.quirks import Quirks
from allroads.backends.resilience import Allowance, Breaker, retry
from allroads.backends.shapes import checked_chunk, checked_completion, has_output
from allroads.config.models import ModelSettings, Price
from allroads.config.server import Limits
from allroads.logs import log
from allroads.schema import Json

Result = TypeVar("Result")

_MOST_ADAPTATIONS = 3
# After its last token a stream owes only its usage, which is not worth a long wait.
_USAGE_SECONDS = 2


def build_backend(settings: ModelSettings, limits: Limits) -> Backend:
    if settings.kind == "http":
        from allroads.backends.http import HttpBackend

        return HttpBackend(settings, int(limits.max_reply_mb * 1e6))
    if settings.kind == "local":
        from allroads.backends.local import LocalBackend

        return LocalBackend(settings)
    from allroads.backends.providers import ProviderBackend

    return ProviderBackend(settings, limits.timeout_seconds)


class Upstream:
    def __init__(
        self, name: str, settings: ModelSettings, price: Price | None, backend: Backend, limits: Limits
    ) -> None:
        self.name = name
        self.settings = settings
        self.price = price
        self.backend = backend
        self.quirks = Quirks(settings)
        self.breaker = Breaker(limits.breaker_failures, limits.breaker_seconds)
        self._slots = asyncio.Semaphore(settings.max_concurrency)
        self._silence_seconds = settings.timeout_seconds or limits.timeout_seconds

    async def complete(self, body: Json, allowance: Allowance, deadline: float) -> Json:
        async def attempt(sent: Json, headers: Headers) -> Json:
            return checked_completion(await self.backend.complete(sent, headers), self.settings.model)

        reply = await self._call(attempt, body, allowance, deadline)
        self._slots.release()
        return reply

    async def embed(self, body: Json, allowance: Allowance) -> Json:
        async def attempt(sent: Json, headers: Headers) -> Json:
            reply = await self.backend.embed(sent, headers)
            if reply.get("error") or "data" not in reply:
                raise fault_from(200, reply, {})
            return reply

        reply = await self._call(attempt, body, allowance, allowance.deadline)
        self._slots.release()
        return reply

    async def stream(self, body: Json, allowance: Allowance, deadline: float) -> AsyncGenerator[Json]:
        """Retries and the deadline apply until the first token. After it, only a long silence ends it."""
        body = {**body, "stream_options": {"include_usage": True}}
        opening, rest = await self._call(self._open_stream, body, allowance, deadline)
        unfinished = body.get("n", 1)
        try:
            while chunk := opening.pop(0) if opening else await self._next_chunk(rest, unfinished > 0):
                unfinished -= sum(1 for choice in chunk["choices"] if choice["finish_reason"])
                yield chunk
        except UpstreamError as error:
            if unfinished > 0:
                self.breaker.failed(error)
                raise self._named(error) from None
        finally:
            self._slots.release()
            await rest.aclose()

    async def _open_stream(self, sent: Json, headers: Headers) -> tuple[list[Json], AsyncGenerator[Json]]:
        """Read up to the first real output, since servers send the role even when about to fail."""
        chunks, opening = self.backend.stream(sent, headers), []
        try:
            async for raw in chunks:
                opening.append(chunk := checked_chunk(raw, self.settings.model))
                if any(choice["finish_reason"] or has_output(choice) for choice in chunk["choices"]):
                    return opening, chunks
            raise broken("the stream was empty")
        except BaseException:
            await chunks.aclose()
            raise

    async def _next_chunk(self, chunks: AsyncGenerator[Json], owes_output: bool) -> Json | None:
        try:
            async with asyncio.timeout(self._silence_seconds if owes_output else _USAGE_SECONDS):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise UpstreamError(504, "the stream went silent", code="timeout") from None
        return None if chunk is None else checked_chunk(chunk, self.settings.model)

    async def _call(
        self,
        attempt: Callable[[Json, Headers], Awaitable[Result]],
        body: Json,
        allowance: Allowance,
        deadline: float,
    ) -> Result:
        """Make attempts until one works. The caller then holds a slot, and must release it."""
        until, why = allowance.asked_to_wait.get(self.name, (0, None))
        if why and time.monotonic() < until:
            raise why
        once = functools.partial(self._attempt, attempt, body, allowance.headers, deadline)
        try:
            try:
                return await once()
            except UpstreamError as failure:
                return await retry(once, failure, allowance)
        except UpstreamError as error:
            if error.retry_after:
                allowance.asked_to_wait[self.name] = time.monotonic() + error.retry_after, error
            raise self._named(error) from None

    async def _attempt(
        self,
        attempt: Callable[[Json, Headers], Awaitable[Result]],
        body: Json,
        headers: Headers,
        deadline: float,
    ) -> Result:
        self.breaker.check()
        await self._take_slot(deadline)
        try:
            seconds = min(deadline - time.monotonic(), self._silence_seconds)
            try:
                async with asyncio.timeout(seconds):
                    result = await self._adapting(attempt, body, headers)
            except TimeoutError:
                raise UpstreamError(
                    504, f"no reply in {seconds:.3g} s", code="timeout", transient=True
                ) from None
        except BaseException as error:
            self._slots.release()
            if isinstance(error, UpstreamError):
                # Not the message, which may quote the prompt.
                log.warning("call failed", model=self.name, status=error.status, code=error.code)
                if error.transient:
                    self.breaker.failed(error)
            raise
        self.breaker.succeeded()
        return result

    async def _take_slot(self, deadline: float) -> None:
        if not self._slots.locked():
            await self._slots.acquire()
            return
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await self._slots.acquire()
        except TimeoutError:
            raise UpstreamError(503, "too many calls are waiting", code="overloaded", retry_after=1) from None

    async def _adapting(
        self, attempt: Callable[[Json, Headers], Awaitable[Result]], body: Json, headers: Headers
    ) -> Result:
        quirks, guesses = self.quirks, 0
        while True:
            sent = quirks.apply(body)
            try:
                result = await attempt(sent, headers)
            except UpstreamError as error:
                if guesses == _MOST_ADAPTATIONS or not (guess := quirks.adapted(sent, error)):
                    raise
                quirks, guesses = guess, guesses + 1
            else:
                if guesses:
                    self.quirks.adopt(quirks)
                    log.info("adapted to a refused parameter", model=self.name)
                return result

    def _named(self, error: UpstreamError) -> UpstreamError:
        """The error as a client may see it: with the model's name, and without our secrets."""
        message = error.message
        for secret in (self.settings.api_key, *self.settings.headers.values()):
            if secret and len(secret) > 4:
                message = message.replace(secret.get_secret_value(), "***")
        error.message = f"model '{self.name}': {message}"
        error.args = (error.message,)
        return error
