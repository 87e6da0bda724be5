"""The spans that are exported. This module is imported only once there is a tracer provider."""

import os
import time
from collections.abc import Sequence
from typing import Self

from opentelemetry import context as contexts
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind, StatusCode, TracerProvider

from allroads.confidence.samples import Assessment
from allroads.engine.request.parse import Caller
from allroads.engine.tracing import attributes
from allroads.engine.tracing.base import CURRENT, NO_SPAN, Span
from allroads.errors import RequestError
from allroads.models.backend import Headers, Purpose
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.schema import Json
from allroads.state import DecisionRecord
from allroads.usage import Usage

_TEXT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Tracer:
    """Starts request spans on one tracer provider."""

    def __init__(self, provider: TracerProvider, is_server: bool) -> None:
        self.otel = provider.get_tracer("allroads")
        self.keeps_text = os.environ.get(_TEXT_SWITCH, "").lower() in ("true", "span_only", "span_and_event")
        self._kind = SpanKind.SERVER if is_server else SpanKind.INTERNAL

    def request(
        self, caller: Caller, name: str, body: Json, forwarded: Sequence[str], operation: str, streams: bool
    ) -> Span:
        parent = contexts.get_current()
        if not trace.get_current_span(parent).get_span_context().is_valid:
            parent = propagate.extract(caller.headers, parent)
        fields = attributes.of_request(operation, "allroads", name, body | {"stream": streams})
        if self.keeps_text:
            fields |= attributes.of_request_text(body)
        span = _ExportedSpan(self, forwarded, parent, f"{operation} {name}".strip(), fields, self._kind)
        return span.__enter__()


class _ExportedSpan(Span):
    def __init__(
        self,
        tracer: Tracer,
        forwarded: Sequence[str],
        parent: Context,
        name: str,
        fields: Json,
        kind: SpanKind = SpanKind.INTERNAL,
        links: Sequence[Link] = (),
    ) -> None:
        self._tracer, self._forwarded = tracer, forwarded
        self._span = tracer.otel.start_span(name, parent, kind, _without_nones(fields), links)
        self._context = trace.set_span_in_context(self._span, parent)
        self._started = time.monotonic()
        self._outer = NO_SPAN
        self._is_follow_up = bool(links)

    def start_wave(self, purpose: Purpose, sources: Sequence[str]) -> Span:
        return self._start_child(
            "wave", {"allroads.purpose": purpose.value, "allroads.models": tuple(sources)}
        )

    def start_scoring(self) -> Span:
        return self._start_child("score", {})

    def set_scoring_result(self, result: object) -> None:
        if result is None:
            self._set_failed("timeout")
        elif isinstance(result, Assessment):
            self._set_attributes(attributes.of_assessment(result))

    def start_attempt(self, model: Upstream, purpose: Purpose, body: Json, streams: bool) -> Span:
        fields = attributes.of_attempt(model, purpose, body | {"stream": streams})
        kind = SpanKind.INTERNAL if model.settings.kind == "local" else SpanKind.CLIENT
        return self._start_child(f"{fields['gen_ai.operation.name']} {model.settings.model}", fields, kind)

    def with_trace_headers(self, headers: Headers) -> Headers:
        ours: dict[str, str] = {}
        propagate.inject(ours, self._context)
        return {**headers, **{name: value for name, value in ours.items() if name in self._forwarded}}

    def end_call(
        self,
        result: Completion | BaseException,
        status: str,
        usage: Usage,
        usd: float | None,
        first_token: float | None,
    ) -> None:
        self._set_attributes(
            attributes.of_call(status, usage, usd, first_token and first_token - self._started)
        )
        if isinstance(result, Completion):
            self._set_reply(result)
        else:
            self._set_failed_by(result)
        self._span.end()

    def start_follow_up(self, record: DecisionRecord) -> Span:
        # The follow-up gets a trace of its own. But if the request's trace is not being exported, the
        # follow-up stays in it, so that it is not exported either.
        parent = Context() if self._span.get_span_context().trace_flags.sampled else self._context
        name, links = "shadow" if record.shadow else "audit", [Link(self._span.get_span_context())]
        return _ExportedSpan(self._tracer, self._forwarded, parent, name, {}, links=links).__enter__()

    def end_with_record(
        self,
        record: DecisionRecord | None,
        reply: Completion | None = None,
        error: tuple[str, str] | None = None,
    ) -> None:
        if record:
            self._set_attributes(
                attributes.of_follow_up(record) if self._is_follow_up else attributes.of_record(record)
            )
        if reply:
            self._set_reply(reply)
        if error:
            status, _, code = error[0].partition(" ")
            self._set_failed(status, code, error[1])
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        self._outer = CURRENT.get()
        CURRENT.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if CURRENT.get() is self:
            CURRENT.set(self._outer)
        if error:
            self._set_failed_by(error)
        self._span.end()

    def _start_child(self, name: str, fields: Json, kind: SpanKind = SpanKind.INTERNAL) -> Span:
        return _ExportedSpan(self._tracer, self._forwarded, self._context, name, fields, kind)

    def _set_attributes(self, fields: Json) -> None:
        self._span.set_attributes(_without_nones(fields))

    def _set_reply(self, reply: Completion) -> None:
        self._set_attributes(attributes.of_reply(reply))
        if self._tracer.keeps_text:
            self._set_attributes(attributes.of_reply_text(reply))

    def _set_failed_by(self, error: BaseException) -> None:
        """Mark the span as failed, unless the error is only a cancellation."""
        if isinstance(error, RequestError):
            # The message is left out, because it may still contain a model's API key.
            self._set_failed(str(error.status), error.code)
        elif isinstance(error, Exception):
            self._set_failed(type(error).__name__)

    def _set_failed(self, kind: str, code: str | None = None, message: str | None = None) -> None:
        self._set_attributes(attributes.of_error(kind, code))
        # An error message can quote the prompt, so it is exported only if text capture is on.
        self._span.set_status(StatusCode.ERROR, message if self._tracer.keeps_text else None)


def _without_nones(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
