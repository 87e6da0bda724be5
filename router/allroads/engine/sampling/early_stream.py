"""A request's first cheap call, made as a stream, so that it can go to the client before it is whole.

A call that is read on a task of its own, before it is known whether a client will get it.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from allroads.engine.money.calls import Calls, CallSpec
from allroads.engine.sampling.replies import UNFINISHED
from allroads.models.replies.parse import Chunk, Completion, Event


class ReadAhead:
    """Read as it comes, so that the ledger has all that the model wrote. Whoever starts one closes it."""

    def __init__(self, events: AsyncGenerator[Event]) -> None:
        self.so_far: list[Event] = []
        self.error: Exception | None = None
        self.has_ended = False
        self._news = asyncio.Event()
        self._task = asyncio.create_task(self._read(events))

    async def events(self) -> AsyncGenerator[Event]:
        """From the first one on. Closing this leaves the call running."""
        given = 0
        while given < len(self.so_far) or not self.has_ended:
            if given < len(self.so_far):
                yield self.so_far[given]
                given += 1
            else:
                await self._news.wait()
        if self.error:
            raise self.error

    async def close(self) -> None:
        if self._task.cancel():
            await asyncio.wait([self._task])

    async def _read(self, events: AsyncGenerator[Event]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self.so_far.append(event)
                    self._tell()
        except Exception as error:  # noqa: BLE001 - `events` raises it
            self.error = error
        finally:
            self.has_ended = True
            self._tell()

    def _tell(self) -> None:
        self._news.set()
        self._news.clear()


class EarlyStream:
    def __init__(self) -> None:
        self.source = ""
        self._call: ReadAhead | None = None

    @property
    def is_taken(self) -> bool:
        return self._call is not None

    @property
    def text(self) -> str:
        """What has come so far. Empty if the call has failed, or the reply was cut or filtered."""
        events = self._call.so_far if self._call and not self._call.error else ()
        choices = [choice for event in events if isinstance(event, Chunk) for choice in event.raw["choices"]]
        if any(choice["finish_reason"] in UNFINISHED for choice in choices):
            return ""
        return "".join(choice["delta"].get("content") or "" for choice in choices)

    async def ask(self, calls: Calls, ask: CallSpec) -> Completion:
        """Gives what a call that is not streamed would. If this is cancelled, the call goes on."""
        self.source, self._call = ask.model.name, ReadAhead(calls.events(ask._replace(streams=True)))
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
