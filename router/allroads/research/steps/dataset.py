"""The format of labelled steps: on each line a chain, its first wrong step, and other chains to compare."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from allroads.confidence.samples import Sample
from allroads.errors import InputError
from allroads.files import parse_json, read_json_lines
from allroads.offline.recording.format import Label
from allroads.schema import validate


class LabelledChain(BaseModel):
    """One line of the file: a chain of reasoning steps with its label, and other replies to the question."""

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
    """Whether the file holds labelled steps and not a recording, judging by its first line."""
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
