"""What a matcher is, and the simplest one."""

from collections.abc import Callable, Sequence
from typing import Protocol

Match = tuple[float, str, str]
"""How similar two equivalent steps are, and their texts."""
Judge = Callable[[list[str]], list[str]]
"""Prompts in, one reply for each out."""


class Matcher(Protocol):
    """One instance serves one request, and remembers its work from wave to wave."""

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        """The pairs of different texts that say the same. Identical texts always match, and are left out."""


class ExactMatcher:
    """Matches steps that differ only in letter case, spacing or a closing full stop."""

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        first: dict[str, str] = {}
        pairs = (
            (1.0, first.setdefault(" ".join(text.casefold().split()).rstrip("."), text), text)
            for text in distinct(chains)
        )
        return [pair for pair in pairs if pair[1] != pair[2]]


def distinct(chains: Sequence[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(text for chain in chains for text in chain))
