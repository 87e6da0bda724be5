"""The default matcher: two steps match if they have the same facts and enough of the same words.

A step's facts are its numbers, negations and verdict words. They must be equal, because word overlap and
embeddings both rate "x is 12" as close to "x is 21" and to "x is not 12".
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, cycle, pairwise
from operator import itemgetter
from typing import NamedTuple

from allroads.confidence.scoring.matchers.base import MAX_MATCHES, Match, distinct_steps
from allroads.confidence.text.lexicon import NEGATIONS
from allroads.confidence.text.numbers import (
    NUMBER_WORDS,
    last_equation_result,
    negative_numbers_in,
    numbers_in,
)
from allroads.confidence.text.words import content_words, words
from allroads.confidence.work_limit import stop_if_abandoned

# Commas separate the verdicts. The words between two commas are synonyms.
_VERDICT_WORDS = """true, false, uncertain unknown, yes, correct, incorrect wrong, valid, invalid, possible,
impossible, relevant, irrelevant, positive, negative, odd, > greater larger bigger higher, < less smaller
fewer lower, increase increases increased, decrease decreases decreased, maximum, minimum"""
_VERDICTS = {word: group.split()[0] for group in _VERDICT_WORDS.split(",") for word in group.split()}
_FACT_WORDS = frozenset((*NEGATIONS, *_VERDICTS, *NUMBER_WORDS))
# The next two patterns match a letter first and look behind afterwards, which is several times faster.
_OPTION = re.compile(r"[A-J](?![\w'’])(?:(?<= \(.)(?=\))|(?<= [B-H])|(?<=[a-z] A))")
_NAME = re.compile(r"[A-Z](?<=[a-z,] [A-Z])[a-z]+")
_DIGIT = re.compile("[0-9]")


class StepFacts(NamedTuple):
    """What must be equal in two steps that match."""

    numbers: frozenset[str]
    negatives: frozenset[str]
    negations: int
    verdicts: frozenset[str]
    """Words such as "false" and "greater", and the letters of options."""


_NONE = frozenset[str]()
_NOTHING = StepFacts(_NONE, _NONE, 0, _NONE)


def names_in(text: str) -> list[str]:
    return _NAME.findall(text)


def read_facts(text: str, tokens: list[str]) -> StepFacts:
    """Read the facts of a step. `tokens` is `words(text)`."""
    verdicts = _OPTION.findall(text)
    negations, spelled = text.count("!="), []
    for word in _FACT_WORDS.intersection(tokens):
        if word in NEGATIONS:
            negations += tokens.count(word)
        elif word in NUMBER_WORDS:
            spelled.append(NUMBER_WORDS[word])
        else:
            verdicts.append(_VERDICTS[word])
    if text.isascii() and not _DIGIT.search(text):
        if not (spelled or negations or verdicts):
            return _NOTHING
        return StepFacts(frozenset(spelled), _NONE, negations, frozenset(verdicts))
    return StepFacts(
        numbers_in(text).union(spelled), negative_numbers_in(text), negations, frozenset(verdicts)
    )


THRESHOLD = 0.4
"""The least overlap at which two steps match."""
_WINDOW = 128
"""A step is compared with at most this many earlier ones that have its facts. That keeps the work linear."""
_BITS = [1 << bit for bit in range(2048)]


def _terms(tokens: list[str]) -> Iterator[Hashable]:
    content = content_words(tokens)
    return chain(content, pairwise(content))


class StepWords:
    """A step with its words and facts. Its terms are its content words and their adjacent pairs."""

    __slots__ = ("_details", "_terms", "facts", "text", "words")

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words(text)
        self.facts = read_facts(text, self.words)
        self._terms: set[Hashable] | None = None
        self._details: tuple[object, list[str]] | None = None

    @property
    def terms(self) -> set[Hashable]:
        if self._terms is None:
            self._terms = set(_terms(self.words))
        return self._terms

    def overlap(self, other: "StepWords") -> float:
        """The Jaccard index of the two steps' terms."""
        ours, theirs = self.terms, other.terms
        shared = len(ours & theirs)
        return shared and shared / (len(ours) + len(theirs) - shared)

    def is_rival_of(self, other: "StepWords") -> bool:
        """Whether two steps with equal facts still reach different results, or name different things."""
        result, names = self._details or self._read_result_and_names()
        other_result, other_names = other._details or other._read_result_and_names()
        if result and other_result and result != other_result:
            return True
        return (
            bool(names and other_names)
            and any(name not in other.text for name in names)
            and any(name not in self.text for name in other_names)
        )

    def _read_result_and_names(self) -> tuple[object, list[str]]:
        self._details = last_equation_result(self.text), names_in(self.text)
        return self._details


