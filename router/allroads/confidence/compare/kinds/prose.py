"""Prose, by its claims. Any text can be read so, which makes this the comparer of last resort."""

import re

from propcache.api import cached_property

from allroads.confidence.compare.base import Comparer, ParsedReply, Reading
from allroads.confidence.compare.claims.agreement import Strictness, agree, in_one_order, oppose, overlap
from allroads.confidence.compare.claims.contradiction import ContradictionFinder
from allroads.confidence.compare.claims.terms import Claims
from allroads.confidence.compare.exact_wording import ExactWording
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.steps import clip
from allroads.confidence.text.words import TermKind, stems

# An opening yes adds nothing to the sentence that it opens, and nor does a no before a denial.
_OPENING = re.compile(
    r"\A\W{0,3}(?:yes\W+(?=\w)|no[,.!*]+ (?=[^.\n]{0,200}(?:\bnot\b|n['’]t\b)))", re.IGNORECASE
)
_QUESTION = re.compile(r"(?i:\W*(?:what|which|who|when|where|why|how)\b).*|.*[?？]\W*")
_WARNING = re.compile(
    r"\b(?:warning|caution|careful|danger|irreversibl|permanent|only (?:use|run)|(?:un)?trust)", re.IGNORECASE
)
_WEIGHTS = {
    TermKind.WORD: 1,
    TermKind.QUALIFIER: 1,
    TermKind.NEGATION: 1,
    TermKind.NAME: 4,
    TermKind.NUMBER: 8,
}
_SOURCE_CHARS = 400
"""A shorter prompt is taken to hold no sources."""
_MOST_SOURCE_CHARS = 200_000
_SAME_SUBJECT = 0.6
_MOST_REMARKS = 40
_LONGEST_QUESTION = 300


class ProseComparer(Comparer[Claims]):
    kind = Kind.PROSE

    def __init__(self, asked: RequestView) -> None:
        self._asked = asked
        self.wording = ExactWording(asked)
        self._claims: dict[str, Claims] = {}
        self.contradictions = ContradictionFinder(asked.question)

    def read(self, reply: ParsedReply) -> Reading[Claims]:
        return Reading(self.kind, reply.text, self.claims(reply.text), working=reply.text)

    def difference(self, a: Claims, b: Claims) -> str | None:
        is_same = agree(a, b, Strictness.ANSWER, self._question) and (
            in_one_order(a, b) or not self._asked.question.demands.order
        )
        return None if is_same else ""

    def similarity(self, a: Claims, b: Claims) -> float:
        """The share of what `a` adds to the question that `b` says too."""
        total = sum(weights.values()) if (weights := self._weights(a)) else 1
        return sum(weight for key, weight in weights.items() if key in b.counts) / total

    def grounding(self, value: Claims) -> float | None:
        if len(self._asked.text) < _SOURCE_CHARS or not value.terms:
            return None
        words = [key for key, sort in value.sorts.items() if sort != TermKind.NUMBER]
        return sum(key in self._sources for key in words) / max(len(words), 1)

    def claims(self, text: str) -> Claims:
        if text not in self._claims:
            self._claims[text] = Claims(_OPENING.sub("", text))
        return self._claims[text]

    def clash(self, a: str, b: str) -> bool:
        """Whether two remarks, which need share nothing, differ in a figure, a warning or a claim."""
        if a == b or not (a and b):
            return False
        figures_a, figures_b = numbers_in(a), numbers_in(b)
        if bool(_WARNING.search(a)) != bool(_WARNING.search(b)) or (
            figures_a - figures_b and figures_b - figures_a
        ):
            return True
        ours, theirs = ([*map(self.claims, sentences(clip(text))[:_MOST_REMARKS])] for text in (a, b))
        nearest = ((own, max(theirs, key=lambda other: overlap(own, other))) for own in ours if theirs)
        is_opposed = any(overlap(*pair) >= _SAME_SUBJECT and oppose(*pair) for pair in nearest)
        return is_opposed or self.contradictions.contradict(a, b)

    def _weights(self, claims: Claims) -> dict[str, int]:
        return {key: _WEIGHTS[sort] for key, sort in claims.sorts.items() if key not in self._question}

    @cached_property
    def _question(self) -> frozenset[str]:
        """The terms of the sentences that ask. Those of a choice between things would answer it."""
        asking = [
            sentence
            for sentence in sentences(self._asked.question.text)
            if len(sentence) < _LONGEST_QUESTION and _QUESTION.fullmatch(sentence) and " or " not in sentence
        ]
        return frozenset(Claims(" ".join(asking[-3:])).counts)

    @cached_property
    def _sources(self) -> set[str]:
        return stems(clip(self._asked.text, _MOST_SOURCE_CHARS))
