"""A model that says what it said in a recording."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, NoReturn, Protocol, TypeVar

from allroads.models.backend import CURRENT_PURPOSE, Backend, Headers, Purpose
from allroads.models.errors import UpstreamError
from allroads.models.replies.parse import new_completion
from allroads.policy.signals.base import Logprobs
from allroads.schema import Json
from allroads.usage import Usage

_MOST_TOKENS = 100_000
# A mean is recorded to six places.
_ROUNDED_TO_ZERO = -4e-7


class ReplayableReply(Protocol):
    @property
    def logprobs(self) -> Logprobs | None: ...

    @property
    def p_true(self) -> float | None: ...

    def choice(self) -> Json: ...

    def usage(self, estimated_prompt: int) -> Usage: ...


Reply = TypeVar("Reply", bound=ReplayableReply)


class ReplayBackend(Backend, Generic[Reply]):
    """Answers one request at a time, and gives each recorded reply once."""

    def __init__(
        self, model: str, count_prompt: Callable[[Json], int], is_about: Callable[[Json, Reply], bool]
    ) -> None:
        """`is_about` says whether the body of a self-check asks about a reply."""
        self.refused: set[Purpose] = set()
        """The calls since the last cue for which nothing was recorded."""
        self.lacked_logprobs = False
        self.given: dict[str, Reply] = {}
        """Since the last cue, by the id of the completion."""
        self._model = model
        self._count_prompt = count_prompt
        self._is_about = is_about
        self._replies: deque[Reply] = deque()
        self._reflections: deque[Reply] = deque()

    def cue(self, replies: Iterable[Reply], reflections: Iterable[Reply] = ()) -> None:
        self._replies, self._reflections = deque(replies), deque(reflections)
        self.given, self.refused, self.lacked_logprobs = {}, set(), False

    async def complete(self, body: Json, headers: Headers) -> Json:
        if (purpose := CURRENT_PURPOSE.get()) == Purpose.CHECK:
            return self._self_check(body)
        waiting = self._reflections if purpose == Purpose.REFLECT else self._replies
        if not waiting:
            self._refuse()
        reply = waiting.popleft()
        choice = reply.choice()
        if body.get("logprobs"):
            choice["logprobs"] = reply.logprobs and {"content": _tokens_with(reply.logprobs)}
            self.lacked_logprobs |= not reply.logprobs
        completion = new_completion(self._model, [choice], reply.usage(self._count_prompt(body)))
        self.given[completion["id"]] = reply
        return completion

    def _self_check(self, body: Json) -> Json:
        checks = (reply.p_true for reply in self.given.values() if self._is_about(body, reply))
        if (p_true := next((each for each in checks if each is not None), None)) is None:
            self._refuse()
        chances = sorted(((p_true, "True"), (1 - p_true, "False")), reverse=True)
        top = [{"token": word, "logprob": math.log(chance)} for chance, word in chances if chance]
        choice = {
            "message": {"content": top[0]["token"]},
            "finish_reason": "stop",
            "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
        }
        return new_completion(self._model, [choice], Usage(self._count_prompt(body), 1))

    def _refuse(self) -> NoReturn:
        self.refused.add(CURRENT_PURPOSE.get())
        raise UpstreamError(400, "the recording holds no reply to this call")


def _tokens_with(recorded: Logprobs) -> list[Json]:
    """The least likely token, and as few others as bring the mean to what it was. None can be above 0."""
    needed = math.ceil(recorded.least / min(recorded.mean, _ROUNDED_TO_ZERO))
    count = min(max(2, needed), _MOST_TOKENS)
    other = (recorded.mean * count - recorded.least) / (count - 1)
    return [{"token": "", "logprob": recorded.least}, *[{"token": "", "logprob": other}] * (count - 1)]
