"""The keys of a policy that say how samples are scored."""

from typing import Literal

from allroads.schema import Settings

ScorerName = Literal["pathweight", "pathconv", "cenconf", "vote", "fused"]
MatcherName = Literal["exact", "lexical", "embedding", "nli", "llm"]
StepScorerName = Literal["nibs", "gibs"]


class ScoringSettings(Settings):
    scorer: ScorerName = "pathweight"
    matcher: MatcherName = "lexical"
    pick: Literal["vote", "scorer"] = "vote"
    """Which answer is served: the most common one, or the scorer's favourite as in the paper."""
    answer_pattern: str | None = None
    """A regular expression whose last match (its first group, if any) is the answer."""
    step_scorer: StepScorerName = "nibs"
