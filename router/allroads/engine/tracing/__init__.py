"""OpenTelemetry spans. While there is no tracer provider, nothing here imports OpenTelemetry."""

from allroads.engine.tracing.base import Span, current_span
from allroads.engine.tracing.provider import Tracing

__all__ = ["Span", "Tracing", "current_span"]
