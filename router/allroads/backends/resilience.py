"""A request's allowance of time and retries, and a backend's circuit breaker."""

import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState

from allroads.backends.base import Headers
from allroads.backends.faults import UpstreamError

Result = TypeVar("Result")

_RETRIES_OF_ONE_CALL = 2
_FIRST_BACKOFF_SECONDS = 0.1
# A longer Retry-After is passed on to the client, not waited out.
_LONGEST_WAIT_SECONDS = 5


@dataclass(slots=True)
class Allowance:
    """Shared by all the calls of one request."""

    deadline: float
    """On the monotonic clock."""
    retries: int
    headers: Headers = field(default_factory=dict)
    retries_held_back: int = 0
    """Kept for the calls still to come, so that failing samples cannot use up the large model's retry."""
    asked_to_wait: dict[str, tuple[float, UpstreamError]] = field(default_factory=dict)
    """Until when, and why, a model must not be called."""

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def take_retry(self, error: UpstreamError, attempts: int) -> float | None:
        """The seconds to wait before another attempt, or None if there is to be none."""
        if not error.transient or attempts > _RETRIES_OF_ONE_CALL or self.retries <= self.retries_held_back:
            return None
        wait = max(
            error.retry_after or 0, _FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1) * (1 + random.random())
        )
        if wait > min(_LONGEST_WAIT_SECONDS, self.seconds_left):
            return None
        self.retries -= 1
        return wait


async def retry(
    call: Callable[[], Awaitable[Result]], failure: UpstreamError, allowance: Allowance
) -> Result:
    """Carry on after a first failure. Entering tenacity only now spares every healthy call its cost."""
    wait: float | None = None

    def may_retry(state: RetryCallState) -> bool:
        nonlocal wait
        error = state.outcome.exception() if state.outcome else None
        wait = allowance.take_retry(error, state.attempt_number) if isinstance(error, UpstreamError) else None
        return wait is not None

    failures = [failure]

    async def attempt() -> Result:
        if failures:
            raise failures.pop()
        return await call()

    result: Result = await AsyncRetrying(retry=may_retry, wait=lambda _: wait or 0)(attempt)
    return result


class Breaker:
    """Refuses calls for a while after a run of failures. The next result then closes or reopens it."""

    def __init__(self, failures: int, seconds: float) -> None:
        self._most_failures = failures
        self._seconds = seconds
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

    def failed(self, error: UpstreamError) -> None:
        self._failures += 1
        if self._failures >= self._most_failures:
            self._status = 429 if error.status == 429 else 503
            self._open_until = time.monotonic() + max(self._seconds, min(error.retry_after or 0, 60))
