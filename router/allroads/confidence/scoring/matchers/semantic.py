"""Matchers that run a small model: the cosine of embeddings, and mutual entailment.

Like the lexical matcher, both match only steps whose `StepFacts` are equal.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from allroads.confidence.scoring.matchers import encoders
from allroads.confidence.scoring.matchers.base import (
    MAX_MATCHES,
    Match,
    are_in_different_chains,
    chains_by_step,
)
from allroads.confidence.scoring.matchers.lexical import LexicalMatcher, StepFacts

COSINE = 0.85
ENTAILMENT = 0.5
_COSINE_FOR_NLI = 0.6
_MAX_EMBEDDED = 2000
_MAX_NLI_PAIRS = 200
"""The most pairs that are checked in one wave. The most similar go first."""


class EmbeddingMatcher:
    """Two steps match when the cosine of their embeddings reaches a threshold."""

    def __init__(self, lexical: LexicalMatcher, threshold: float = COSINE) -> None:
        self._lexical = lexical
        self._threshold = threshold
        self._vectors: dict[str, Any] = {}

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        import numpy as np

        owned = chains_by_step(chains)
        by_facts: dict[StepFacts, list[str]] = defaultdict(list)
        for text in list(owned)[:_MAX_EMBEDDED]:
            by_facts[self._lexical.read(text).facts].append(text)
        buckets = [texts for texts in by_facts.values() if len(texts) > 1]
        if fresh := [text for texts in buckets for text in texts if text not in self._vectors]:
            self._vectors.update(zip(fresh, encoders.embed(fresh), strict=True))
        found = []
        for texts in buckets:
            vectors = np.stack([self._vectors[text] for text in texts])
            for index, cosines in enumerate(np.tril(vectors @ vectors.T, -1)):
                for other in np.argsort(-cosines, kind="stable")[:MAX_MATCHES]:
                    if cosines[other] >= self._threshold and are_in_different_chains(
                        owned, texts[other], texts[index]
                    ):
                        found.append((float(cosines[other]), texts[other], texts[index]))
        read = self._lexical.read
        return [match for match in found if not read(match[1]).is_rival_of(read(match[2]))]


class NliMatcher:
    """Two steps match when each entails the other. Embeddings choose the pairs to ask about."""

    def __init__(self, lexical: LexicalMatcher) -> None:
        self._shortlist = EmbeddingMatcher(lexical, _COSINE_FOR_NLI)
        self._entailments: dict[tuple[str, str], float] = {}

    def matches(self, chains: Sequence[Sequence[str]]) -> list[Match]:
        pairs = [(min(a, b), max(a, b)) for _, a, b in sorted(self._shortlist.matches(chains), reverse=True)]
        known = self._entailments
        fresh = [pair for pair in pairs if pair not in known][:_MAX_NLI_PAIRS]
        known.update(zip(fresh, encoders.entailment(fresh), strict=True))
        passed = [pair for pair in fresh if known[pair] >= ENTAILMENT]
        for pair, backward in zip(passed, encoders.entailment([(b, a) for a, b in passed]), strict=True):
            known[pair] = min(known[pair], backward)
        return [(known[pair], *pair) for pair in pairs if known.get(pair, 0) >= ENTAILMENT]
