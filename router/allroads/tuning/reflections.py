"""What a recording's reflections say, including of the answers that were not reflected on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from allroads.recording.format import FeedbackKind
from allroads.tuning.cases import Attempt, GradedCase
from allroads.tuning.feature_table import Array

_FEWEST = 20


@dataclass(frozen=True, slots=True)
class Reflections:
    """One entry a question."""

    feedback: FeedbackKind
    recorded: Array
    right: Array
    tokens: Array
    """The mean where none was recorded."""
    keeps: float
    fixes: float

    def grade(self, questions: Array | int, places: Array | int, was_right: Array | float) -> Array:
        """As recorded for the answer that was reflected on. For another, at the recording's rates."""
        usual = was_right * self.keeps + (1 - was_right) * self.fixes
        return np.where(self.recorded[questions] & (places == 0), self.right[questions], usual)


def best_reflections(cases: Sequence[GradedCase]) -> Reflections | None:
    """The kind of feedback that leaves most answers right, if enough of any were recorded."""
    kinds: tuple[FeedbackKind, ...] = ("plain", "step")
    found = [reflections for kind in kinds if (reflections := _reflections(cases, kind))]
    return max(found, key=lambda each: each.right[each.recorded].mean(), default=None)


def _reflections(cases: Sequence[GradedCase], feedback: FeedbackKind) -> Reflections | None:
    recorded = np.array([feedback in case.reflections and bool(case.assessment.candidates) for case in cases])
    if recorded.sum() < _FEWEST:
        return None
    attempts = [case.reflections.get(feedback, Attempt(False, 0)) for case in cases]
    right, tokens = np.array([each.right for each in attempts]), np.array([each.tokens for each in attempts])
    was_right = np.array([any(case.right[:1]) for case in cases])
    keeps, fixes = (
        right[recorded & side].sum() / max(1, (recorded & side).sum()) for side in (was_right, ~was_right)
    )
    return Reflections(
        feedback, recorded, right, np.where(recorded, tokens, tokens[recorded].mean()), keeps, fixes
    )
