"""Compares prose by its claims. Any text can be read as prose, so this comparer is tried last.

`ExactWording` detects when the wording itself counts, as in a rewrite of the user's text or a variable name.
"""

import re
import unicodedata
from itertools import pairwise

from propcache.api import cached_property

from allroads.confidence.compare.base import Comparer, ParsedReply, Reading
from allroads.confidence.compare.claims.agreement import (
    Strictness,
    agree,
    have_same_order,
    make_opposite_claims,
    overlap,
)
from allroads.confidence.compare.claims.contradiction import ContradictionFinder
from allroads.confidence.compare.claims.terms import Claims
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.steps import clip
from allroads.confidence.text.words import ALPHANUMERIC_WORD, TermKind, stems

# This matches an opening that adds nothing to its sentence: a "Yes,", or a "No," before a denial.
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
            have_same_order(a, b) or not self._request.question.demands.order
        )
        return None if is_same else ""

    def similarity(self, a: Claims, b: Claims) -> float:
        """Return the weighted share of `a`'s terms that `b` has too, ignoring those of the question."""
        total = sum(weights.values()) if (weights := self._term_weights(a)) else 1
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
        is_opposed = any(overlap(*pair) >= _SAME_SUBJECT and make_opposite_claims(*pair) for pair in nearest)
        return is_opposed or self.contradictions.contradict(a, b)

    def _term_weights(self, claims: Claims) -> dict[str, int]:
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


_LEAD_IN = re.compile(
    r"\A(?:here|sure|certainly|(?:the )?(?:correct|revised|rewritten|translat|final|answer))[^\n:]{0,60}:\s+",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""\A(?:"([^"]+)"|“([^“”]+)”|`([^`]+)`)\Z""")
_MARK = re.compile("['’\u0300-\u036f]")
_ASKS = re.compile(r"[?？](?:\s|\Z)")
_STEM_CHARS = 4
_LEAST_SHARED = 0.5


class ExactWording:
    """Compares texts character by character, for the requests that call for it."""

    def __init__(self, request: RequestView) -> None:
        self._request = request

    def differs(self, a: str, b: str, *, is_answer: bool) -> bool:
        """Return whether two texts that mean the same are written differently, and that counts here.

        `is_answer` says that they answer a question of fact, where case and punctuation do not count by
        default.
        """
        if a == b or (a := self._unwrapped(a)) == (b := self._unwrapped(b)):
            return False
        if self._request.question.demands.wording or (
            self._rewrites_user_text(a) and self._rewrites_user_text(b)
        ):
            return True
        # Independent samples seldom have exactly the same words. When they do and differ only in case,
        # accents or punctuation, those are probably what the request is about.
        return not is_answer and _bare_words(a) == _bare_words(b) and a.rstrip("!") != b.rstrip("!")

    def _unwrapped(self, text: str) -> str:
        """Remove a lead-in, bold type, surrounding quotes and an optional full stop."""
        text = _LEAD_IN.sub("", unicodedata.normalize("NFC", text).replace("**", "").strip(" :\r\n"))
        if not self._request.question.demands.punctuation:
            text = text.removesuffix(".")
        if quoted := _QUOTED.match(text):
            return self._unwrapped(quoted[quoted.lastindex or 0])
        return text.replace("’", "'")

    def _rewrites_user_text(self, text: str) -> bool:
        """Return whether most of a text is the user's own. Echoing a question does not count."""
        if self._user_asks_a_question and not _ASKS.search(text):
            return False
        pairs = _word_pairs(text)
        return len(pairs) > 1 and len(pairs & self._user_word_pairs) >= _LEAST_SHARED * len(pairs)

    @cached_property
    def _user_asks_a_question(self) -> bool:
        return (
            self._request.last_user_message.rstrip().endswith(("?", "？"))
            or self._request.question.asks_for_a_fact
        )

    @cached_property
    def _user_word_pairs(self) -> set[tuple[str, str]]:
        return _word_pairs(self._request.last_user_message)


def _word_pairs(text: str) -> set[tuple[str, str]]:
    """Return each pair of neighbouring words, without their endings."""
    return set(pairwise(word[:_STEM_CHARS] for word in _bare_words(text)))


def _bare_words(text: str) -> list[str]:
    """Return the words without case, accents or punctuation."""
    return ALPHANUMERIC_WORD.findall(_MARK.sub("", unicodedata.normalize("NFD", clip(text).casefold())))
