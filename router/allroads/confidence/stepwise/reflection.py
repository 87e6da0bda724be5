"""Tells a model where its chain probably went wrong."""

from pathlib import Path

from allroads.confidence.samples import Assessment
from allroads.confidence.stepwise.attribution import attribute


def feedback(
    question: str, assessment: Assessment, sample: int, scorer: str = "nibs", *, weights: Path | None = None
) -> str | None:
    suspect = attribute(question, assessment, scorer, weights=weights).suspects[sample]
    if suspect is None:
        return None
    return f'Other attempts part from yours at this step: "{assessment.chains[sample].steps[suspect]}"'
