"""The default matcher: overlap of words and word pairs, behind the guard."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain, pairwise

from allroads.confidence.matchers.base import MAX_MATCHES, Match, distinct
from allroads.confidence.matchers.guard import Claim, claim, words

THRESHOLD = 0.4
_MAX_POSTINGS = 48
"""A term finds only the first steps that used it, which keeps the work linear in the number of steps."""
_FILLER_WORDS = """a an the is are was were be so therefore thus hence then now next first finally we can that
this of to it since text"""
_FILLER = frozenset(_FILLER_WORDS.split())


def content_words(tokens: list[str]) -> list[str]:
    return [word for word in tokens if word not in _FILLER] or tokens


class Wording:
    """One step, read."""

    __slots__ = ("_terms", "claim", "text", "words")

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words(text)
        self.claim = claim(text, self.words)
        self._terms: set[Hashable] | None = None

    @property
    def terms(self) -> set[Hashable]:
        if self._terms is None:
            content = content_words(self.words)
            self._terms = {*content, *pairwise(content)}
        return self._terms

    def overlap(self, other: "Wording") -> float:
        """The Jaccard index of the two steps' terms."""
        ours, theirs = self.terms, other.terms
        shared = len(ours & theirs)
        return shared and shared / (len(ours) + len(theirs) - shared)


class _Bucket:
    """The steps that make one claim, indexed by term once there is something to compare."""

    __slots__ = ("_first", "_postings")

    def __init__(self, first: Wording) -> None:
        self._first: Wording | None = first
        self._postings: dict[Hashable, list[Wording]] = {}

    def add(self, step: Wording) -> list[Match]:
        if self._first:
            self._postings, self._first = {term: [self._first] for term in self._first.terms}, None
        postings, terms = self._postings, step.terms
        known = [postings[term] for term in terms if term in postings]
        needed = THRESHOLD * len(terms)
        found = []
        if len(known) >= needed:
            for other, shared in Counter(chain.from_iterable(known)).items():
                if shared >= needed and (overlap := step.overlap(other)) >= THRESHOLD:
                    found.append((overlap, other.text, step.text))
        for term in terms:
            if term not in postings:
                postings[term] = [step]
            elif len(postings[term]) < _MAX_POSTINGS:
                postings[term].append(step)
        return sorted(found, reverse=True)[:MAX_MATCHES]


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
        return first.overlap(second) if first.claim == second.claim else 0.0

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        texts = distinct(chains)
        for text in texts:
            if text not in self._matches:
                step = self.read(text)
                if bucket := self._buckets.get(step.claim):
                    self._matches[text] = bucket.add(step)
                else:
                    self._matches[text], self._buckets[step.claim] = [], _Bucket(step)
        present = set(texts)
        return [match for text in texts for match in self._matches[text] if match[1] in present]
