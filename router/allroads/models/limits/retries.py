"""Retrying failed calls, and the circuit breaker that pauses a failing model."""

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
# An HTTP 500 may be caused by one conversation. Once this many fail in a row, the server is the cause.
_MANY_CONVERSATIONS = 5
_MODEL_FAULTS = ("upstream_credentials", "insufficient_quota", "model_not_found")


@dataclass(slots=True)
class Retries:
    """The retries that one request has left, which all its calls share."""

    left: int
    asked_to_wait: dict[str, tuple[float, UpstreamError]] = field(default_factory=dict)
    """For each model that sent a Retry-After: until when not to call it, and its error."""

    async def after(
        self, failure: UpstreamError, attempt: Callable[[], Awaitable[Result]], deadline: float, keep: int
    ) -> Result:
        """Retry a call whose first attempt failed, leaving `keep` retries for later calls.

        The first attempt is made without tenacity, which would add a tenth to a healthy request's CPU.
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
class _FailureStreak:
    """One client's failures in a row."""

    failures: int = 0
    status: int = 503
    open_until: float = 0
    next_probe: float = 0
    conversations: set[int] | None = field(default_factory=set)
    """The conversations that failed, while only they are paused. None once the whole model is."""


class Breaker:
    """A model's circuit breaker. After a client's calls fail repeatedly, it refuses them for a while.

    It counts for each client separately, so that one client cannot pause a model for the others.
    """

    def __init__(self) -> None:
        self._streaks: dict[Client, _FailureStreak] = {}
        self._failures = 0

    @property
    def is_open(self) -> bool:
        """Whether the model is paused for any client."""
        return any(time.monotonic() < streak.open_until for streak in self._streaks.values())

    @property
    def is_failing(self) -> bool:
        """Whether the latest calls, from any client, have failed."""
        return self._failures >= _FAILING_AFTER

    def check(self, client: Client, body: Json, limits: LimitSettings) -> None:
        """Raise if the model is paused for this client and conversation."""
        if (streak := self._streaks.get(client)) and (now := time.monotonic()) < streak.open_until:
            if streak.conversations and conversation_of(body) not in streak.conversations:
                return
            if now < streak.next_probe:
                problem = "paused after repeated failures"
                raise UpstreamError(
                    streak.status, problem, code="circuit_open", retry_after=streak.open_until - now
                )
            # Let one call through now and then: a model is often back long before its Retry-After.
            streak.next_probe = now + limits.breaker_seconds

    def succeeded(self, client: Client) -> None:
        self._failures = 0
        self._streaks.pop(client, None)

    def failed(self, client: Client, body: Json, error: UpstreamError, limits: LimitSettings) -> None:
        """Count a failed call, unless the request itself was at fault."""
        if not (error.transient or error.code in _MODEL_FAULTS):
            return
        streak, now = self._streaks.setdefault(client, _FailureStreak()), time.monotonic()
        self._failures, streak.failures = self._failures + 1, streak.failures + 1
        if streak.conversations is not None:
            streak.conversations.add(conversation_of(body))
            may_be_the_request = error.status == 500 or error.code == INTERRUPTED
            if not may_be_the_request or len(streak.conversations) >= _MANY_CONVERSATIONS:
                streak.conversations = None
        if streak.failures >= limits.breaker_failures:
            streak.status, streak.next_probe = (
                429 if error.status == 429 else 503,
                now + limits.breaker_seconds,
            )
            streak.open_until = max(streak.next_probe, now + min(error.retry_after or 0, 60))
