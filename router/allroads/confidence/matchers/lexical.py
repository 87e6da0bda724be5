"""The default matcher: overlap of words and word pairs, behind the guard."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import chain, cycle, filterfalse, pairwise
from operator import itemgetter, or_

from allroads.confidence.matchers.base import MAX_MATCHES, Match, distinct
from allroads.confidence.matchers.guard import Claim, claim, names_in, result_of, words
from allroads.confidence.work import stop_if_abandoned

THRESHOLD = 0.4
_WINDOW = 128
"""A step is compared with this many before it that make its claim, which keeps the work linear."""
_BITS = [1 << bit for bit in range(2048)]
_FILLER_WORDS = """a an the is are was were be so therefore thus hence then now next first finally we can that
this of to it since text"""
_FILLER = frozenset(_FILLER_WORDS.split())


def content_words(tokens: list[str]) -> list[str]:
    return list(filterfalse(_FILLER.__contains__, tokens)) or tokens


def _terms(tokens: list[str]) -> Iterator[Hashable]:
    content = content_words(tokens)
    return chain(content, pairwise(content))


class Wording:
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

    def overlap(self, other: "Wording") -> float:
        """The Jaccard index of the two steps' terms."""
        ours, theirs = self.terms, other.terms
        shared = len(ours & theirs)
        return shared and shared / (len(ours) + len(theirs) - shared)

    def is_rival_of(self, other: "Wording") -> bool:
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

    def __init__(self, first: Wording) -> None:
        self._first = first
        self._steps: list[tuple[int, int, Wording]] = []

    def add(self, step: Wording) -> list[Match]:
        # Most buckets never get a second step, so nothing is prepared until one does.
        if not self._steps:
            self._bits: dict[Hashable, int] = defaultdict(cycle(_BITS).__next__)
            self._steps.append(self._encode(self._first))
        ours, size, _ = entry = self._encode(step)
        found = []
        for theirs, other_size, other in self._steps[-_WINDOW:]:
            shared = (ours & theirs).bit_count()
            if shared and (overlap := shared / (size + other_size - shared)) >= THRESHOLD:
                found.append((overlap, other))
        self._steps.append(entry)
        if len(found) > MAX_MATCHES:
            found = sorted(found, key=itemgetter(0))[-MAX_MATCHES:]
        if len(self._bits) > len(_BITS):
            # Terms now share bits, so the counts above made only a shortlist.
            found = [(step.overlap(other), other) for _, other in found]
        return [
            (overlap, other.text, step.text)
            for overlap, other in found
            if overlap >= THRESHOLD and not step.is_rival_of(other)
        ]

    def _encode(self, step: Wording) -> tuple[int, int, Wording]:
        mask = reduce(or_, map(self._bits.__getitem__, _terms(step.words)), 0)
        return mask, mask.bit_count(), step


class LexicalMatcher:
    def __init__(self) -> None:
        self._wordings: dict[str, Wording] = {}
        self._buckets: dict[Claim, _Bucket] = {}
        self._matches: dict[str, list[Match]] = {}

    def read(self, text: str) -> Wording:
        if (wording := self._wordings.get(text)) is None:
            wording = self._wordings[text] = Wording(text)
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
