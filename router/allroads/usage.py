"""The tokens that a call is billed for, read from any provider's way of reporting them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from allroads.schema import Json
from allroads.wire import as_number

MOST_TOKENS = 2**32


class Usage(NamedTuple):
    """The token counts of one call, or of several added up."""

    prompt: int = 0
    """Cached tokens and cache writes included."""
    completion: int = 0
    """Reasoning included."""
    reasoning: int = 0
    cached: int = 0
    cache_written: int = 0
    cache_written_1h: int = 0
    """The part of the writes that is kept for an hour, at a higher price."""
    estimated: bool = False
    """The counts are ours, since the provider gave none."""

    def to_json(self) -> Json:
        """The counts as an OpenAI `usage` object."""
        usage: Json = {
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
        }
        if self.cached or self.cache_written:
            written = {"cache_write_tokens": self.cache_written} if self.cache_written else {}
            usage["prompt_tokens_details"] = {"cached_tokens": self.cached, **written}
        if self.reasoning:
            usage["completion_tokens_details"] = {"reasoning_tokens": self.reasoning}
        return usage


def read_usage(reported: object) -> Usage | None:
    """Read a provider's `usage` object. None if it counted nothing, as on servers that always send zeros."""
    if not isinstance(reported, dict) or "prompt_tokens" not in reported:
        return None
    prompt = _first_count(reported, "prompt_tokens")
    if not _first_count(reported, "completion_tokens", "total_tokens"):
        return None
    read, written = (
        _nested_object(reported, "prompt_tokens_details"),
        _nested_object(reported, "completion_tokens_details"),
    )
    cached = _first_count(read, "cached_tokens") or _first_count(
        reported, "cache_read_input_tokens", "prompt_cache_hit_tokens"
    )
    cache_written = _first_count(read, "cache_write_tokens", "cache_creation_tokens") or _first_count(
        reported, "cache_creation_input_tokens"
    )
    # Anthropic's own count of the prompt leaves the cache out.
    if cached + cache_written > prompt:
        prompt += cached + cache_written
    stated = _first_count(reported, "completion_tokens")
    reasoning = _first_count(written, "reasoning_tokens") or _first_count(reported, "reasoning_tokens")
    # xAI and Gemini leave reasoning out of the completion count, and include it only in the total.
    completion = max(
        stated + reasoning * (reasoning > stated), _first_count(reported, "total_tokens") - prompt
    )
    for_an_hour = _first_count(
        _nested_object(read, "cache_creation_token_details"), "ephemeral_1h_input_tokens"
    )
    reasoning = max(reasoning, completion - stated)
    return Usage(prompt, completion, reasoning, cached, cache_written, min(for_an_hour, cache_written))


def total(usages: Iterable[Usage]) -> Usage:
    *counts, estimates = map(sum, zip(Usage(), *usages, strict=True))
    return Usage._make((*counts, bool(estimates)))


def rescaled_report(reports: Sequence[Json], share: float = 1) -> Json:
    """One `usage` object with the first report's prompt, and `share` of all the reports' output.

    It is used to present several calls as one, and to split one call among its choices.
    """

    def scaled_sum(parts: Sequence[Json], name: str) -> int:
        return round(share * sum(_first_count(part, name) for part in parts))

    usage = {key: value for key, value in reports[0].items() if key.startswith(("prompt_", "cache_"))}
    usage["completion_tokens"] = scaled_sum(reports, "completion_tokens")
    unlisted = sum(
        each["total_tokens"] - each["prompt_tokens"] - each["completion_tokens"] for each in reports
    )
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"] + round(share * unlisted)
    details = [_nested_object(report, "completion_tokens_details") for report in reports]
    if names := [name for part in details for name in part]:
        usage["completion_tokens_details"] = {name: scaled_sum(details, name) for name in names}
    return usage


def checked_report(reported: Json) -> Json:
    """A provider's report with the three counts that clients require, and every count as an integer."""
    prompt, completion = _first_count(reported, "prompt_tokens"), _first_count(reported, "completion_tokens")
    return {key: _with_integers(key, value) for key, value in reported.items() if value is not None} | {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": _first_count(reported, "total_tokens") or prompt + completion,
    }


def _with_integers(name: str, value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_integers(key, each) for key, each in value.items()}
    return as_number(value) if name.endswith("_tokens") else value


def _nested_object(report: Json, name: str) -> Json:
    return part if isinstance(part := report.get(name), dict) else {}


def read_count(value: object) -> int:
    """A number of tokens, however it is spelled. 0 for anything else."""
    return count if type(count := as_number(value)) is int and 0 < count < MOST_TOKENS else 0


def _first_count(report: Json, *names: str) -> int:
    for name in names:
        if count := read_count(report.get(name)):
            return count
    return 0
