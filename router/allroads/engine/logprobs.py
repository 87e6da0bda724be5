"""Reading a reply's log-probabilities, whatever a server has put in their place."""

import math
from statistics import fmean

from allroads.backends.replies import Choice
from allroads.schema import Json
from allroads.signals.base import Logprobs

# For a token outside their top few, servers write -9999 or -Infinity, which would swamp a mean.
_FLOOR = -100.0


def tokens_of(choice: Choice) -> list[Json]:
    given = choice.raw.get("logprobs")
    return _entries(given.get("content") if isinstance(given, dict) else None)


def alternatives_to(token: Json) -> list[tuple[str, float]]:
    """The likeliest tokens at its position, each with its probability."""
    options = ((each, _logprob(each)) for each in _entries(token.get("top_logprobs")))
    return [(str(each.get("token")), math.exp(value)) for each, value in options if value is not None]


def measure(choice: Choice) -> Logprobs | None:
    values = [value for value in map(_logprob, tokens_of(choice)) if value is not None]
    return Logprobs(round(fmean(values), 6), round(min(values), 6)) if values else None


def _entries(listed: object) -> list[Json]:
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _logprob(token: Json) -> float | None:
    value = token.get("logprob")
    return float(min(0, max(_FLOOR, value))) if isinstance(value, int | float) and value == value else None
