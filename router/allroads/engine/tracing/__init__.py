"""OpenTelemetry spans. Start with `base.py`. OpenTelemetry is imported only if there is a tracer provider."""

from allroads.engine.tracing.base import Span, current_span
from allroads.engine.tracing.provider import Tracing

__all__ = ["Span", "Tracing", "current_span"]
