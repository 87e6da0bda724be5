"""A model backend that returns recorded replies."""

import math
from collections import deque
from collections.abc import Iterable
from typing import NoReturn

from allroads.engine.request.parse import estimate_prompt
from allroads.engine.sampling import prompts
from allroads.models.backend import CURRENT_PURPOSE, Backend, Headers, Purpose
from allroads.models.errors import UpstreamError
from allroads.models.replies.parse import new_completion
from allroads.offline.recording.format import RecordedReply
from allroads.policy.signals.base import Logprobs
from allroads.schema import Json
from allroads.usage import Usage
from allroads.wire import text_of

_MAX_TOKENS = 100_000
# A mean is recorded to six decimal places, so one recorded as 0 may really be this low.
_ROUNDED_TO_ZERO = -4e-7


class ReplayBackend(Backend):
    """Answers the calls of one request at a time, and gives each recorded reply once."""

    def __init__(self, model: str) -> None:
        self._model = model
        self.load(())

    def load(self, replies: Iterable[RecordedReply], reflections: Iterable[RecordedReply] = ()) -> None:
        """Sets the replies for the next request, and forgets what happened in the last one."""
        self._replies, self._reflections = deque(replies), deque(reflections)
        self.given: dict[str, RecordedReply] = {}
        """The replies that were used, by the id of their completion."""
        self.refused: set[Purpose] = set()
        """The kinds of call for which nothing was recorded."""
        self.lacked_logprobs = False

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
        completion = new_completion(self._model, [choice], reply.usage(estimate_prompt(body)))
        self.given[completion["id"]] = reply
        return completion

    def _self_check(self, body: Json) -> Json:
        """A one-token reply in which "True" has the recorded probability."""
        checks = (reply.p_true for reply in self.given.values() if _is_about(body, reply))
        if (p_true := next((each for each in checks if each is not None), None)) is None:
            self._refuse()
        chances = sorted(((p_true, "True"), (1 - p_true, "False")), reverse=True)
        top = [{"token": word, "logprob": math.log(chance)} for chance, word in chances if chance]
        choice = {
            "message": {"content": top[0]["token"]},
            "finish_reason": "stop",
            "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
        }
        return new_completion(self._model, [choice], Usage(estimate_prompt(body), 1))

    def _refuse(self) -> NoReturn:
        self.refused.add(CURRENT_PURPOSE.get())
        raise UpstreamError(400, "the recording holds no reply to this call")


def _is_about(check: Json, reply: RecordedReply) -> bool:
    """Whether the body of a self-check call asks about this reply."""
    sample = reply.sample()
    said = prompts.with_calls(sample.text, sample.tool_calls)
    return f" reply>\n{said}\n</" in text_of(check["messages"][-1]["content"])


def _tokens_with(recorded: Logprobs) -> list[Json]:
    """Makes up a list of tokens that has the recorded lowest and mean log-probability.

    It is as short as it can be, given that no token's log-probability is above 0.
    """
    needed = math.ceil(recorded.least / min(recorded.mean, _ROUNDED_TO_ZERO))
    count = min(max(2, needed), _MAX_TOKENS)
    other = (recorded.mean * count - recorded.least) / (count - 1)
    return [{"token": "", "logprob": recorded.least}, *[{"token": "", "logprob": other}] * (count - 1)]
