"""The one definition of a reply that is worse than the large model's.

Audits, shadow mode, promises, `record`, `eval` and `tune` all decide it in the same two steps.
`Reference.compare` says how a reply relates to the large model's. `mark_of` combines that with the grader's
verdict, if there is one. What each of them does with an unknown mark is in docs/operations.md.
"""

from enum import Enum, StrEnum, auto
from typing import Literal

from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind, Sample
from allroads.confidence.settings import ScoringSettings

GraderVerdict = Literal["worse", "not_worse", "failed"]


class Mark(StrEnum):
    """How good a reply is, relative to the large model's."""

    SAME = auto()
    """It agrees with the large model's reply, or a grader found it no worse."""
    BETTER = auto()
    """It passes a check that the large model's reply fails."""
    WORSE = auto()
    UNKNOWN = auto()

    @property
    def passes(self) -> bool:
        """Whether the reply is known to be no worse. An unknown mark never passes."""
        return self in (Mark.SAME, Mark.BETTER)

    @property
    def is_worse(self) -> bool | None:
        """The mark as the decision log stores it, with None for unknown."""
        return None if self == Mark.UNKNOWN else not self.passes


class Relation(Enum):
    """How a reply relates to the large model's, before any grader is asked."""

    AGREES = auto()
    PASSES_WHERE_LARGE_FAILS = auto()
    DIFFERS = auto()
    UNCLEAR = auto()
    """Comparing ran out of time, or the large model failed a check, or failed to give a short answer."""
    BROKEN = auto()
    """The reply is cut off, empty, looping or malformed, or it alone failed a check."""
    NOT_COMPARED = auto()
    """The large model's reply is broken, or reading one of the two ran out of time."""

    @property
    def needs_grader(self) -> bool:
        return self in (Relation.DIFFERS, Relation.UNCLEAR)


def mark_of(relation: Relation, verdict: GraderVerdict | None = None) -> Mark:
    """Rate a reply against the large model's. If the grader was asked and failed, it counts as worse."""
    if relation == Relation.AGREES:
        return Mark.SAME
    if relation == Relation.PASSES_WHERE_LARGE_FAILS:
        return Mark.BETTER
    if relation.needs_grader and verdict:
        return Mark.SAME if verdict == "not_worse" else Mark.WORSE
    return Mark.WORSE if relation in (Relation.DIFFERS, Relation.BROKEN) else Mark.UNKNOWN


class Reference:
    """The large model's reply to one request, which other replies are compared with. Its methods block."""

    def __init__(
        self,
        large: Sample,
        asked: RequestView,
        settings: ScoringSettings,
        comparison: Comparison | None = None,
    ) -> None:
        """Pass a `comparison` that has already read the replies, to save reading them again."""
        self.comparison = comparison or Comparison(asked, settings.answer_pattern, settings.json_fields)
        self._checked_large, self._large = large, large.without_failures()
        self._expects_short_answer = bool(settings.answer_pattern) or asked.question.is_closed

    @property
    def is_readable(self) -> bool:
        return self.comparison.read(self._large) is not None

    def has_answer(self, reply: Sample) -> bool:
        """Whether a reply answers the request. Prose does not, where a short answer was asked for."""
        reading = self.comparison.read(reply.without_failures())
        return reading is not None and not (reading.kind == Kind.PROSE and self._expects_short_answer)

    def compare(self, reply: Sample) -> Relation:
        comparison = self.comparison
        if (large := comparison.read(self._large)) is None:
            return Relation.NOT_COMPARED
        timeouts, large_failed = comparison.unfinished, bool(self._checked_large.failure)
        # If both fail, the checks do not rank them, and they are compared by reading.
        if (cheap := comparison.read(reply.without_failures() if large_failed else reply)) is None:
            return Relation.NOT_COMPARED if comparison.unfinished > timeouts else Relation.BROKEN
        if reply.passes_where_fails(self._checked_large):
            return Relation.PASSES_WHERE_LARGE_FAILS
        if comparison.difference(cheap, large) is None:
            return Relation.AGREES
        only_cheap_answers = cheap.kind == Kind.SHORT_ANSWER and not self.has_answer(self._large)
        is_unclear = large_failed or only_cheap_answers or comparison.unfinished > timeouts
        return Relation.UNCLEAR if is_unclear else Relation.DIFFERS
