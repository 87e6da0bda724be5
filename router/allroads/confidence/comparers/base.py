"""What a comparer is. Each kind of reply has one."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from allroads.confidence.comparers.reply import Reply
from allroads.confidence.samples import Kind

Value = TypeVar("Value")
Parts = list[tuple[Hashable, str]]


class BrokenError(Exception):
    """A reply of this kind that no client could use, and which therefore has no answer."""


class FormError(BrokenError):
    """It breaks what the request itself demands, and must not be served even as a last resort."""


@dataclass(frozen=True, slots=True, eq=False)
class Reading(Generic[Value]):
    kind: Kind
    answer: str
    """For people."""
    value: Value
    """What its comparer compares."""
    parts: Sequence[tuple[Hashable, str]] = ()
    """Clauses, statements or fields: what each one is, and its text. They become steps of the graph."""
    working: str = ""
    """The reasoning before those parts, or else the whole text."""
    remarks: str = ""
    """Text beside the answer, such as an explanation of code."""
    set_aside: str = ""
    """Text that need not be the same in two replies that agree, but may not contradict."""
    in_full: str = ""
    """The answer with all that is said of it, for telling it from one that is spelled the same."""

    @property
    def length(self) -> int:
        """About how many characters there are to compare."""
        return len(self.answer) + len(self.working) + len(self.remarks)


class Comparer(ABC, Generic[Value]):
    """One instance serves one request."""

    kind: ClassVar[Kind]

    @abstractmethod
    def read(self, reply: Reply) -> Reading[Value] | None:
        """None for a reply of another kind. Raises `BrokenError`, or `TimeoutError` if it cannot tell."""

    @abstractmethod
    def difference(self, a: Value, b: Value) -> str | None:
        """None if they agree. Otherwise the name of a field that differs, or "" where there are no fields."""

    @abstractmethod
    def similarity(self, a: Value, b: Value) -> float:
        """How far `b` bears out `a`, from 0 to 1, where they do not agree."""

    def grounding(self, value: Value) -> float | None:
        """How far the request bears it out, from 0 to 1. None where the request holds no sources."""
        return None

    def shortlists(self, values: Sequence[Value]) -> Iterable[list[int]]:
        """The indexes of those that may agree, which spares comparing every pair."""
        return [list(range(len(values)))]


@dataclass(frozen=True, slots=True)
class Structure:
    """A query or a program, without what leaves its meaning as it is."""

    key: Hashable
    features: frozenset[Hashable]
    """Its pieces, large and small."""
    details: Mapping[str, str] = field(default_factory=dict)
    """What may be left unsaid, such as a type, but must not be said differently."""

    def matches(self, other: "Structure") -> bool:
        details = self.details.items()
        return self.key == other.key and all(other.details.get(name, said) == said for name, said in details)


def jaccard(a: frozenset[Hashable], b: frozenset[Hashable]) -> float:
    shared = len(a & b)
    return shared and shared / (len(a) + len(b) - shared)
