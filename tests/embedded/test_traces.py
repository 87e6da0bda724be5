import asyncio
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import allroads
from allroads.errors import MissingExtraError
from tests.support import (
    QUESTION,
    STALL,
    Say,
    chain,
    config_for,
    fail,
    proxy_in_process,
    proxy_in_thread,
    tool_call,
    user,
    wait_for,
)

TRACE, CLIENTS_SPAN = "5b" * 16, "c1" * 8
PARENT = {"traceparent": f"00-{TRACE}-{CLIENTS_SPAN}-01", "tracestate": "shop=7"}
SERVER, CLIENT, ERROR = 2, 3, 2


@dataclass
class Seen:
    name: str
    trace: str
    id: str
    parent: str
    kind: int
    failed: bool
    links: list
    service: str
    attributes: dict

    def __getitem__(self, name):
        return self.attributes.get(name)


def plain(value):
    found = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in found.values] if value.HasField("array_value") else found


class Collector(ThreadingHTTPServer):
    """Takes OTLP over HTTP."""

    def __init__(self):
        bodies = self.bodies = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                bodies.append(self.rfile.read(int(self.headers["content-length"])))
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_): ...

        super().__init__(("127.0.0.1", 0), Handler)

    def spans(self, name=None):
        return [
            Seen(
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.kind,
                span.status.code == ERROR,
                [link.span_id.hex() for link in span.links],
                next(plain(each.value) for each in group.resource.attributes if each.key == "service.name"),
                {each.key: plain(each.value) for each in span.attributes},
            )
            for body in self.bodies
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in sorted(scope.spans, key=lambda span: span.start_time_unix_nano)
            if name in (None, span.name)
        ]


@pytest.fixture
def collector(monkeypatch):
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        # So that only a flush at the end sends anything.
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
        yield server
        server.shutdown()


@pytest.fixture
def serving(upstream, tmp_path):
    upstream.script("small", chain(18)).script("large", chain(18))
    return lambda *args, **kwargs: proxy_in_thread(config_for(upstream, tmp_path, *args, **kwargs))


@pytest.mark.parametrize("stream", [False, True])
def test_a_collector_gets_one_connected_trace_with_no_text(upstream, collector, serving, stream):
    upstream.script("small", *map(chain, range(4)))
    upstream.script("large", fail(500, f"Cannot take: {QUESTION}", code=QUESTION), chain(18))
    with serving({"samples": {"min": 2, "max": 4}, "escalate": {"below": 0.6}}) as proxy:
        reply = proxy.chat(headers=PARENT | {"x-allroads-tag": "shop"}, stream=stream)

    spans, (request,) = collector.spans(), collector.spans("chat auto")
    names = {span.id: span.name for span in spans} | {CLIENTS_SPAN: "client"}
    waves = len(collector.spans("wave"))
    assert waves > 1
    assert Counter((names[span.parent], span.name) for span in spans) == {
        ("client", "chat auto"): 1,
        ("chat auto", "wave"): waves,
        ("wave", "chat small"): len(upstream.bodies("small")),
        # The last reads the large model's answer.
        ("chat auto", "score"): waves + 1,
        ("chat auto", "chat large"): 2,
    }
    assert {(span.trace, span.service) for span in spans} == {(TRACE, "allroads")}
    calls = [span for span in spans if span.kind == CLIENT]
    assert {(call.headers["traceparent"], call.headers["tracestate"]) for call in upstream.received} == {
        (f"00-{TRACE}-{span.id}-01", "shop=7") for span in calls
    }

    refused, answered = collector.spans("chat large")
    assert [span for span in spans if span.failed] == [refused]
    assert refused["error.type"] == "500"
    assert (
        answered.attributes.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "large",
            "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 20,
            "server.address": "127.0.0.1",
            "allroads.purpose": "escalate",
        }.items()
    )
    assert ("gen_ai.response.time_to_first_chunk" in answered.attributes) == stream
    assert collector.spans("score")[0]["allroads.votes"] == [1, 1]
    assert (request.kind, request["allroads.action"], request["allroads.tag"]) == (SERVER, "escalate", "shop")
    assert request["allroads.id"] == reply.headers["x-request-id"]
    assert request["allroads.cost_usd"] == pytest.approx(upstream.bill())
    assert sum(span["allroads.cost_usd"] for span in calls) == pytest.approx(upstream.bill())
    assert b"eggs" not in b"".join(collector.bodies)


@pytest.mark.parametrize(
    ("route", "name", "call"),
    [({"audit_percent": 100}, "audit", "chat large"), ({"shadow": True}, "shadow", "chat small")],
)
def test_later_work_is_a_linked_trace(collector, serving, route, name, call):
    with serving(route=route) as proxy:
        proxy.chat(headers=PARENT)

    (request,), (later,) = collector.spans("chat auto"), collector.spans(name)
    assert (later.links, later.parent, later["allroads.agrees"]) == ([request.id], "", True)
    assert {span.trace for span in collector.spans(call)} == {later.trace} != {TRACE}


def test_a_request_that_is_not_sampled_sends_nothing(upstream, collector, serving):
    with serving(route={"audit_percent": 100}) as proxy:
        proxy.chat(headers={"traceparent": f"00-{TRACE}-{CLIENTS_SPAN}-00"})

    assert collector.spans() == []
    assert [call.headers["traceparent"][-3:] for call in upstream.received] == ["-00"] * 4


