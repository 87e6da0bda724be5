"""What a comparer is. Each kind of reply has one.

A reply as its client would get it, cut into its fenced blocks and the text around them.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from allroads.confidence.samples import Kind, ToolCall

_FENCE = re.compile(r"(`{3,9})[ \t]{0,4}(?:([\w+#.-]{1,20})[^\n`]{0,80}(?=\r?\n))?")
_NOT_CODE = frozenset(("text", "txt", "plaintext", "markdown", "md", "latex", "math", "output"))


class Block(NamedTuple):
    language: str
    body: str

    @property
    def is_text(self) -> bool:
        return self.language in _NOT_CODE


class ParsedReply:
    def __init__(self, text: str, calls: tuple[ToolCall, ...] = ()) -> None:
        self.text = text
        self.calls = calls
        self.blocks, self.outside = _cut(text) if "```" in text else ([], text.strip())


def _cut(text: str) -> tuple[list[Block], str]:
    """The blocks of code, and what is outside them."""
    blocks, outside, position = [], [], 0
    while opening := _FENCE.search(text, position):
        end = text.find(opening[1], opening.end())
        body = text[opening.end() : end if end >= 0 else None].strip("\r\n").rstrip()
        block = Block((opening[2] or "").lower(), body)
        outside += [text[position : opening.start()], body * block.is_text]
        blocks += [block] * (bool(body) and not block.is_text)
        position = end + len(opening[1]) if end >= 0 else len(text)
    return blocks, "\n".join([*filter(None, outside), text[position:]]).strip()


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


AnyReading = Reading[Any]


class Comparer(ABC, Generic[Value]):
    """One instance serves one request."""

    kind: ClassVar[Kind]

    @abstractmethod
    def read(self, reply: ParsedReply) -> Reading[Value] | None:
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
