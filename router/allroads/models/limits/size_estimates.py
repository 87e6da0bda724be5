"""Estimates of the tokens and time that a model's next call will take."""

from collections import deque
from statistics import fmean, median

from allroads.models.replies.parse import Completion
from allroads.usage import Usage

_WINDOW = 50
# Assumed for a model whose own maximum is unknown. Few models can write more in one reply.
_LONGEST_REPLY = 131_072
# Some servers write a token or two past a limit.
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
        self._longest_reply = max(self._longest_reply, usage.completion // choices)
        if not usage.estimated:
            # A provider that counts thinking beside the completion may not count it towards a limit either.
            thinking_is_separate = usage.completion > reply.raw["usage"].get(
                "completion_tokens", usage.completion
            )
            self._ignores_limits |= thinking_is_separate or bool(
                limit and usage.completion // choices > limit + _LIMIT_SLACK
            )
        self._seconds.append(seconds)
        self._replies.append(usage.completion // choices)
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
    def most_unseen(self) -> int:
        """The most tokens by which a recent prompt exceeded our estimate of it."""
        return max(self._extra_prompt, default=0)

    def most_written(self, limit: int | None) -> int:
        """The most tokens that one choice can be billed for, thinking included."""
        # Some servers ignore the limit or do not count thinking in it, so it is trusted only after a reply.
        if limit and self._replies and not self._ignores_limits:
            return limit
        return max(limit or 0, self._longest_reply)