def test_failures_refusals_and_embeddings_have_spans(upstream, collector, serving):
    upstream.script("large", fail(404, f"Cannot take: {QUESTION}"), Say("one two three", cut_after=3))
    upstream.script("small", Say(body={"data": [{"embedding": [1.0], "index": 0}]}))
    with serving() as proxy:
        proxy.chat(model="large", headers={"traceparent": "nonsense"}, seed=2**63)
        proxy.chat(model="large", stream=True)
        proxy.chat(model="absent")
        proxy.send("/v1/embeddings", {"model": "small", "input": QUESTION})
        proxy.send("/health")

    assert [(span.name, span["error.type"], span.failed) for span in collector.spans()] == [
        *[("chat large", "404", True)] * 2,
        *[("chat large", "502", True)] * 2,
        ("refuse", "404", True),
        *[("embeddings small", None, False)] * 2,
    ]
    assert b"eggs" not in b"".join(collector.bodies)


def test_a_judges_calls_are_under_the_scoring(upstream, collector, serving):
    # Three samples, since two that differ tie whatever their steps say, and no judge is asked.
    other = "1. One box has 6 eggs inside.\n2. So 3 have 19.\nThe answer is 19."
    upstream.script("small", chain(18), chain(18), other)
    policy = {"samples": {"min": 3, "max": 3}, "matcher": "llm"}
    with serving(policy) as proxy:
        proxy.chat()

    judged = {span.parent for span in collector.spans() if span["allroads.purpose"] == "judge"}
    assert judged == {collector.spans("score")[0].id}


def test_only_forwarded_headers_carry_the_trace(upstream, collector, serving):
    with serving(server={"forward_headers": []}) as proxy:
        proxy.chat(headers=PARENT | {"baggage": "user=ann"})

    assert {span.trace for span in collector.spans()} == {TRACE}
    assert {"traceparent", "tracestate", "baggage"}.isdisjoint(upstream.received[0].headers)


def test_text_is_sent_when_asked_for(collector, serving, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    called = {"role": "assistant", "tool_calls": [tool_call("eggs", "{}")]}
    with serving() as proxy:
        proxy.chat(messages=[*user(), called, {"role": "tool", "tool_call_id": "call_eggs", "content": "6"}])

    (request,) = collector.spans("chat auto")
    assert [message["parts"] for message in json.loads(request["gen_ai.input.messages"])] == [
        [{"type": "text", "content": QUESTION}],
        [{"type": "tool_call", "id": "call_eggs", "name": "eggs", "arguments": "{}"}],
        [{"type": "tool_call_response", "id": "call_eggs", "response": "6"}],
    ]
    for span in (request, *collector.spans("chat small")):
        assert json.loads(span["gen_ai.output.messages"])[0]["parts"][0]["content"] == chain(18)


def test_every_worker_sends_its_spans_as_it_stops(upstream, collector, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "cascade")
    upstream.script("small", chain(18))
    with proxy_in_process(config_for(upstream, tmp_path), tmp_path, "--workers", "2") as proxy:
        ids = {proxy.chat().json["allroads"]["id"] for _ in range(8)}

    assert {(span["allroads.id"], span.service) for span in collector.spans("chat auto")} == {
        (id_, "cascade") for id_ in ids
    }


@pytest.mark.parametrize("off", [{}, {"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_when_off_the_clients_headers_pass_unchanged(upstream, collector, serving, monkeypatch, off):
    for name, value in (off or {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}).items():
        monkeypatch.setenv(name, value)
    with serving() as proxy:
        proxy.chat(headers=PARENT)

    assert all(call.headers.items() >= PARENT.items() for call in upstream.received)
    assert collector.bodies == []


def test_a_script_imports_nothing_when_off_and_flushes_when_on(upstream, collector, tmp_path):
    upstream.script("small", chain(18))
    code = f"""
import allroads, sys
router = allroads.Router({config_for(upstream, tmp_path)})
router.complete("6 * 3?")
print(any(name.startswith("opentelemetry") for name in sys.modules))
"""
    for exporter, is_on in (("none", False), ("otlp", True)):
        variables = os.environ | {"OTEL_TRACES_EXPORTER": exporter}
        assert subprocess.check_output([sys.executable, "-c", code], env=variables, text=True) == f"{is_on}\n"
        assert len(collector.spans("chat auto")) == is_on


@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        ("OTEL_TRACES_EXPORTER", "otpl", "No installed exporter is named 'otpl'"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "should be http/protobuf or grpc"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318", "should be a URL"),
    ],
)
def test_a_wrong_variable_is_named(collector, serving, monkeypatch, name, value, told):
    monkeypatch.setenv(name, value)
    with pytest.raises(allroads.AllroadsError, match=told), serving():
        pass


def test_a_missing_extra_is_named(collector, serving, monkeypatch):
    from importlib.metadata import EntryPoints

    monkeypatch.setattr("allroads.engine.tracing.provider.entry_points", lambda group: EntryPoints())
    with pytest.raises(MissingExtraError, match=r'OTEL_EXPORTER_OTLP_ENDPOINT.*"\.\[otel\]"'), serving():
        pass


async def test_a_router_uses_its_hosts_provider_and_span(upstream, collector, tmp_path, monkeypatch):
    provider, kept = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    upstream.script("small", chain(18)).script("large", STALL)
    async with allroads.Router(config_for(upstream, tmp_path)) as router:
        with provider.get_tracer("shop").start_as_current_span("checkout") as host:
            await router.acomplete(QUESTION)
            await asyncio.to_thread(list, router.stream(QUESTION))
            abandoned = asyncio.create_task(router.acomplete(QUESTION, "large"))
            await asyncio.to_thread(wait_for, lambda: upstream.bodies("large"))
            abandoned.cancel()

    spans = kept.get_finished_spans()
    assert {span.context.trace_id for span in spans} == {host.context.trace_id}
    requests = [span for span in spans if span.parent == host.context]
    assert [span.attributes["allroads.status"] for span in requests] == ["ok", "ok", "cancelled"]
    assert spans[-2].attributes["allroads.outcome"] == "cancelled"
    assert collector.bodies == []
