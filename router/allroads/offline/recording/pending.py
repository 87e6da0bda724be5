"""A uniform sample of distinct requests, in memory that does not grow with the log.

A request that is to be recorded, and what tells it from every other.
"""

import hashlib
import heapq
import json
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from allroads.confidence.request_view import RequestView
from allroads.offline.recording.format import Label
from allroads.schema import Json


def _first(tags: object) -> object:
    return next(iter(tags), None) if isinstance(tags, list) else tags


def key_of(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


class PendingRequest(BaseModel):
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
        return RequestView(self.request).last_words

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
        is_plain = self.request == RequestView(self.question).body
        return (hashlib.sha256(self.question.encode()).hexdigest() if is_plain else self.key)[:12]


class RequestSample:
    """Those with the lowest hashes: the same in every run, and a larger sample holds a smaller one."""

    def __init__(self, limit: int) -> None:
        self.entries: dict[str, PendingRequest] = {}
        """By key, in order of first appearance."""
        self.is_partial = False
        self._limit = limit
        self._highest_first: list[tuple[int, str]] = []

    def offer(self, entry: PendingRequest, *, is_exempt: bool) -> bool:
        """Whether a request that is not yet in the sample is taken."""
        self.entries[entry.key] = entry
        if is_exempt:
            return True
        # The end of the hash, since ids and seeds come from its start.
        heapq.heappush(self._highest_first, (-int(entry.key[-16:], 16), entry.key))
        if len(self._highest_first) > self._limit:
            del self.entries[heapq.heappop(self._highest_first)[1]]
            self.is_partial = True
        return entry.key in self.entries
