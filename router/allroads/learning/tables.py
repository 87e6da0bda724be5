"""The policy's own evidence for many trials at once, as matrices."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from allroads.learning.cases import Sources
from allroads.learning.dataset import Array, Dataset
from allroads.policy.tuned.evidence import chances, gather
from allroads.signals.base import Facts, Features


@dataclass(frozen=True, slots=True)
class Table:
    """Some trials, once the same models have been asked."""

    rows: Array
    facts: Facts
    request: Features
    answers: list[Features]
    """One for each reply."""
    quality: Array

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        sources: Sources,
        checked: Collection[str],
        signals: Collection[str],
        priors: Features,
        rows: Array,
    ) -> "Table":
        facts = dataset.facts(sources, checked, priors, rows)
        evidence = gather(facts, signals, range(len(sources)))
        return cls(
            rows, facts, evidence.request, evidence.answers, dataset.quality[rows][:, dataset.slots(sources)]
        )

    def matrix(self, names: Sequence[str]) -> Array:
        """By trial, reply and feature."""
        return np.stack([self.columns(answer, names) for answer in self.answers], axis=1)

    def columns(self, features: Features, names: Sequence[str]) -> Array:
        found = np.zeros((len(names), len(self.rows)))
        for column, name in enumerate(names):
            if name in features:
                found[column] = features[name]
        return found.T

    def chances(self, scores: Array, rivalry: float) -> Array:
        """By trial and reply."""
        return np.column_stack(chances(self.facts, dict(enumerate(scores.T)), rivalry))

    def lead(self, names: Sequence[str], weights: Array, rivalry: float) -> "Lead":
        matrix = self.matrix(names)
        found, trials = self.chances(matrix @ weights, rivalry), np.arange(len(self.rows))
        replies = found.argmax(axis=1)
        confidence = found[trials, replies]
        features = np.where(
            confidence[:, None] > 0, matrix[trials, replies], self.columns(self.request, names)
        )
        return Lead(replies, confidence, features, self.quality[trials, replies] * (confidence > 0), found)


@dataclass(frozen=True, slots=True)
class Lead:
    """The likeliest reply of each trial."""

    replies: Array
    confidence: Array
    """0 where no reply has an answer."""
    features: Array
    """Those of the request alone, where none has."""
    quality: Array
    chances: Array
    """Of every reply."""
