"""The engine's interface to tracing, which does nothing while tracing is off."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Self

from allroads.models.backend import Headers, Purpose
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.schema import Json
from allroads.state import DecisionRecord
from allroads.usage import Usage


class Span:
    """A span that ignores everything. `spans.py` has the subclass that is exported."""

    def start_wave(self, purpose: Purpose, sources: Sequence[str]) -> "Span":
        """Start a child span for a wave of samples. Use it in a `with` block."""
        return self

    def start_scoring(self) -> "Span":
        """Start a child span for scoring. Use it in a `with` block."""
        return self

    def set_scoring_result(self, result: object) -> None:
        """Note the result of scoring, which is None if the time ran out."""

    def start_attempt(self, model: Upstream, purpose: Purpose, body: Json, streams: bool) -> "Span":
        """Start a child span for one upstream call, which `end_call` ends.

        It never becomes the current span, because a stream's consumer runs while it is open.
        """
        return self

    def with_trace_headers(self, headers: Headers) -> Headers:
        """Add the headers that make an upstream's spans children of this one."""
        return headers

    def end_call(
        self,
        result: Completion | BaseException,
        status: str,
        usage: Usage,
        usd: float | None,
        first_token: float | None,
    ) -> None: ...

    def start_follow_up(self, record: DecisionRecord) -> "Span":
        """Start a separate trace for an audit, so that the request's own ends when its client has a reply."""
        return self

    def end_with_record(
        self,
        record: DecisionRecord | None,
        reply: Completion | None = None,
        error: tuple[str, str] | None = None,
    ) -> None:
        """End the span of a request or a follow-up."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...


NO_SPAN = Span()
# We track the current span ourselves. OpenTelemetry's context must be exited in the task that entered it,
# which an async generator cannot ensure.
CURRENT: ContextVar[Span] = ContextVar("span", default=NO_SPAN)
current_span = CURRENT.get
