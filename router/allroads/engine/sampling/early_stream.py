"""Calls that are read in the background, before it is known whether the client will get them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from allroads.engine.money.calls import Calls, CallSpec
from allroads.engine.sampling.replies import UNFINISHED
from allroads.models.replies.parse import Chunk, Completion, Event


class ReadAhead:
    """Reads a call's events on a task of its own, and buffers them. Whoever starts one must close it.

    Reading them as they come also means that the ledger has everything that the model wrote.
    """

    def __init__(self, events: AsyncGenerator[Event]) -> None:
        self.buffered: list[Event] = []
        self.error: Exception | None = None
        self.has_ended = False
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._buffer_events(events))

    async def events(self) -> AsyncGenerator[Event]:
        """Yield every event from the first one on. Closing this generator leaves the call running."""
        given = 0
        while given < len(self.buffered) or not self.has_ended:
            if given < len(self.buffered):
                yield self.buffered[given]
                given += 1
            else:
                await self._changed.wait()
        if self.error:
            raise self.error

    async def close(self) -> None:
        if self._task.cancel():
            await asyncio.wait([self._task])

    async def _buffer_events(self, events: AsyncGenerator[Event]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self.buffered.append(event)
                    self._wake_readers()
        except Exception as error:  # noqa: BLE001 - `events` raises it
            self.error = error
        finally:
            self.has_ended = True
            self._wake_readers()

    def _wake_readers(self) -> None:
        self._changed.set()
        self._changed.clear()


class EarlyStream:
    """A request's first sample, requested as a stream so that it can be sent on before it is whole."""

    def __init__(self) -> None:
        self.source = ""
        self._call: ReadAhead | None = None

    @property
    def has_started(self) -> bool:
        return self._call is not None

    @property
    def text(self) -> str:
        """The text so far. Empty if the call has failed, or the reply was cut off or filtered."""
        events = self._call.buffered if self._call and not self._call.error else ()
        choices = [choice for event in events if isinstance(event, Chunk) for choice in event.raw["choices"]]
        if any(choice["finish_reason"] in UNFINISHED for choice in choices):
            return ""
        return "".join(choice["delta"].get("content") or "" for choice in choices)

    async def ask(self, calls: Calls, spec: CallSpec) -> Completion:
        """Start the call, and return its whole reply. If this is cancelled, the call goes on."""
        self.source, self._call = spec.model.name, ReadAhead(calls.events(spec._replace(streams=True)))
        return await self.whole()

    async def whole(self) -> Completion:
        *_, reply = [event async for event in self._events()]
        assert isinstance(reply, Completion)
        return reply._replace(was_streamed=False)

    async def chunks(self, *, with_logprobs: bool) -> AsyncGenerator[Chunk]:
        async for event in self._events():
            if isinstance(event, Chunk):
                if not with_logprobs:
                    for choice in event.raw["choices"]:
                        choice.pop("logprobs", None)
                yield event

    async def close(self) -> None:
        if self._call:
            await self._call.close()

    def _events(self) -> AsyncGenerator[Event]:
        assert self._call
        return self._call.events()
