"""A request that is to be recorded, and what tells it from every other."""

import hashlib
import json
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from allroads.confidence.asked import Asked
from allroads.recording.format import Label
from allroads.schema import Json


def _first(tags: object) -> object:
    return next(iter(tags), None) if isinstance(tags, list) else tags


def key_of(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True)

    request: Json
    id: Label = None
    tag: Annotated[Label, BeforeValidator(_first)] = None
    gold: Label = None
    kind: Label = None
    large: Json | None = None
    """The large model's logged reply, as a recording holds it."""

    @cached_property
    def key(self) -> str:
        return key_of(self.request)

    @property
    def question(self) -> str:
        return Asked(self.request).last_words

    @property
    def labels(self) -> dict[str, str]:
        return {"id": self._digest, **self.model_dump(exclude={"request", "large"}, exclude_none=True)}

    @property
    def seed(self) -> int:
        """The same in every run, so that a resumed run makes the calls that the journal holds."""
        return int(self._digest, 16) % 2**31

    @property
    def _digest(self) -> str:
        """A plain question goes by its text, as in the journals of format version 1."""
        is_plain = self.request == Asked(self.question).body
        return (hashlib.sha256(self.question.encode()).hexdigest() if is_plain else self.key)[:12]
