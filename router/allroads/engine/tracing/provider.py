"""Where spans go: to the host program's tracer provider, or to one that the `OTEL_*` variables describe."""

import asyncio
import os
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any, Self

from allroads.engine.request.parse import Caller
from allroads.engine.tracing.base import NO_SPAN, Span
from allroads.errors import InputError, MissingExtraError
from allroads.schema import Json

_SWITCHES = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class Tracing:
    """Starts the root span of each request. It is off, unless it was made by `from_environment`."""

    def __init__(self) -> None:
        self._is_allowed = self._is_server = False
        self._own_provider: Any = None
        self._in_use: tuple[object, Any] = None, None

    @classmethod
    def from_environment(cls, *, is_server: bool) -> Self:
        """Set up tracing by the `OTEL_*` variables. It blocks, and raises if an exporter is not installed."""
        tracing = cls()
        if _first_set_variable("OTEL_SDK_DISABLED") != "true":
            tracing._is_server = is_server
            if not _host_program_provider() and (exporters := _exporter_names()):
                tracing._own_provider = _build_provider(exporters)
            # A program that embeds allroads may set its provider later, so tracing stays allowed there. A
            # server's provider is known by now.
            tracing._is_allowed = not is_server or bool(tracing._own_provider or _host_program_provider())
        return tracing

    def request(
        self,
        caller: Caller,
        name: str,
        body: Json,
        forwarded: Sequence[str],
        operation: str = "chat",
        *,
        streams: bool = False,
    ) -> Span:
        """Start a request's span, which is current until `end_with_record`.

        Only `forwarded` headers carry it upstream.
        """
        if not (self._is_allowed and (provider := _host_program_provider() or self._own_provider)):
            return NO_SPAN
        if self._in_use[0] is not provider:
            from allroads.engine.tracing.spans import Tracer

            self._in_use = provider, Tracer(provider, self._is_server)
        span: Span = self._in_use[1].request(caller, name, body, forwarded, operation, streams)
        return span

    async def close(self) -> None:
        """Export the remaining spans, unless the provider belongs to the host program."""
        if self._own_provider:
            await asyncio.to_thread(self._own_provider.shutdown)


def _first_set_variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def _host_program_provider() -> Any:
    # If `opentelemetry.trace` has not been imported, the program cannot have set a provider.
    if trace := sys.modules.get("opentelemetry.trace"):
        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return provider
    return None


def _exporter_names() -> list[str]:
    """The entry-point names of the exporters that the variables ask for."""
    if not _first_set_variable(*_SWITCHES):
        return []
    names = {name.strip() for name in (_first_set_variable("OTEL_TRACES_EXPORTER") or "otlp").split(",")} - {
        "none",
        "",
    }
    if "otlp" in names:
        protocol = _first_set_variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        if not (exporter := _OTLP_EXPORTERS.get(protocol or "http/protobuf")):
            raise InputError(
                f"OTEL_EXPORTER_OTLP_PROTOCOL should be http/protobuf or grpc, not '{protocol}'."
            )
        endpoint = _first_set_variable(*_SWITCHES[1:])
        if protocol != "grpc" and endpoint and not endpoint.startswith(("http://", "https://")):
            raise InputError("OTEL_EXPORTER_OTLP_ENDPOINT should be a URL such as http://127.0.0.1:4318")
        names = names - {"otlp"} | {exporter}
    return sorted(names)


def _build_provider(exporters: list[str]) -> Any:
    """Build a tracer provider. It is never made the global one, which is for the host program to set."""
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in set(exporters) - installed.names:
        if name in ("otlp_proto_http", "console"):
            remedy = 'That needs the "otel" extra. In your clone of allroads, run: pip install ".[otel]"'
        elif name == "otlp_proto_grpc":
            remedy = "For gRPC, run: pip install opentelemetry-exporter-otlp-proto-grpc"
        else:
            remedy = f"No installed exporter is named '{name}'"
        switch = next(filter(_first_set_variable, _SWITCHES))
        raise MissingExtraError(
            f"{switch} asks for traces. {remedy}. For none, set OTEL_TRACES_EXPORTER=none."
        )

    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "allroads"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in exporters:
        # The console exporter gets a copy of standard output, because `serve` later points the original at
        # the null device.
        options = {"out": os.fdopen(os.dup(1), "w", encoding="utf-8")} if name == "console" else {}
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()(**options)))
    return provider