class _SameFactsBucket:
    """The steps that have the same facts. Each one's terms are bits of an integer, for fast comparison."""

    __slots__ = ("_bits", "_first", "_steps")

    def __init__(self, first: StepWords) -> None:
        self._first = first
        self._steps: list[tuple[int, int, StepWords]] = []

    def add(self, step: StepWords) -> list[Match]:
        """Add a step, and return its matches among the earlier ones."""
        # Most buckets never get a second step, so nothing is prepared until one does.
        if not self._steps:
            self._bits: dict[Hashable, int] = defaultdict(cycle(_BITS).__next__)
            self._steps.append(self._encode_as_bits(self._first))
        ours, size, _ = entry = self._encode_as_bits(step)
        found = [
            (overlap, other)
            for theirs, other_size, other in self._steps[-_WINDOW:]
            if (shared := (ours & theirs).bit_count())
            and (overlap := shared / (size + other_size - shared)) >= THRESHOLD
        ]
        self._steps.append(entry)
        if not found:
            return []
        if len(found) > MAX_MATCHES:
            found = sorted(found, key=itemgetter(0))[-MAX_MATCHES:]
        if len(self._bits) > len(_BITS):
            # There are more terms than bits, so some share a bit and the overlaps above were only estimates.
            found = [(step.overlap(other), other) for _, other in found]
        return [
            (overlap, other.text, step.text)
            for overlap, other in found
            if overlap >= THRESHOLD and not step.is_rival_of(other)
        ]

    def _encode_as_bits(self, step: StepWords) -> tuple[int, int, StepWords]:
        mask, bits, previous = 0, self._bits, None
        for word in content_words(step.words):
            mask |= bits[word]
            if previous:
                mask |= bits[previous, word]
            previous = word
        return mask, mask.bit_count(), step


class LexicalMatcher:
    """Matches steps by their words. Other matchers and the fused scorer share its cache of read steps."""

    def __init__(self) -> None:
        self._steps: dict[str, StepWords] = {}
        self._buckets: dict[StepFacts, _SameFactsBucket] = {}
        self._matches: dict[str, list[Match]] = {}
        self._between: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Match]] = {}

    def read(self, text: str) -> StepWords:
        if (step := self._steps.get(text)) is None:
            step = self._steps[text] = StepWords(text)
        return step

    def similarity(self, a: str, b: str) -> float:
        """The overlap of two steps, or 0 if their facts, results or names differ."""
        first, second = self.read(a), self.read(b)
        return first.overlap(second) if first.facts == second.facts and not first.is_rival_of(second) else 0.0

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        texts = distinct_steps(chains)
        for text in texts:
            if text not in self._matches:
                stop_if_abandoned()
                step = self.read(text)
                if bucket := self._buckets.get(step.facts):
                    self._matches[text] = bucket.add(step)
                else:
                    self._matches[text], self._buckets[step.facts] = [], _SameFactsBucket(step)
        present = set(texts)
        return [match for text in texts for match in self._matches[text] if match[1] in present]

    def matches_between(self, first: tuple[str, ...], second: tuple[str, ...]) -> list[Match]:
        """The matches between two chains, which do not depend on any other chain that was matched before."""
        if (first, second) not in self._between:
            stop_if_abandoned()
            by_facts = defaultdict(list)
            for step in map(self.read, dict.fromkeys(first)):
                by_facts[step.facts].append(step)
            found = {
                (overlap, min(step.text, other.text), max(step.text, other.text))
                for step in map(self.read, second)
                for other in by_facts.get(step.facts, ())
                if other is not step
                and (overlap := step.overlap(other)) >= THRESHOLD
                and not step.is_rival_of(other)
            }
            # Repetitive chains match everywhere, and only the best matches could be merged anyway.
            self._between[first, second] = sorted(found, reverse=True)[: len(first) + len(second)]
        return self._between[first, second]
