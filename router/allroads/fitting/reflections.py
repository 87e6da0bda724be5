"""Decides from the recorded reflections whether reflection helps, and estimates its results."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from allroads.fitting.cases import Case
from allroads.fitting.dataset import Array, Dataset, pricing_of
from allroads.policy.tuned.settings import CallPricing

_FEWEST = 20
# Reflection must fix more answers than it breaks, by this many standard errors.
_CONVINCING = 2.0


@dataclass(frozen=True, slots=True)
class RecordedReflections:
    """The reflections with one kind of feedback. Each array has one entry for each row."""

    feedback: Literal["plain", "step"]
    pricing: CallPricing
    answers: Array
    """The answer that was reflected on, or -2 for none."""
    quality: Array
    cost: Array
    """In typical large calls. Where none was recorded, the mean cost."""
    keeps: float
    """The share of right answers that stay right."""
    fixes: float
    """The share of wrong answers that become right."""

    def quality_after(self, rows: Array | int, answers: Array | int, before: Array | float) -> Array:
        """The quality after reflection: as recorded for the answer reflected on, and else the average."""
        usual = before * self.keeps + (1 - before) * self.fixes
        return np.where(self.answers[rows] == answers, self.quality[rows], usual)


def helpful_reflections(dataset: Dataset, is_training: Array) -> RecordedReflections | None:
    """The reflections whose kind of feedback helps most, or None if the training cases show no help."""
    kinds: tuple[Literal["plain", "step"], ...] = ("plain", "step")
    found = [each for kind in kinds if (each := _reflections(dataset, is_training, kind))]
    return max(found, key=lambda each: each[0])[1] if found else None


def _reflections(
    dataset: Dataset, is_training: Array, kind: Literal["plain", "step"]
) -> tuple[float, RecordedReflections] | None:
    cases, prices = dataset.cases, dataset.setup.prices
    attempts = [case.reflections.get(kind) if case.reflected_on is not None else None for case in cases]
    recorded = np.array([each is not None for each in attempts])
    if (known := recorded & is_training).sum() < _FEWEST:
        return None
    after, before = (
        np.array([each.quality if each else 0 for each in attempts]),
        np.array([*map(_before, cases)]),
    )
    # A policy reflects on doubtful answers, so it may help there and still harm the others.
    doubted = np.array([len({reply.answer for reply in case.replies}) > 1 for case in cases])
    gains = [(after - before)[among] for among in (known, known & doubted)]
    if not any(gain.sum() > _CONVINCING * math.sqrt(np.square(gain).sum()) for gain in gains):
        return None
    costs = np.array([dataset.cost(each.usage, prices[each.model]) if each else 0 for each in attempts])
    [(model, _)] = Counter(each.model for each in attempts if each).most_common(1)
    keeps, fixes = (after @ (known * side) / max((known * side).sum(), 1) for side in (before, 1 - before))
    answers = np.where(recorded, [case.reflected_on or 0 for case in cases], -2)
    columns = (
        each[dataset.case_of_row] for each in (answers, after, np.where(recorded, costs, costs[known].mean()))
    )
    price = pricing_of(prices[model], [each.usage for each in attempts if each])
    return float(gains[0].mean()), RecordedReflections(
        kind, price, next(columns), next(columns), next(columns), keeps, fixes
    )


def _before(case: Case) -> float:
    return next((reply.quality for reply in case.replies if reply.answer == case.reflected_on), 0.0)
