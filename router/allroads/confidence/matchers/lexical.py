"""Word and bigram overlap, behind a guard on numbers and negation."""

import re
from collections.abc import Sequence
from itertools import pairwise

from allroads.confidence.answers import values
from allroads.confidence.matchers.base import Match, distinct

_WORD = re.compile(r"\w+")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|n't")


class LexicalMatcher:
    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        buckets: dict[object, list[tuple[str, set[object]]]] = {}
        found = []
        for text in distinct(chains):
            words = _WORD.findall(text.lower())
            terms: set[object] = {*words, *pairwise(words)}
            bucket = buckets.setdefault((frozenset(values(text)), bool(_NEGATION.search(text.lower()))), [])
            for other, others in bucket:
                if terms and (overlap := len(terms & others) / len(terms | others)) >= 0.4:
                    found.append((overlap, other, text))
            bucket.append((text, terms))
        return found
