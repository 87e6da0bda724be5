"""A request's first cheap call, made as a stream, so that it can go to the client before it is whole."""

from collections.abc import AsyncGenerator

from allroads.engine.money.calls import Calls, CallSpec
from allroads.engine.sampling.replies import UNFINISHED
from allroads.engine.serving.read_ahead import ReadAhead
from allroads.models.replies.parse import Chunk, Completion, Event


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
