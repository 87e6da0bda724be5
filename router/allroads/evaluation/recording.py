"""The recording format: one question a line, with the replies that real models gave to it."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt

from allroads.confidence.samples import Sample
from allroads.errors import InputError
from allroads.files import json_lines, parse_json
from allroads.schema import validate

VERSION = 1

Feedback = Literal["plain", "step"]
Probability = Annotated[float, Field(ge=0, le=1)]


def _as_label(value: object) -> object:
    """Ids and gold answers come as numbers and booleans too, and blank means absent."""
    return str(value).strip() or None if isinstance(value, str | int | float) else value


Label = Annotated[str | None, BeforeValidator(_as_label)]


def estimate_tokens(text: str) -> int:
    return -(-len(text) // 4)


class _Recorded(BaseModel):
    # Unknown keys are ignored, so that users can keep notes of their own in a row.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class Reply(_Recorded):
    model: str = Field(min_length=1)
    """The configured name."""
    text: Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]
    reasoning: str = ""
    finish_reason: str = "stop"
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    p_true: Probability | None = None
    """The probability that the model gave to "True", asked whether this reply is right."""
    verbalised: Probability | None = None
    """The confidence in this reply that the model stated."""

    @property
    def usable(self) -> bool:
        return self.finish_reason not in {"length", "content_filter", "error"}

    def sample(self) -> Sample:
        return Sample(self.text, self.reasoning, usable=self.usable, source=self.model)

    def usage(self, prompt: str) -> tuple[int, int]:
        """Prompt and completion tokens: as recorded, or else at four characters a token."""
        asked, written = self.prompt_tokens, self.completion_tokens
        return (
            estimate_tokens(prompt) if asked is None else asked,
            estimate_tokens(self.reasoning + self.text) if written is None else written,
        )


class Row(_Recorded):
    version: int = Field(VERSION, ge=1)
    id: Label = None
    question: str = Field(min_length=1)
    gold: Label = None
    kind: Label = None
    small: tuple[Reply, ...] = Field(min_length=1)
    large: tuple[Reply, ...] = Field(min_length=1)
    reflections: dict[Feedback, Reply] = Field(default_factory=dict)
    """The second turn on the served sample, by the kind of feedback that it was given."""

    def samples(self) -> list[Sample]:
        return [reply.sample() for reply in self.small]

    def tokens(self, reply: Reply) -> int:
        """All the tokens of the call that gave this reply."""
        return sum(reply.usage(self.question))

    def to_line(self) -> str:
        data = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps({"version": VERSION, **data}) + "\n"


def parse_row(line: str, where: str) -> Row:
    data = parse_json(line, where)
    if isinstance(data, dict):
        if isinstance(version := data.get("version"), int) and version > VERSION:
            raise InputError(
                f"{where}: this recording has format version {version}, and this allroads reads "
                f"up to {VERSION}. Upgrade allroads."
            )
        if "question" in data and "small" not in data:
            raise InputError(f"{where}: a question with no replies. `allroads record` makes a recording.")
    return validate(Row, data, where)


def read_recording(path: Path) -> list[Row]:
    rows = [parse_row(line, where) for where, line in json_lines(path)]
    if not rows:
        raise InputError(f"{path} holds no questions")
    return rows


def pool_of(rows: list[Row]) -> tuple[str, ...]:
    """The small models of a recording, in order of first appearance."""
    return tuple(dict.fromkeys(reply.model for row in rows for reply in row.small))
