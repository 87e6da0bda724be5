"""A model that says what it said in a recording."""

from collections import deque
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

from allroads.backends.base import Backend, Headers
from allroads.backends.faults import UpstreamError
from allroads.backends.purpose import CURRENT_PURPOSE, Purpose
from allroads.backends.replies import new_completion
from allroads.schema import Json
from allroads.usage import Usage
from allroads.wire import estimate_tokens, text_of


class Recorded(Protocol):
    def choice(self) -> Json: ...

    def usage(self, estimated_prompt: int) -> Usage: ...


Reply = TypeVar("Reply", bound=Recorded)


class ReplayBackend(Backend, Generic[Reply]):
    """Answers one question at a time, and gives each recorded reply once."""

    def __init__(self, model: str) -> None:
        self.refused = 0
        """Calls since the last cue for which nothing was recorded."""
        self.given: dict[str, Reply] = {}
        """Since the last cue, by the id of the completion."""
        self._model = model
        self._first_turns: deque[Reply] = deque()
        self._second_turns: deque[Reply] = deque()

    def cue(self, replies: Iterable[Reply], reflections: Iterable[Reply] = ()) -> None:
        self._first_turns, self._second_turns = deque(replies), deque(reflections)
        self.given, self.refused = {}, 0

    async def complete(self, body: Json, headers: Headers) -> Json:
        messages = body["messages"]
        is_reflection = CURRENT_PURPOSE.get() == Purpose.REFLECT
        waiting = self._second_turns if is_reflection else self._first_turns
        if not waiting:
            self.refused += 1
            raise UpstreamError(400, "the recording holds no reply to this call")
        reply = waiting.popleft()
        usage = reply.usage(estimate_tokens("".join(text_of(message["content"]) for message in messages)))
        completion = new_completion(self._model, [reply.choice()], usage)
        self.given[completion["id"]] = reply
        return completion
