"""What SQLite and Redis both provide. Their calls block, so the store makes them in threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal, NamedTuple

from allroads.errors import InputError, RequestError, refuse_newer
from allroads.schema import Json
from allroads.state.decision_log.records import FeedbackCorrection
from allroads.state.decision_log.tallies import Tallies, TallyKey
from allroads.state.spend import Holds, SpendChange, SpendKey
from allroads.state.windows import WindowChange, WindowState

VERSION = 3
WRITER_SECONDS = 30 * 86400
"""How long a store remembers the last batch of a process."""
PRUNE_ROWS, PRUNE_BYTES = 2000, 8 << 20
"""A batch of deletions ends at either."""
SIFT_ROWS = 2000
TODAYS_FIELD = '"chance_up":'
"""A record without it is of an older format, in which a `LogFilter`'s pieces may be spelled otherwise."""

Table = Literal["decisions", "audits"]


class StoreError(RequestError):
    """The store cannot be reached or written for now."""

    def __init__(self, message: str) -> None:
        super().__init__(503, message, code="store_unavailable", retry_after=1)


class UnusableStoreError(StoreError, InputError):
    """Not a store that this version can use. That stops a start, and is an outage if it happens later."""


class LogRow(NamedTuple):
    """A record, after the fields that it is found by."""

    id: str
    time: float
    route: str
    client: str | None
    action: str | None
    data: bytes
    overturn: FeedbackCorrection | None = None


@dataclass(frozen=True, slots=True)
class WriteBatch:
    """All that one process has to add. A store applies it whole, and once however often it is sent."""

    writer: str
    number: int
    decisions: list[LogRow]
    """Each replaces a stored one of the same id."""
    audits: list[LogRow]
    tallies: Tallies
    windows: dict[str, WindowChange]
    spend: dict[SpendKey, SpendChange]
    holds: Holds | None


class Shared(NamedTuple):
    windows: dict[str, WindowState]
    """Only those whose version the reader does not have."""
    spend: dict[SpendKey, float]
    holds: dict[str, Holds]
    """By writer."""


class Position(NamedTuple):
    """A place in the log, which is in order of time and then of id."""

    time: float
    id: str = ""


class LogFilter(NamedTuple):
    columns: Mapping[str, str]
    """Values of `route`, `client` and `action`."""
    pieces: Sequence[Sequence[str]] = ()
    """The stored JSON, with its ASCII in lower case, holds one of each."""
    since: float = 0


class FeedbackChange(NamedTuple):
    id: str
    time: float
    """The decision's, so that the two expire together."""
    group: str
    answer: str
    """Empty where only `correct` was given."""
    correct: bool | None


class PruneStep(StrEnum):
    """What a store over its size gives up, in order.

    A label is feedback, an audit or a promise's comparison. A plain decision has none.
    """

    TEXT = auto()
    """Of plain decisions."""
    PLAIN = auto()
    ALL_BUT_LABELS = auto()
    """Plain decisions, and the text of the others and of their audits."""
    LABELS = auto()
    """With their decisions."""


class Deleted(NamedTuple):
    texts: int = 0
    decisions: int = 0
    audits: int = 0
    feedback: int = 0
    has_more: bool = False
    """The batch ended before the work did."""


class Database(ABC):
    """Connects on first use, and again after a fault. One thread uses an instance at a time."""

    name: str
    """For messages: it holds no password."""
    default_max_mb: float

    @abstractmethod
    def connect(self) -> None:
        """Raises `UnusableStoreError` where waiting would not help."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def explain(self, error: Exception) -> str | None:
        """The cause, if this is a fault of the store."""

    @abstractmethod
    def write(self, batch: WriteBatch) -> None: ...

    @abstractmethod
    def read(self, window_versions: Mapping[str, int]) -> Shared: ...

    @abstractmethod
    def limits(self) -> dict[str, float]: ...

    @abstractmethod
    def remember_limits(self, limits: Mapping[str, float], fallbacks: Mapping[str, float]) -> None:
        """A fallback replaces no stored value."""

    @abstractmethod
    def size(self) -> int:
        """The bytes that count against the size limit."""

    @abstractmethod
    def expire(self, tier: PruneStep, oldest: float) -> Deleted:
        """Delete a batch of this tier, as far as it is older than that time."""

    @abstractmethod
    def shrink(self, tier: PruneStep, max_bytes: int) -> Deleted:
        """Delete a batch of this tier, oldest first, as far as the store is over that size."""

    @abstractmethod
    def decision(self, decision_id: str) -> Json | None:
        """With its `audit` and `feedback`, each None if absent."""

    @abstractmethod
    def sift(
        self, sieve: LogFilter, before: Position | None, limit: int
    ) -> tuple[list[Json], Position | None]:
        """A bounded stretch of decisions, newest first and with `feedback`, and where any more begin."""

    @abstractmethod
    def scan(self, table: Table, since: float) -> Iterator[Json]:
        """Oldest first, each with its `feedback`."""

    @abstractmethod
    def add_feedback(self, feedback: FeedbackChange) -> None:
        """Replace any earlier feedback, in the tallies too. Durable on return."""

    @abstractmethod
    def tallies(self, seconds: int, since: float, until: float) -> list[tuple[TallyKey, float]]: ...

    @abstractmethod
    def documents(self, owner: str, prefix: str) -> dict[str, bytes]:
        """Those whose names start so. A document is UTF-8 text that the store does not look into."""

    @abstractmethod
    def write_documents(self, owner: str, documents: Mapping[str, bytes]) -> None: ...

    @abstractmethod
    def change_document(self, owner: str, name: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """With no other change in between. `change` may be called more than once."""

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turn the client library's errors into `StoreError`."""
        try:
            yield
        except Exception as error:
            if (cause := self.explain(error)) is None:
                raise
            raise StoreError(f"{self.name}: {cause}") from None

    def refuse_newer(self, version: int) -> None:
        try:
            refuse_newer(self.name, version, VERSION)
        except InputError as error:
            raise UnusableStoreError(f"{error} Or set `state` to another store.") from None
