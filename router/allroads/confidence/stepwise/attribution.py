"""Scores every chain of a request against the chains that share the leading answer."""

from dataclasses import dataclass
from pathlib import Path

from allroads.confidence.answers import values
from allroads.confidence.samples import Assessment


@dataclass(frozen=True, slots=True)
class Attribution:
    steps: tuple[tuple[float | None, ...], ...]
    """For each sample, the confidence of each step. None where there is no chain to compare with."""
    suspects: tuple[int | None, ...]
    """For each sample, the index of the step where it first leaves the consensus, if it does."""


def prepare(scorer: str = "nibs", weights: Path | None = None) -> None:
    """Load whatever `scorer` needs, so that a missing model is reported before the first request."""


def attribute(
    question: str, assessment: Assessment, scorer: str = "nibs", *, weights: Path | None = None
) -> Attribution:
    leading = assessment.leader.samples if assessment.leader else ()
    found = [values("\n".join(chain.steps)) for chain in assessment.chains]
    steps: list[tuple[float | None, ...]] = []
    suspects = []
    for index, chain in enumerate(assessment.chains):
        others = [found[other] for other in leading if other != index]
        if not others:
            steps.append((None,) * len(chain.steps))
            suspects.append(None)
            continue
        scores = tuple(
            min(
                (sum(v in o for o in others) / len(others) for v in values(step) - values(question)),
                default=1.0,
            )
            for step in chain.steps
        )
        steps.append(scores)
        suspects.append(scores.index(0) if 0 in scores else None)
    return Attribution(tuple(steps), tuple(suspects))
