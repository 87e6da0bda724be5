"""What limits the calls to a model: concurrency, retries, a circuit breaker, and estimates of size."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from statistics import fmean, median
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
from allroads.models.replies.parse import Completion
from allroads.schema import Json
from allroads.usage import Usage

Client = str | None
"""The name of a client key, or None where there are no keys."""


class ConcurrencyLimit:
    """A semaphore whose freed slot goes to the waiting client that holds the fewest."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._held: Counter[Client] = Counter()
        self._waiting: dict[Client, deque[asyncio.Future[None]]] = {}

    def take_if_free(self, client: Client) -> bool:
        if is_free := self._free > 0:
            self._free -= 1
            self._held[client] += 1
        return is_free

    async def wait(self, client: Client) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(client, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(client)
            raise

    def release(self, client: Client) -> None:
        self._free += 1
        self._held[client] -= 1
        while self._free and self._waiting:
            next_client = min(self._waiting, key=self._held.__getitem__)
            # The client is popped and reinserted last, so that clients with equal shares take turns.
            queue = self._waiting.pop(next_client)
            if not (turn := queue.popleft()).cancelled():
                self.take_if_free(next_client)
                turn.set_result(None)
            if queue:
                self._waiting[next_client] = queue


Result = TypeVar("Result")

_IS_TRANSIENT = retry_if_exception(lambda error: isinstance(error, UpstreamError) and error.transient)
_THREE_ATTEMPTS = stop_after_attempt(3)
_BACKOFF = wait_exponential(0.1) + wait_random(0, 0.1)
# A Retry-After longer than this is passed on to the client, not waited out.
_LONGEST_WAIT_SECONDS = 5
_FAILING_AFTER = 2
# An HTTP 500 may be caused by one conversation, so at first only the conversations that failed are paused.
# Once this many have failed in a row, the server is taken to be the cause.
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

        def is_out_of_retries_or_time(state: RetryCallState) -> bool:
            longest = min(_LONGEST_WAIT_SECONDS, deadline - time.monotonic())
            return self.left <= keep or state.upcoming_sleep > longest

        stop = stop_any(_THREE_ATTEMPTS, is_out_of_retries_or_time)  # type: ignore[arg-type]
        async for turn in AsyncRetrying(
            retry=_IS_TRANSIENT,
            wait=_seconds_before_retry,
            stop=stop,
            before_sleep=self._use_one_retry,
            reraise=True,
        ):
            with turn:
                if turn.retry_state.attempt_number == 1:
                    raise failure
                result = await attempt()
        return result

    def _use_one_retry(self, _: RetryCallState) -> None:
        self.left -= 1


def _seconds_before_retry(state: RetryCallState) -> float:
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
            streak.status = 429 if error.status == 429 else 503
            streak.next_probe = now + limits.breaker_seconds
            streak.open_until = max(streak.next_probe, now + min(error.retry_after or 0, 60))


_WINDOW = 50
# This many tokens is assumed for a model whose maximum is unknown. Few can write more in one reply.
_LONGEST_REPLY = 131_072
# A reply may exceed its limit by this many tokens and still count as obeying it, as some servers overshoot.
_LIMIT_SLACK = 16
# A prompt that is longer by this many tokens hardly delays a reply.
_PROMPT_SLACK = 1000


class SizeEstimates:
    """The sizes and durations of one model's latest calls, for budgets and deadlines."""

    def __init__(self, longest_reply: int | None = None) -> None:
        self._longest_reply = longest_reply or _LONGEST_REPLY
        self._ignores_limits = False
        self._replies: deque[int] = deque(maxlen=_WINDOW)
        self._reasoning: deque[int] = deque(maxlen=_WINDOW)
        self._extra_prompt: deque[int] = deque(maxlen=_WINDOW)
        """Prompt tokens beyond our estimate, such as a chat template's."""
        self._seconds: deque[float] = deque(maxlen=_WINDOW)
        self._first_tokens: deque[tuple[int, bool, float]] = deque(maxlen=_WINDOW)

    @property
    def usual_seconds(self) -> float:
        """The median time to a whole reply, or to a stream's first token."""
        return median(self._seconds or [0])

    def first_token_seconds(self, prompt: int, *, thinking_counts: bool) -> float | None:
        """The 90th percentile of the time to a first token, among prompts not much shorter than this."""
        times = sorted(
            seconds
            for size, counted, seconds in self._first_tokens
            if counted == thinking_counts and prompt <= 2 * size + _PROMPT_SLACK
        )
        return times[round(0.9 * (len(times) - 1))] if times else None

    def add_first_token(self, prompt: int, seconds: float, *, thinking_counts: bool) -> None:
        self._first_tokens.append((prompt, thinking_counts, seconds))

    def add(self, estimated_prompt: int, limit: int | None, reply: Completion, seconds: float) -> None:
        """Record a finished call. `limit` is the token limit that it was sent with."""
        usage, choices = reply.usage, len(reply.choices) or 1
        written = usage.completion // choices
        self._longest_reply = max(self._longest_reply, written)
        if not usage.estimated:
            # A provider that bills thinking separately may not count it towards the token limit either.
            reported = reply.raw["usage"].get("completion_tokens", usage.completion)
            thinking_is_separate = usage.completion > reported
            self._ignores_limits |= thinking_is_separate or bool(limit and written > limit + _LIMIT_SLACK)
        self._seconds.append(seconds)
        self._replies.append(written)
        self._reasoning.append(usage.reasoning // choices)
        self._extra_prompt.append(max(0, usage.prompt - estimated_prompt))

    def usual(self, prompt: int, limit: int | None, choices: int, *, guess: int) -> Usage:
        """The typical usage of a call. `guess` is the reply length to assume before any has been seen."""
        reply = round(fmean(self._replies or [guess]))
        reply = min(reply, limit or reply)
        reasoning = min(round(fmean(self._reasoning or [0])), reply)
        prompt += min(self._extra_prompt, default=0)
        return Usage(prompt, choices * reply, choices * reasoning, estimated=True)

    @property
    def most_extra_prompt_tokens(self) -> int:
        """The most tokens by which a recent prompt exceeded our estimate of it."""
        return max(self._extra_prompt, default=0)

    def most_written(self, limit: int | None) -> int:
        """The most tokens that one choice can be billed for, thinking included."""
        # Trust the limit only once a reply has been seen, and none has overrun
        # it or billed thinking separately.
        if limit and self._replies and not self._ignores_limits:
            return limit
        return max(limit or 0, self._longest_reply)
