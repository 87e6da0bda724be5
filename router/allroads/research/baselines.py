"""Baselines that compare whole replies: Deg and Ecc (Lin et al., 2023), LUQ (Zhang et al., 2024).

Each gives one reply's confidence, from 0 to 1, among the others.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from allroads.confidence.scoring.matchers import LexicalMatcher, encoders

# Lin et al. keep the eigenvectors below a threshold, and this is their default.
_EIGENVALUE_LIMIT = 0.9


def jaccard(texts: Sequence[str]) -> Any:
    """The share of words that each two texts have in common."""
    words = [set(re.findall(r"\w+", text.lower())) for text in texts]
    similarity = np.eye(len(texts))
    for i, ours in enumerate(words):
        for j, theirs in enumerate(words[:i]):
            shared = len(ours & theirs)
            similarity[i, j] = similarity[j, i] = shared and shared / (len(ours) + len(theirs) - shared)
    return similarity


def entailment(texts: Sequence[str]) -> Any:
    """The mean probability that one text of each two entails the other."""
    one_way = np.reshape(encoders.entailment([(a, b) for a in texts for b in texts]), (len(texts), -1))
    similarity = (one_way + one_way.T) / 2
    np.fill_diagonal(similarity, 1)
    return similarity


def degree(similarity: Any, index: int) -> float:
    """Deg: the reply's mean similarity to all replies."""
    return float(similarity[index].mean())


def eccentricity(similarity: Any, index: int) -> float:
    """Ecc: one minus the reply's distance from the centre of the graph's spectral embedding."""
    scale = similarity.sum(axis=1) ** -0.5
    values, vectors = np.linalg.eigh(np.eye(len(similarity)) - similarity * np.outer(scale, scale))
    embedding = vectors[:, values < _EIGENVALUE_LIMIT]
    return max(0.0, 1 - float(np.linalg.norm(embedding[index] - embedding.mean(axis=0))))


class Luq:
    """LUQ: how well each step of a reply is supported by each other reply, on average."""

    def __init__(self, chains: Sequence[Sequence[str]], lexical: LexicalMatcher) -> None:
        self._chains = chains
        self._terms = [[lexical.read(step).terms for step in chain] for chain in chains]
        self._wholes: list[set[Hashable]] = [set().union(*steps) for steps in self._terms]

    def by_words(self, index: int) -> float:
        """A step's support is the share of its words and word pairs that the other reply has."""
        others = self._wholes[:index] + self._wholes[index + 1 :]
        return _mean(
            [len(step & other) / len(step) for step in self._terms[index] if step for other in others]
        )

    def by_entailment(self, index: int) -> float:
        others = [" ".join(chain) for i, chain in enumerate(self._chains) if i != index]
        return _mean(encoders.entailment([(other, step) for step in self._chains[index] for other in others]))


def _mean(support: Sequence[float]) -> float:
    return sum(support) / len(support) if support else 0.0
