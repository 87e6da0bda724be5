"""Agreement between whole replies, for requests that have no short answer."""

import math
from collections import Counter
from collections.abc import Mapping

from allroads.confidence.matchers.guard import words
from allroads.confidence.matchers.lexical import content_words
from allroads.confidence.samples import Candidate
from allroads.confidence.steps import clip


def rank_replies(replies: Mapping[int, str], drawn: int) -> tuple[Candidate, ...]:
    """Each complete reply with its mean cosine to the other samples, the most central first.

    A sample that gave no complete reply agrees with nothing.
    """
    vectors = {index: _unit_vector(text) for index, text in replies.items()}
    total: dict[str, float] = {}
    for vector in vectors.values():
        for word, weight in vector.items():
            total[word] = total.get(word, 0.0) + weight
    ranked = []
    for index, vector in vectors.items():
        agreement = sum(weight * (total[word] - weight) for word, weight in vector.items())
        ranked.append(Candidate(replies[index], round(agreement / max(drawn - 1, 1), 9), (index,)))
    return tuple(sorted(ranked, key=lambda candidate: -candidate.confidence))


def _unit_vector(text: str) -> dict[str, float]:
    counts = Counter(content_words(words(clip(text))) or [text])
    total = counts.total()
    # The square root keeps a few frequent words from deciding the cosine.
    return {word: math.sqrt(count / total) for word, count in counts.items()}
