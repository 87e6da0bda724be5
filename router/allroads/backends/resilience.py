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

from allroads.backends.faults import UpstreamError
from allroads.config.server import Limits

Result = TypeVar("Result")

_IS_TRANSIENT = retry_if_exception(lambda error: isinstance(error, UpstreamError) and error.transient)
_THREE_ATTEMPTS = stop_after_attempt(3)
_BACKOFF = wait_exponential(0.1) + wait_random(0, 0.1)
# A longer Retry-After is passed on to the client, not waited out.
_LONGEST_WAIT_SECONDS = 5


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


class Breaker:
    """Refuses calls for a while after a run of failures. The next result then closes or reopens it."""

    def __init__(self) -> None:
        self._failures = 0
        self._open_until = 0.0
        self._status = 503

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._open_until

    def check(self) -> None:
        if self.is_open:
            wait = self._open_until - time.monotonic()
            raise UpstreamError(
                self._status, "paused after repeated failures", code="circuit_open", retry_after=wait
            )

    def succeeded(self) -> None:
        self._failures, self._open_until = 0, 0.0

    def failed(self, error: UpstreamError, limits: Limits) -> None:
        self._failures += 1
        if self._failures >= limits.breaker_failures:
            self._status = 429 if error.status == 429 else 503
            self._open_until = time.monotonic() + max(limits.breaker_seconds, min(error.retry_after or 0, 60))
