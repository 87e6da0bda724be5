"""Compares prose by its claims. Any text can be read as prose, so this comparer is tried last."""

import re

from propcache.api import cached_property

from allroads.confidence.compare.base import Comparer, ParsedReply, Reading
from allroads.confidence.compare.claims.agreement import Strictness, agree, in_one_order, oppose, overlap
from allroads.confidence.compare.claims.contradiction import ContradictionFinder
from allroads.confidence.compare.claims.terms import Claims
from allroads.confidence.compare.kinds.exact_wording import ExactWording
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.steps import clip
from allroads.confidence.text.words import TermKind, stems

# An opening "Yes," adds nothing to its sentence, and nor does a "No," before a denial.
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
_MIN_SOURCE_CHARS = 400
"""A shorter prompt is taken to hold no sources."""
_MAX_SOURCE_CHARS = 200_000
_SAME_SUBJECT = 0.6
_MAX_REMARKS = 40
_LONGEST_QUESTION = 300


class ProseComparer(Comparer[Claims]):
    """The comparer for free text. The other comparers use it for the text beside their answers."""

    kind = Kind.PROSE

    def __init__(self, request: RequestView) -> None:
        self._request = request
        self.wording = ExactWording(request)
        self._claims: dict[str, Claims] = {}
        self.contradictions = ContradictionFinder(request.question)

    def read(self, reply: ParsedReply) -> Reading[Claims]:
        return Reading(self.kind, reply.text, self.claims(reply.text), working=reply.text)

    def difference(self, a: Claims, b: Claims) -> str | None:
        is_same = agree(a, b, Strictness.ANSWER, self._question_terms) and (
            in_one_order(a, b) or not self._request.question.demands.order
        )
        return None if is_same else ""

    def similarity(self, a: Claims, b: Claims) -> float:
        """Return the weighted share of `a`'s terms that `b` has too, ignoring those of the question."""
        total = sum(weights.values()) if (weights := self._weights(a)) else 1
        return sum(weight for key, weight in weights.items() if key in b.counts) / total

    def grounding(self, value: Claims) -> float | None:
        if len(self._request.text) < _MIN_SOURCE_CHARS or not value.terms:
            return None
        words = [key for key, kind in value.kinds.items() if kind != TermKind.NUMBER]
        return sum(key in self._source_terms for key in words) / max(len(words), 1)

    def claims(self, text: str) -> Claims:
        """Read a text, once for each request."""
        if text not in self._claims:
            self._claims[text] = Claims(_OPENING.sub("", text))
        return self._claims[text]

    def remarks_conflict(self, a: str, b: str) -> bool:
        """Return whether two remarks, such as notes on code, differ in a number, a warning or a claim."""
        if a == b or not (a and b):
            return False
        figures_a, figures_b = numbers_in(a), numbers_in(b)
        if bool(_WARNING.search(a)) != bool(_WARNING.search(b)) or (
            figures_a - figures_b and figures_b - figures_a
        ):
            return True
        ours, theirs = ([*map(self.claims, sentences(clip(text))[:_MAX_REMARKS])] for text in (a, b))
        nearest = ((own, max(theirs, key=lambda other: overlap(own, other))) for own in ours if theirs)
        is_opposed = any(overlap(*pair) >= _SAME_SUBJECT and oppose(*pair) for pair in nearest)
        return is_opposed or self.contradictions.contradict(a, b)

    def _weights(self, claims: Claims) -> dict[str, int]:
        return {key: _WEIGHTS[kind] for key, kind in claims.kinds.items() if key not in self._question_terms}

    @cached_property
    def _question_terms(self) -> frozenset[str]:
        """The terms of the sentences that ask. A question with "or" is skipped: its terms are the answers."""
        asking = [
            sentence
            for sentence in sentences(self._request.question.text)
            if len(sentence) < _LONGEST_QUESTION and _QUESTION.fullmatch(sentence) and " or " not in sentence
        ]
        return frozenset(Claims(" ".join(asking[-3:])).counts)

    @cached_property
    def _source_terms(self) -> set[str]:
        return stems(clip(self._request.text, _MAX_SOURCE_CHARS))
