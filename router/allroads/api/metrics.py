"""Prometheus metrics. Every label comes from the config or from a fixed list, never from a request."""

import os
from collections.abc import Callable, Sequence
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from allroads.engine.observer import Observer
from allroads.state import Audit, Decision

_PATHS = frozenset(
    [f"/v1/{name}" for name in ("chat/completions", "responses", "embeddings", "score", "feedback", "models")]
    + ["/health", "/ready", "/metrics", "/dashboard"]
)
_PREFIXES = ("/dashboard", "/v1/models")
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 300)
_TENTHS = tuple(tenth / 10 for tenth in range(1, 11))


class Metrics(Observer):
    """With several workers, PROMETHEUS_MULTIPROC_DIR must name an empty folder before they start."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        # Looking a series up costs more than counting in it, hence the caches.
        def counter(name: str, about: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"allroads_{name}", about, labels, registry=registry).labels)

        def histogram(
            name: str, about: str, label: str, buckets: Sequence[float]
        ) -> Callable[..., Histogram]:
            return cache(
                Histogram(f"allroads_{name}", about, [label], registry=registry, buckets=buckets).labels
            )

        self._requests = counter("http_requests", "HTTP requests answered.", "path", "status")
        self._decisions = counter("decisions", "Requests by the action taken.", "route", "action")
        self._degraded = counter("degraded", "Requests served a second-best answer after a fault.", "route")
        self._samples = counter("samples", "Samples drawn for decisions.", "route")
        self._cost = counter("cost_usd", "Cost of the policy, where both costs are known.", "route")
        self._large_cost = counter("always_large_cost_usd", "Cost of always-large on the same.", "route")
        self._audits = counter("audits", "Audits by agreement with the large model.", "route", "result")
        self._audit_cost = counter("audit_cost_usd", "What audits spent.", "route")
        self._latency = histogram("request_seconds", "Time to answer a request.", "route", _SECONDS)
        self._confidence = histogram("confidence", "Confidence in the small answer.", "route", _TENTHS)
        self._calls = counter("upstream_calls", "Calls to models.", "model", "purpose", "outcome")
        self._call_latency = histogram("upstream_seconds", "Time of a successful call.", "model", _SECONDS)
        self._tokens = counter("upstream_tokens", "Tokens read and written by models.", "model", "kind")
        self._call_cost = counter("upstream_cost_usd", "Spend on models.", "model", "purpose")
        self._unpriced = counter("upstream_unpriced_calls", "Successful calls of unknown cost.", "model")
        self._copies = counter("identical_samples", "Requests whose samples were copies.", "model")
        self._tasks = Gauge(
            "allroads_tasks",
            "Tasks on the event loop of the worker that was scraped.",
            registry=registry,
            multiprocess_mode="mostrecent",
        )
        self._store_up = Gauge(
            "allroads_store_up",
            "1 while the store takes writes, 0 while serving on local state.",
            registry=registry,
            multiprocess_mode="mostrecent",
        )

    def decided(self, decision: Decision) -> None:
        route = decision.route
        self._decisions(route, decision.action).inc()
        self._samples(route).inc(decision.samples)
        self._latency(route).observe(decision.latency_ms / 1000)
        if decision.degraded:
            self._degraded(route).inc()
        if decision.confidence is not None:
            self._confidence(route).observe(decision.confidence)
        if (
            decision.action != "bypass"
            and decision.cost_usd is not None
            and decision.large_cost_usd is not None
        ):
            self._cost(route).inc(decision.cost_usd)
            self._large_cost(route).inc(decision.large_cost_usd)

    def audited(self, audit: Audit) -> None:
        self._audits(audit.route, {True: "agrees", False: "differs", None: "no_answer"}[audit.agrees]).inc()
        if audit.cost_usd is not None:
            self._audit_cost(audit.route).inc(max(audit.cost_usd, 0))

    def copies(self, model: str) -> None:
        self._copies(model).inc()

    def called(
        self,
        model: str,
        purpose: str,
        outcome: str,
        seconds: float,
        prompt_tokens: int,
        completion_tokens: int,
        cost_usd: float | None,
    ) -> None:
        self._calls(model, purpose, outcome).inc()
        self._tokens(model, "prompt").inc(prompt_tokens)
        self._tokens(model, "completion").inc(completion_tokens)
        if cost_usd is not None:
            self._call_cost(model, purpose).inc(cost_usd)
        if outcome == "ok":
            self._call_latency(model).observe(seconds)
            if cost_usd is None:
                self._unpriced(model).inc()

    def request(self, path: str, status: int) -> None:
        path = next((prefix for prefix in _PREFIXES if path.startswith(f"{prefix}/")), path)
        self._requests(path if path in _PATHS else "other", status).inc()

    def store_health(self, ok: bool) -> None:
        self._store_up.set(ok)

    def tasks(self, count: int) -> None:
        self._tasks.set(count)

    def render(self) -> tuple[bytes, str]:
        """The page and its content type. With several workers this reads files, so call it in a thread."""
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry), CONTENT_TYPE_LATEST
