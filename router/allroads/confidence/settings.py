"""The keys of a policy that say how samples are scored."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationInfo, field_validator

from allroads.confidence.answers import compile_pattern
from allroads.confidence.scoring.fused import FusedWeights
from allroads.confidence.scoring.matchers import MatcherName
from allroads.confidence.scoring.scorers import ScorerName
from allroads.confidence.scoring.stepwise import StepScorerName
from allroads.files import user_path
from allroads.schema import Settings

Pick = Literal["vote", "scorer", "first"]


class ScoringSettings(Settings):
    """How samples are compared and scored. `PolicySettings` adds what to do with the score."""

    scorer: ScorerName = "pathweight"
    matcher: MatcherName = "lexical"
    pick: Pick = "vote"
    """Which answer is served: the most common, the best scored, or the first, which the others then score."""
    answer_pattern: str | None = None
    """A regular expression whose last match (its first group, if any) is the answer."""
    json_fields: tuple[str, ...] = ()
    """The fields of a JSON reply that are compared. By default, all but those that hold reasoning."""
    weights: FusedWeights | None = None
    """For the fused scorer, in place of the shipped weights."""
    step_scorer: StepScorerName = "nibs"
    step_weights: Path | None = None
    """A file from `allroads train`, for the gibs step scorer."""

    def by_vote(self) -> "ScoringSettings":
        """Settings that compare replies in the same way but score by vote, which needs no graph."""
        return ScoringSettings(
            scorer="vote", matcher="exact", answer_pattern=self.answer_pattern, json_fields=self.json_fields
        )

    @field_validator("step_weights")
    @classmethod
    def _resolve_relative_path(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        return path and Path(info.context or "") / user_path(path)

    @field_validator("answer_pattern")
    @classmethod
    def _check_pattern_compiles(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            compile_pattern(pattern)
        return pattern
