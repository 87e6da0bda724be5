"""What a model's next call will take, judged by its latest ones."""

from collections import deque
from statistics import fmean, median

from allroads.usage import Usage

_REMEMBERED = 50
# With no token limit, a first reply is taken to be as long as the one, and later ones at least as the other.
_LONGEST_AT_FIRST, _LONGEST_LATER = 65_536, 4096
# A tokeniser may do worse than our estimate, most of all on code.
_PROMPT_MARGIN = 2
# So many more tokens of prompt hardly delay a reply.
_QUICKLY_READ = 1000


class Sizes:
    def __init__(self) -> None:
        self._replies: deque[int] = deque(maxlen=_REMEMBERED)
        self._reasoning: deque[int] = deque(maxlen=_REMEMBERED)
        self._unseen: deque[int] = deque(maxlen=_REMEMBERED)
        """Prompt tokens beyond our estimate, such as a chat template's."""
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED)
        self._first_tokens: deque[tuple[int, bool, float]] = deque(maxlen=_REMEMBERED)

    @property
    def usual_seconds(self) -> float:
        """Until a whole reply, or a stream's first token."""
        return median(self._seconds or [0])

    def first_token_seconds(self, prompt: int, *, thinking_counts: bool) -> float | None:
        """Within which nine streams in ten began, of those whose prompts were not much shorter."""
        times = sorted(
            seconds
            for size, counted, seconds in self._first_tokens
            if counted == thinking_counts and prompt <= 2 * size + _QUICKLY_READ
        )
        return times[round(0.9 * (len(times) - 1))] if times else None

    def add_first_token(self, prompt: int, seconds: float, *, thinking_counts: bool) -> None:
        self._first_tokens.append((prompt, thinking_counts, seconds))

    def add(self, estimated_prompt: int, usage: Usage, choices: int, seconds: float) -> None:
        self._seconds.append(seconds)
        self._replies.append(usage.completion // choices)
        self._reasoning.append(usage.reasoning // choices)
        self._unseen.append(max(0, usage.prompt - estimated_prompt))

    def usual(self, prompt: int, limit: int | None, choices: int, *, guess: int) -> Usage:
        """`guess` is the length of a reply from a model that has never finished one."""
        reply = round(fmean(self._replies or [guess]))
        reply = min(reply, limit or reply)
        reasoning = min(round(fmean(self._reasoning or [0])), reply)
        prompt += min(self._unseen, default=0)
        return Usage(prompt, choices * reply, choices * reasoning, estimated=True)

    def largest_seen(self, prompt: int, choices: int) -> Usage:
        return Usage(prompt + max(self._unseen, default=0), choices * max(self._replies, default=0))

    def largest_plausible(self, prompt: int, limit: int | None, choices: int) -> Usage:
        # Some servers ignore the limit or think outside it, which only a first reply shows.
        seen = len(self._replies)
        reply = limit if limit and seen else max(_LONGEST_LATER, _LONGEST_AT_FIRST // (1 + seen), limit or 0)
        return Usage(prompt * _PROMPT_MARGIN, choices * reply)
