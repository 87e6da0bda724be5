"""What the engine tells a trace, and the span that stands in while tracing is off."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Self

from allroads.engine.money.ledger import Call
from allroads.models.backend import Headers, Purpose
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.schema import Json
from allroads.state import DecisionRecord


class Span:
    """Ignores everything, and so do its children."""

    def wave(self, purpose: Purpose, sources: Sequence[str]) -> "Span":
        """For a `with` block."""
        return self

    def scoring(self) -> "Span":
        """For a `with` block."""
        return self

    def scored(self, result: object) -> None:
        """None where the time ran out."""

    def attempt(self, model: Upstream, purpose: Purpose, body: Json, streams: bool) -> "Span":
        """Ends with `called`. It is never the current span, since a stream's reader runs meanwhile."""
        return self

    def carried_in(self, headers: Headers) -> Headers:
        """The headers that make an upstream's spans children of this one."""
        return headers

    def called(self, call: Call, result: Completion | BaseException, first_token: float | None) -> None: ...

    def follow_up(self, record: DecisionRecord) -> "Span":
        """A trace of its own, so that the request's lasts only as long as its client waited."""
        return self

    def recorded(
        self,
        record: DecisionRecord | None,
        reply: Completion | None = None,
        error: tuple[str, str] | None = None,
    ) -> None:
        """Ends a request or a follow-up."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...


NO_SPAN = Span()
# Not OpenTelemetry's own variable, which must be left in the task that entered it: a generator may not be.
CURRENT: ContextVar[Span] = ContextVar("span", default=NO_SPAN)
current_span = CURRENT.get
