"""Nothing that waits or computes for long may run on the event loop."""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from blockbuster import BlockingError, blockbuster_ctx

from allroads.confidence.assessor import Assessor
from allroads.engine import reporting
from tests.engine.support import all_different
from tests.support import QUESTION, chain

WATCHED = ["allroads", "tests.engine"]


@pytest.fixture
def calls_that_blocked(monkeypatch):
    """Noted as they are raised, since background work survives its errors."""
    noted = {}
    monkeypatch.setattr(
        BlockingError, "__init__", lambda _, name: noted.update({name: traceback.extract_stack()})
    )
    return noted


def exercise(proxy):
    replies = [
        proxy.chat(),
        proxy.chat(stream=True),
        proxy.chat(model="large"),
        proxy.chat(allroads={"steps": True}),
        proxy.chat(response_format={"type": "json_object"}),
        proxy.send("/v1/responses", {"model": "auto", "input": QUESTION}),
        proxy.send(
            "/v1/score", {"question": "Expand it.", "samples": [r"\boxed{(x+1)^2}", r"\boxed{x^2+2x+1}"]}
        ),
    ]
    name = proxy.logged(6)[-1]["id"]
    replies.append(proxy.send("/v1/feedback", {"id": name, "answer": "18"}))
    pages = ("", "/static/main.js", "/data/overview", f"/data/decisions/{name}")
    return replies + [proxy.send(path) for path in ("/ready", "/metrics", *(f"/dashboard{p}" for p in pages))]


def test_no_request_makes_a_blocking_call(upstream, serve, calls_that_blocked):
    upstream.script("small", all_different()).script("large", chain(18))
    proxy = serve(route={"audit_percent": 100, "budget": {"usd": 1}}, log={"text": True})
    with blockbuster_ctx(WATCHED) as guard:
        # FastAPI looks up each typed route's source file, once in a process.
        for function in guard.functions.values():
            function.can_block_in("fastapi/routing.py", "_extract_endpoint_context")
        statuses = {reply.status for reply in exercise(proxy)}
    assert (calls_that_blocked, statuses) == ({}, {200})


def test_the_guard_notices_a_blocking_call(upstream, serve, calls_that_blocked, monkeypatch):
    upstream.script("large", "Hello.")
    proxy = serve()
    monkeypatch.setattr(reporting, "report", lambda *_: time.sleep(0.001))
    with blockbuster_ctx(WATCHED):
        proxy.chat(model="large")
    assert list(calls_that_blocked) == ["time.sleep"]


@pytest.fixture
def stuck_scorer(monkeypatch):
    """Holds any scorer but the vote until the test ends or sets `released`."""
    entered, released, assess = threading.Event(), threading.Event(), Assessor.assess

    def held(self, samples):
        if self._settings.scorer != "vote":
            entered.set()
            released.wait(100)
        return assess(self, samples)

    monkeypatch.setattr(Assessor, "assess", held)
    yield entered, released
    released.set()


def test_other_requests_are_served_while_one_is_scored(upstream, serve, stuck_scorer):
    upstream.script("small", chain(18)).script("large", "Hello.")
    proxy, (entered, released) = serve(limits={"scoring_seconds": 100}), stuck_scorer
    with ThreadPoolExecutor(1) as thread:
        scored = thread.submit(proxy.ask)
        assert entered.wait(60)
        assert proxy.chat(model="large").status == 200
        assert not scored.done()
        released.set()
    assert not scored.result().allroads["degraded"]


def test_scoring_that_runs_out_of_time_gives_way_to_the_vote(upstream, serve, stuck_scorer):
    upstream.script("small", chain(18), chain(18), chain(19))
    report = serve(limits={"scoring_seconds": 1}).ask().allroads
    assert (report["answer"], report["degraded"]) == ("18", True)
    assert report["confidence"] == pytest.approx(2 / 3, abs=1e-4)
