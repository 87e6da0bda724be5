"""Budgets, audits and shadow mode."""

import asyncio

import pytest

from allroads import InputError, RequestError
from allroads.config import load_config
from allroads.engine import Engine
from allroads.engine.observer import Observer
from allroads.recording.format import Row
from tests.support import QUESTION, chain, config_for, fail, user

BODY = {"model": "auto", "messages": user()}
ADAPTIVE = {"samples": {"min": 2, "max": 4}, "escalate": {"below": 0.6}}


class Log(Observer):
    def __init__(self):
        self.decisions, self.audits = [], asyncio.Queue()

    def decided(self, decision):
        self.decisions.append(decision)

    def audited(self, audit):
        self.audits.put_nowait(audit)


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def engine_with(upstream, tmp_path, log):
    return lambda **keys: Engine(load_config(config_for(upstream, tmp_path, ADAPTIVE, **keys)), observer=log)


def all_different():
    answers = iter(range(100))
    return lambda _: chain(next(answers))


async def test_near_its_budget_a_route_stops_escalating_and_past_it_refuses(upstream, engine_with):
    upstream.script("small", all_different()).script("large", chain(18))
    async with engine_with(route={"budget": {"usd": "$0.01", "per": "Hour"}}) as engine:
        assert (await engine.complete(BODY))["allroads"]["action"] == "escalate"
        engine.store.spend("route:auto", 0.00998 - engine.store.spent("route:auto", "hour"))

        report = (await engine.complete(BODY))["allroads"]
        assert (report["action"], report["samples"], report["degraded"]) == ("accept", 2, True)
        with pytest.raises(RequestError) as refusal:
            await engine.complete(BODY)
    assert (refusal.value.status, refusal.value.code) == (429, "insufficient_quota")
    assert 0 <= refusal.value.retry_after <= 3600


async def test_a_spent_budget_can_fall_back_to_one_small_call(upstream, engine_with):
    upstream.script("small", chain(18))
    route = {"budget": {"usd": 0, "when_spent": "small_only"}, "bypass": {"contains": "big", "to": "large"}}
    async with engine_with(route=route) as engine:
        report = (await engine.complete(BODY))["allroads"]
        assert (report["samples"], report["confidence"], report["degraded"]) == (1, None, True)
        with pytest.raises(RequestError, match="budget"):
            await engine.complete({**BODY, "messages": user("A big question")})
    assert not upstream.bodies("large")


def test_a_keys_budget_binds_that_key_alone_whatever_model_it_names(upstream, serve):
    upstream.script("large", "Hello.")
    proxy = serve(server={"api_keys": [{"key": "capped", "budget": {"usd": 0.0005}}, "free"]})
    statuses = [proxy.chat(key, model="large").status for key in ("capped", "capped", "free")]
    assert statuses == [200, 429, 200]


def test_a_budget_needs_known_prices(engine_with):
    with pytest.raises(InputError, match=r"models\.large\.price"):
        engine_with(route={"budget": {"usd": 1}}, models={"large": {"price": None}})


@pytest.mark.parametrize(
    ("large_says", "agrees"), [(chain("18.0"), True), (chain(19), False), ("", None), (fail(400), None)]
)
async def test_an_audit_compares_the_served_answer_with_the_large_models(
    upstream, engine_with, log, large_says, agrees
):
    upstream.script("small", chain(18)).script("large", large_says)
    async with engine_with(route={"audit_percent": "100%"}) as engine:
        report = (await engine.complete(BODY))["allroads"]
        audit = await log.audits.get()

    assert (report["samples"], report["cost_usd"]) == (2, pytest.approx(60e-6))
    assert (audit.id, audit.agrees, audit.recording) == (report["id"], agrees, None)
    assert len(upstream.bodies("small")) == 4


async def test_a_fallback_is_not_audited_against_itself(upstream, engine_with, log):
    upstream.script("small", all_different()).script("large", "", chain(-1))
    async with engine_with(route={"audit_percent": 100}) as engine:
        assert (await engine.complete(BODY))["allroads"]["degraded"]
        assert (await log.audits.get()).agrees is False


async def test_always_large_is_not_free_where_the_large_model_is_also_sampled(upstream, engine_with, log):
    upstream.script("large", chain(18))
    async with engine_with(route={"sample": "large"}) as engine:
        await engine.complete(BODY)
    assert log.decisions[0].large_cost_usd == pytest.approx(600e-6)


async def test_with_stored_text_an_audit_is_a_line_of_a_recording(upstream, engine_with, log):
    upstream.script("small", chain(18)).script("large", chain(19))
    async with engine_with(route={"audit_percent": 100}, log={"text": True}) as engine:
        await engine.complete(BODY)
        audit = await log.audits.get()

    row = Row.model_validate(audit.recording)
    assert (row.question, len(row.small), row.large[0].text) == (QUESTION, 4, chain(19))
    assert (audit.cost_usd, audit.large_cost_usd) == (pytest.approx(660e-6), pytest.approx(600e-6))


async def test_an_audit_reuses_a_streamed_escalation(upstream, engine_with, log):
    upstream.script("small", all_different()).script("large", chain(18))
    async with engine_with(route={"audit_percent": 100}) as engine:
        async for _ in engine.open(BODY).stream():
            pass
        assert (await log.audits.get()).agrees is True
    assert len(upstream.bodies("large")) == 1


@pytest.mark.parametrize(
    ("small_says", "action", "agrees"),
    [(lambda: chain(19), "accept", False), (all_different, "escalate", True)],
)
async def test_shadow_mode_serves_the_large_model_and_logs_the_policy(
    upstream, engine_with, log, small_says, action, agrees
):
    upstream.script("small", small_says()).script("large", chain(18))
    async with engine_with(route={"shadow": True}) as engine:
        reply = await engine.complete(BODY)
        audit = await log.audits.get()

    [decision] = log.decisions
    assert (reply["choices"][0]["message"]["content"], reply["allroads"]["reason"]) == (chain(18), "shadow")
    assert (decision.shadow, decision.action, audit.agrees) == (True, action, agrees)
    assert decision.cost_usd + audit.cost_usd == pytest.approx(decision.samples * 30e-6 + 600e-6)
    assert decision.cost_usd == pytest.approx(decision.samples * 30e-6 + (action == "escalate") * 600e-6)
    assert len(upstream.bodies("large")) == 1


@pytest.mark.parametrize("keeps_text", [False, True])
async def test_text_is_logged_only_where_the_config_says_so(upstream, engine_with, log, keeps_text):
    upstream.script("small", chain(18))
    async with engine_with(log={"text": keeps_text}) as engine:
        await engine.complete(BODY)

    [decision] = log.decisions
    assert ("eggs" in repr(decision)) == keeps_text
    assert decision.large_cost_usd == pytest.approx(600e-6)
