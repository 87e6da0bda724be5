"""The default matcher: overlap of words and word pairs, behind the guard.

The guard: two steps can say the same only if their numbers, negation and verdicts agree.

Word overlap and embeddings both rate "x is 12" close to "x is 21" and to "x is not 12".
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, cycle, pairwise
from operator import itemgetter
from typing import NamedTuple

from allroads.confidence.scoring.matchers.base import MAX_MATCHES, Match, distinct
from allroads.confidence.text.lexicon import NEGATIONS
from allroads.confidence.text.numbers import NUMBER_WORDS, negative_numbers_in, numbers_in, result_of
from allroads.confidence.text.words import content_words, words
from allroads.confidence.work_limit import stop_if_abandoned

# One verdict between commas, in its several wordings.
_VERDICT_WORDS = """true, false, uncertain unknown, yes, correct, incorrect wrong, valid, invalid, possible,
impossible, relevant, irrelevant, positive, negative, odd, > greater larger bigger higher, < less smaller
fewer lower, increase increases increased, decrease decreases decreased, maximum, minimum"""
_VERDICTS = {word: group.split()[0] for group in _VERDICT_WORDS.split(",") for word in group.split()}
_GUARDED = frozenset((*NEGATIONS, *_VERDICTS, *NUMBER_WORDS))
# Each begins with what it looks for, and then checks behind, which is several times faster.
_OPTION = re.compile(r"[A-J](?![\w'’])(?:(?<= \(.)(?=\))|(?<= [B-H])|(?<=[a-z] A))")
_NAME = re.compile(r"[A-Z](?<=[a-z,] [A-Z])[a-z]+")
_DIGIT = re.compile("[0-9]")


class StepFacts(NamedTuple):
    numbers: frozenset[str]
    negatives: frozenset[str]
    negations: int
    verdicts: frozenset[str]
    """Words such as "false" and "greater", and the letters of options."""


_NONE = frozenset[str]()
_NOTHING = StepFacts(_NONE, _NONE, 0, _NONE)


def names_in(text: str) -> list[str]:
    return _NAME.findall(text)


def claim(text: str, tokens: list[str]) -> StepFacts:
    """What must be equal in two steps that match. `tokens` is `words(text)`."""
    verdicts = _OPTION.findall(text)
    negations, spelled = text.count("!="), []
    for word in _GUARDED.intersection(tokens):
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
_WINDOW = 128
"""A step is compared with this many before it that make its claim, which keeps the work linear."""
_BITS = [1 << bit for bit in range(2048)]


def _terms(tokens: list[str]) -> Iterator[Hashable]:
    content = content_words(tokens)
    return chain(content, pairwise(content))


class StepWords:
    """One step, read."""

    __slots__ = ("_particulars", "_terms", "claim", "text", "words")

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words(text)
        self.claim = claim(text, self.words)
        self._terms: set[Hashable] | None = None
        self._particulars: tuple[object, list[str]] | None = None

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
        """Whether two steps that make one claim still reach different results, or name different things."""
        result, names = self._particulars or self._read_particulars()
        other_result, other_names = other._particulars or other._read_particulars()
        if result and other_result and result != other_result:
            return True
        return (
            bool(names and other_names)
            and any(name not in other.text for name in names)
            and any(name not in self.text for name in other_names)
        )

    def _read_particulars(self) -> tuple[object, list[str]]:
        self._particulars = result_of(self.text), names_in(self.text)
        return self._particulars


class _Bucket:
    """The steps that make one claim. Each has its terms as the bits of an integer, which compare quickly."""

    __slots__ = ("_bits", "_first", "_steps")

    def __init__(self, first: StepWords) -> None:
        self._first = first
        self._steps: list[tuple[int, int, StepWords]] = []

    def add(self, step: StepWords) -> list[Match]:
        """Add a step, and return its matches among the earlier ones."""
        # Most buckets never get a second step, so nothing is prepared until one does.
        if not self._steps:
            self._bits: dict[Hashable, int] = defaultdict(cycle(_BITS).__next__)
            self._steps.append(self._encode(self._first))
        ours, size, _ = entry = self._encode(step)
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

    def _encode(self, step: StepWords) -> tuple[int, int, StepWords]:
        mask, bits, previous = 0, self._bits, None
        for word in content_words(step.words):
            mask |= bits[word]
            if previous:
                mask |= bits[previous, word]
            previous = word
        return mask, mask.bit_count(), step


class LexicalMatcher:
    def __init__(self) -> None:
        self._wordings: dict[str, StepWords] = {}
        self._buckets: dict[StepFacts, _Bucket] = {}
        self._matches: dict[str, list[Match]] = {}
        self._between: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Match]] = {}

    def read(self, text: str) -> StepWords:
        if (wording := self._wordings.get(text)) is None:
            wording = self._wordings[text] = StepWords(text)
        return wording

    def similarity(self, a: str, b: str) -> float:
        """The overlap of two steps, or 0 where the guard objects."""
        first, second = self.read(a), self.read(b)
        return first.overlap(second) if first.claim == second.claim and not first.is_rival_of(second) else 0.0

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        texts = distinct(chains)
        for text in texts:
            if text not in self._matches:
                stop_if_abandoned()
                step = self.read(text)
                if bucket := self._buckets.get(step.claim):
                    self._matches[text] = bucket.add(step)
                else:
                    self._matches[text], self._buckets[step.claim] = [], _Bucket(step)
        present = set(texts)
        return [match for text in texts for match in self._matches[text] if match[1] in present]

    def matches_between(self, first: tuple[str, ...], second: tuple[str, ...]) -> list[Match]:
        """The matches between two chains, which do not depend on any other chain that was matched before."""
        if (first, second) not in self._between:
            stop_if_abandoned()
            by_facts = defaultdict(list)
            for step in map(self.read, dict.fromkeys(first)):
                by_facts[step.claim].append(step)
            found = {
                (overlap, min(step.text, other.text), max(step.text, other.text))
                for step in map(self.read, second)
                for other in by_facts.get(step.claim, ())
                if other is not step
                and (overlap := step.overlap(other)) >= THRESHOLD
                and not step.is_rival_of(other)
            }
            # Repetitive chains match everywhere, and only the best matches could be merged anyway.
            self._between[first, second] = sorted(found, reverse=True)[: len(first) + len(second)]
        return self._between[first, second]
