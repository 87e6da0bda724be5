"""The interface of a matcher, the exact matcher, and helpers for the others."""

from collections.abc import Callable, Sequence
from typing import Protocol

Match = tuple[float, str, str]
"""How similar two equivalent steps are, and their texts."""
Judge = Callable[[list[str]], list[str]]
"""A function that sends prompts to a language model, and returns one reply for each."""

MAX_MATCHES = 12
"""The most matches that one step is given. Merging is transitive, so a node can still grow larger."""


class Matcher(Protocol):
    """Finds equivalent steps. One instance serves one request, and caches its work from wave to wave."""

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        """The pairs of different texts that say the same. Identical texts always match, and are left out."""


class ExactMatcher:
    """Matches steps that differ only in letter case, spacing or a closing full stop."""

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        first: dict[str, str] = {}
        pairs = (
            (1.0, first.setdefault(" ".join(text.casefold().split()).rstrip("."), text), text)
            for text in distinct_steps(chains)
        )
        return [pair for pair in pairs if pair[1] != pair[2]]


def distinct_steps(chains: Sequence[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(text for chain in chains for text in chain))


def chains_by_step(chains: Sequence[Sequence[str]]) -> dict[str, set[int]]:
    """Each distinct text, and the chains that hold it."""
    found: dict[str, set[int]] = {}
    for index, chain in enumerate(chains):
        for text in chain:
            found.setdefault(text, set()).add(index)
    return found


def are_in_different_chains(owned: dict[str, set[int]], a: str, b: str) -> bool:
    """Whether two steps occur in different chains. Steps of one chain never merge."""
    return len(owned[a] | owned[b]) > 1
