"""The interface of a comparer: `ParsedReply` goes in, and a `Reading` comes out that can be compared."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from allroads.confidence.samples import CheckResult, Kind, ToolCall

_FENCE = re.compile(r"(`{3,9})[ \t]{0,4}(?:([\w+#.-]{1,20})[^\n`]{0,80}(?=\r?\n))?")
_NOT_CODE = frozenset(("text", "txt", "plaintext", "markdown", "md", "latex", "math", "output"))


class FencedBlock(NamedTuple):
    """The text between two Markdown fences, and the language that the fence names."""

    language: str
    body: str

    @property
    def is_text(self) -> bool:
        return self.language in _NOT_CODE


class ParsedReply:
    """A reply as its client would get it, split into `blocks` of code and the text `outside` them."""

    def __init__(self, text: str, calls: tuple[ToolCall, ...] = ()) -> None:
        self.text = text
        self.calls = calls
        self.blocks, self.outside = _split_off_code(text) if "```" in text else ([], text.strip())


def _split_off_code(text: str) -> tuple[list[FencedBlock], str]:
    """Split a text into its blocks of code and the rest. A fenced block of plain text joins the rest."""
    blocks, outside, position = [], [], 0
    while opening := _FENCE.search(text, position):
        end = text.find(opening[1], opening.end())
        body = text[opening.end() : end if end >= 0 else None].strip("\r\n").rstrip()
        block = FencedBlock((opening[2] or "").lower(), body)
        outside += [text[position : opening.start()], body * block.is_text]
        blocks += [block] * (bool(body) and not block.is_text)
        position = end + len(opening[1]) if end >= 0 else len(text)
    return blocks, "\n".join([*filter(None, outside), text[position:]]).strip()


Value = TypeVar("Value")
Parts = list[tuple[Hashable, str]]


class BrokenReplyError(Exception):
    """The reply is of this comparer's kind, but no client could use it. It has no answer."""


class FormError(BrokenReplyError):
    """The reply breaks a format that the request demands. It must not be served, even as a last resort."""


@dataclass(frozen=True, slots=True, eq=False)
class Reading(Generic[Value]):
    """What a comparer has read in one reply. Two readings are equal only if they are the same object."""

    kind: Kind
    answer: str
    """The answer as it is shown to people."""
    value: Value
    """The answer as its comparer compares it."""
    parts: Sequence[tuple[Hashable, str]] = ()
    """Its clauses, statements or fields, each as a key and a text. They become steps of the reasoning graph.
    """
    working: str = ""
    """The reasoning that comes before those parts, or else the whole text."""
    remarks: str = ""
    """Text beside the answer, such as an explanation of code."""
    set_aside: str = ""
    """Text that may differ between two replies that agree, as long as it does not contradict."""
    in_full: str = ""
    """The answer with the words around it. It is shown when two different answers would look the same."""
    fingerprints: Mapping[str, CheckResult] = field(default_factory=dict)
    """By check, the results that say what the reply does when it is run."""

    @property
    def length(self) -> int:
        """About how many characters there are to compare."""
        return len(self.answer) + len(self.working) + len(self.remarks)


AnyReading = Reading[Any]


class Comparer(ABC, Generic[Value]):
    """Reads and compares replies of one kind. An instance serves one request, and may cache what it reads."""

    kind: ClassVar[Kind]

    @abstractmethod
    def read(self, reply: ParsedReply) -> Reading[Value] | None:
        """Read a reply, or return None if it is of another kind.

        Raises `BrokenReplyError` if it is unusable, and `TimeoutError` if checking it takes too long.
        """

    @abstractmethod
    def difference(self, a: Value, b: Value) -> str | None:
        """Return None if they agree. Otherwise return the name of a field that differs, or ""."""

    @abstractmethod
    def similarity(self, a: Value, b: Value) -> float:
        """Return how much of `a` is supported by `b`, from 0 to 1. Only used where they do not agree."""

    def grounding(self, value: Value) -> float | None:
        """Return how much of a value the request's sources support, from 0 to 1. None without sources."""
        return None

    def shortlists(self, values: Sequence[Value]) -> Iterable[list[int]]:
        """Group the indexes of the values that may agree, so that not every pair has to be compared."""
        return [list(range(len(values)))]


@dataclass(frozen=True, slots=True)
class Structure:
    """A query or a program in normal form, without the details that do not affect its meaning."""

    key: Hashable
    """Programs can agree only if their keys are equal."""
    features: frozenset[Hashable]
    """Its pieces, large and small, whose overlap measures how similar two programs are."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Facts that a program may leave out, such as a type. If both programs give one, it must be the same."""

    def matches(self, other: "Structure") -> bool:
        details = self.details.items()
        return self.key == other.key and all(other.details.get(name, said) == said for name, said in details)


def jaccard(a: frozenset[Hashable], b: frozenset[Hashable]) -> float:
    """Return the size of the intersection divided by that of the union, or 0 if they share nothing."""
    shared = len(a & b)
    return shared and shared / (len(a) + len(b) - shared)
