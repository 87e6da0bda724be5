"""The chains of a recording that GIBS can learn from.

The steps format: one chain a line, its first wrong step, and other chains for the same question.
"""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Sample
from allroads.confidence.scoring.stepwise.chain_graphs import Consensus
from allroads.confidence.scoring.stepwise.gibs import Example
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError
from allroads.files import parse_json, read_json_lines
from allroads.offline.recording.format import Label, RecordedRequest
from allroads.offline.recording.marking import Marking
from allroads.schema import validate


class LabelledChain(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: Label = None
    question: str = Field(min_length=1)
    gold: Label = None
    steps: tuple[str, ...] = Field(min_length=1)
    first_error: int | None = Field(ge=0)
    """Counted from 0. None for a correct chain. The steps after it have no label."""
    others: tuple[str, ...]

    @model_validator(mode="after")
    def _error_is_a_step(self) -> Self:
        if self.first_error is not None and self.first_error >= len(self.steps):
            raise ValueError(f"first_error counts from 0, so it should be below {len(self.steps)}")
        return self

    @property
    def truths(self) -> list[bool]:
        """Whether each labelled step is right."""
        return [True] * len(self.steps) if self.first_error is None else [True] * self.first_error + [False]

    def samples(self) -> list[Sample]:
        """The labelled chain comes first."""
        return [Sample(steps=self.steps), *map(Sample, self.others)]


def is_steps_file(path: Path) -> bool:
    for where, line in read_json_lines(path):
        first = parse_json(line, where)
        return (
            isinstance(first, dict)
            and "small" not in first
            and not {"steps", "first_error"}.isdisjoint(first)
        )
    return False


def read_chains(path: Path) -> list[LabelledChain]:
    chains = [
        validate(LabelledChain, parse_json(line, where), where) for where, line in read_json_lines(path)
    ]
    if not chains:
        raise InputError(f"{path} holds no chains")
    return chains


MAX_STEPS = 30
_CHAINS_A_QUESTION = 4


def examples(rows: Sequence[RecordedRequest], seed: int) -> Iterator[Example]:
    """Chains with another, correct chain to be compared with, from questions in a seeded order.

    Correct means the gold answer, or else the large model's. A few chains are taken from each question, up
    to half of them wrong, since wrong ones are scarce and show what lies outside a consensus.
    """
    rng = random.Random(seed)
    for row in rng.sample(rows, len(rows)):
        assessment = Assessor(row.asked, ScoringSettings(scorer="vote")).assess(row.samples())
        consensus, marking = Consensus(row.question, assessment), Marking(row)
        usable = [
            sample
            for sample, chain in enumerate(assessment.chains)
            if chain.answer is not None and 0 < len(chain.steps) <= MAX_STEPS
        ]
        rng.shuffle(usable)
        correct = [sample for sample in usable if marking.right_sample(sample)]
        wrong = [sample for sample in usable if sample not in correct]
        for sample in [*wrong[: _CHAINS_A_QUESTION // 2], *correct][:_CHAINS_A_QUESTION]:
            references = tuple(other for other in correct if other != sample)
            if references and consensus.peers(sample):
                yield Example(row.question, consensus, sample, references)
