"""What every kind of backend offers.

Why a call is made.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextvars import ContextVar
from enum import StrEnum, auto
from typing import Any

from allroads.models.errors import UpstreamError
from allroads.models.replies.parse import parse_completion
from allroads.models.replies.streams import as_chunks
from allroads.schema import Json


class Purpose(StrEnum):
    SAMPLE = auto()
    LADDER = auto()
    CHECK = auto()
    JUDGE = auto()
    REFLECT = auto()
    ESCALATE = auto()
    BYPASS = auto()
    AUDIT = auto()
    GRADE = auto()
    EMBED = auto()


CURRENT_PURPOSE: ContextVar[Purpose] = ContextVar("purpose")
"""That of the call which a backend is being given."""


Headers = Mapping[str, str]


class PaidReply(dict[str, Any]):
    """A reply that an earlier run paid for and kept, and which is not charged again."""


class Backend(ABC):
    """Makes one attempt at each call, and raises only `UpstreamError`. Bodies come without `model`."""

    @abstractmethod
    async def complete(self, body: Json, headers: Headers) -> Json: ...

    async def stream(self, body: Json, headers: Headers) -> AsyncGenerator[Json]:
        for chunk in as_chunks(parse_completion(await self.complete(body, headers), "").raw):
            yield chunk

    async def embed(self, body: Json, headers: Headers) -> Json:
        raise UpstreamError(400, "this model makes no embeddings", param="model")

    async def warm(self) -> None:  # noqa: B027
        """Do now whatever would make the first call slow."""
