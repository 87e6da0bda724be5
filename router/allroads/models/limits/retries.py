"""When a failed call is made again, and when a model is left alone."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    stop_any,
    wait_exponential,
    wait_random,
)

from allroads.config.server import LimitSettings
from allroads.models.compat.messages import conversation_of
from allroads.models.errors import INTERRUPTED, UpstreamError
from allroads.models.limits.concurrency import Client
from allroads.schema import Json

Result = TypeVar("Result")

_IS_TRANSIENT = retry_if_exception(lambda error: isinstance(error, UpstreamError) and error.transient)
_THREE_ATTEMPTS = stop_after_attempt(3)
_BACKOFF = wait_exponential(0.1) + wait_random(0, 0.1)
# A longer Retry-After is passed on to the client, not waited out.
_LONGEST_WAIT_SECONDS = 5
_FAILING_AFTER = 2
# A server may fail on a history that it cannot read. When this many in a row fail, the server is at fault.
_MANY_CONVERSATIONS = 5
_OF_THE_MODEL = ("upstream_credentials", "insufficient_quota", "model_not_found")


@dataclass(slots=True)
class Retries:
    """Shared by all the calls of one request."""

    left: int
    asked_to_wait: dict[str, tuple[float, UpstreamError]] = field(default_factory=dict)
    """Until when, and why, a model must not be called."""

    async def after(
        self, failure: UpstreamError, attempt: Callable[[], Awaitable[Result]], deadline: float, keep: int
    ) -> Result:
        """Carry on from a first failure, and leave `keep` retries for the calls still to come.

        tenacity is entered only now, since it would add a tenth to the CPU of a healthy request.
        """

        def cannot_afford(state: RetryCallState) -> bool:
            longest = min(_LONGEST_WAIT_SECONDS, deadline - time.monotonic())
            return self.left <= keep or state.upcoming_sleep > longest

        stop = stop_any(_THREE_ATTEMPTS, cannot_afford)  # type: ignore[arg-type]
        async for turn in AsyncRetrying(
            retry=_IS_TRANSIENT, wait=_wait, stop=stop, before_sleep=self._take, reraise=True
        ):
            with turn:
                if turn.retry_state.attempt_number == 1:
                    raise failure
                result = await attempt()
        return result

    def _take(self, _: RetryCallState) -> None:
        self.left -= 1


def _wait(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return max(_BACKOFF(state), getattr(error, "retry_after", None) or 0)


@dataclass(slots=True)
class _Run:
    """One client's failures in a row."""

    failures: int = 0
    status: int = 503
    open_until: float = 0
    next_probe: float = 0
    conversations: set[int] | None = field(default_factory=set)
    """The few that may be at fault themselves, and are alone paused. None once the model is."""


class Breaker:
    """Refuses a client's calls for a while after a run of its failures. None pauses a model for all."""

    def __init__(self) -> None:
        self._runs: dict[Client, _Run] = {}
        self._failures = 0

    @property
    def is_open(self) -> bool:
        return any(time.monotonic() < run.open_until for run in self._runs.values())

    @property
    def is_failing(self) -> bool:
        return self._failures >= _FAILING_AFTER

    def check(self, client: Client, body: Json, limits: LimitSettings) -> None:
        if (run := self._runs.get(client)) and (now := time.monotonic()) < run.open_until:
            if run.conversations and conversation_of(body) not in run.conversations:
                return
            if now < run.next_probe:
                problem = "paused after repeated failures"
                raise UpstreamError(
                    run.status, problem, code="circuit_open", retry_after=run.open_until - now
                )
            # A model is often back long before the time that it named.
            run.next_probe = now + limits.breaker_seconds

    def succeeded(self, client: Client) -> None:
        self._failures = 0
        self._runs.pop(client, None)

    def failed(self, client: Client, body: Json, error: UpstreamError, limits: LimitSettings) -> None:
        """A request that is itself at fault says nothing of the model."""
        if not (error.transient or error.code in _OF_THE_MODEL):
            return
        run, now = self._runs.setdefault(client, _Run()), time.monotonic()
        self._failures, run.failures = self._failures + 1, run.failures + 1
        if run.conversations is not None:
            run.conversations.add(conversation_of(body))
            may_be_its_own = error.status == 500 or error.code == INTERRUPTED
            if not may_be_its_own or len(run.conversations) >= _MANY_CONVERSATIONS:
                run.conversations = None
        if run.failures >= limits.breaker_failures:
            run.status, run.next_probe = 429 if error.status == 429 else 503, now + limits.breaker_seconds
            run.open_until = max(run.next_probe, now + min(error.retry_after or 0, 60))
