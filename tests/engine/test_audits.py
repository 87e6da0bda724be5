"""Audits and shadow mode."""

from contextlib import closing

import pytest

from allroads import RequestError
from allroads.recording.format import Row
from allroads.state import exports
from allroads.state.urls import database_at
from tests.engine.support import BODY, all_different
from tests.support import QUESTION, STALL, Say, chain, fail


@pytest.mark.parametrize(
    ("large_says", "agrees"), [(chain("18.0"), True), (chain(19), False), ("", None), (fail(400), None)]
)
async def test_an_audit_compares_the_served_answer_with_the_large_models(
    upstream, engine_with, log, large_says, agrees
):
    upstream.script("small", chain(18)).script("large", large_says)
    async with engine_with(route={"audit_percent": "100%"}) as engine:
        report = (await engine.complete(BODY))["allroads"]
        audit = await log.final.get()

    assert (report["samples"], report["cost_usd"]) == (2, pytest.approx(60e-6))
    assert (audit.id, audit.audited, audit.agrees) == (report["id"], True, agrees)
    assert len(upstream.bodies("small")) == 4


async def test_a_fallback_is_not_audited_against_itself(upstream, engine_with, log):
    upstream.script("small", all_different()).script("large", "", chain(-1))
    async with engine_with(route={"audit_percent": 100}) as engine:
        assert (await engine.complete(BODY))["allroads"]["degraded"]
        assert (await log.final.get()).agrees is False


async def test_always_large_is_not_free_where_the_large_model_is_also_sampled(upstream, engine_with, log):
    upstream.script("large", chain(18))
    async with engine_with(route={"sample": "large"}) as engine:
        await engine.complete(BODY)
    assert log.decisions[0].large_cost_usd == pytest.approx(600e-6)


async def test_with_stored_text_an_audit_is_a_line_of_a_recording(upstream, engine_with, log):
    upstream.script("small", chain(18)).script("large", chain(19))
    async with engine_with(route={"audit_percent": 100}, log={"text": True}, is_stored=True) as engine:
        await engine.complete(BODY)
        audit = await log.final.get()

    with closing(database_at(engine.config.state)) as database:
        [row] = map(Row.model_validate, exports.recording(database.scan("audits", 0)))
    assert (row.question, len(row.small), row.large[0].text) == (QUESTION, 4, chain(19))
    assert (audit.audit_cost_usd, audit.large_cost_usd) == (pytest.approx(660e-6), pytest.approx(600e-6))


async def test_an_audit_reuses_a_streamed_escalation(upstream, engine_with, log):
    upstream.script("small", all_different()).script("large", chain(18))
    async with engine_with(route={"audit_percent": 100}) as engine:
        async for _ in engine.open({**BODY, "stream": True}).chunks():
            pass
        assert (await log.final.get()).agrees is True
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
        decision = await log.final.get()

    assert (reply["choices"][0]["message"]["content"], reply["allroads"]["reason"]) == (chain(18), "shadow")
    assert (decision.shadow, decision.action, decision.agrees) == (True, action, agrees)
    samples = decision.samples * 30e-6
    assert (decision.cost_usd, decision.audit_cost_usd) == pytest.approx((600e-6, samples))
    assert decision.shadow_cost_usd == pytest.approx(samples + (action == "escalate") * 600e-6)
    assert len(upstream.bodies("large")) == 1


@pytest.mark.parametrize("keeps_text", [False, True])
async def test_text_is_logged_only_where_the_config_says_so(upstream, engine_with, log, keeps_text):
    upstream.script("small", chain(18))
    async with engine_with(log={"text": keeps_text}) as engine:
        await engine.complete(BODY)

    [decision] = log.decisions
    assert ("eggs" in repr(decision)) == keeps_text
    assert decision.large_cost_usd == pytest.approx(600e-6)


async def test_requests_that_a_budget_kept_from_audit_are_not_covered_by_agreement(
    upstream, engine_with, log
):
    upstream.script("small", chain(18)).script("large", chain(18))
    async with engine_with(route={"audit_percent": 100, "budget": {"usd": 1}}) as engine:
        for turn in range(10):
            if turn == 2:
                engine.store.spend.add("route:auto", 0.95)
                upstream.script("small", all_different())
            await engine.complete(BODY)
            await log.final.get()
        summary = await engine.store.summary()

    found = summary.agreement
    assert (found.share.value, found.covered, found.not_open, summary.degraded) == (1, 2, 8, 8)


async def test_a_broken_stream_is_logged_as_failed_and_never_audited(upstream, engine_with, log):
    upstream.script("small", all_different()).script("large", Say(chain(18), cut_after=4))
    async with engine_with(route={"audit_percent": 100}) as engine:
        with pytest.raises(RequestError):
            [chunk async for chunk in engine.open({**BODY, "stream": True}).chunks()]
        record = await log.final.get()

    assert (record.status, record.audited, record.large_cost_usd) == ("failed", False, 0)
    assert record.saved_usd == -record.cost_usd < 0 < record.estimated_usd


async def test_shadow_requests_are_logged_though_their_trials_are_dropped_or_cut_short(
    upstream, engine_with, monkeypatch
):
    monkeypatch.setattr("allroads.engine.engine._AUDIT_DRAIN_SECONDS", 0.05)
    upstream.script("small", STALL).script("large", chain(18))
    async with engine_with(route={"shadow": True}, limits={"max_requests": 2}, is_stored=True) as engine:
        for _ in range(6):
            await engine.complete(BODY)
    async with engine_with(is_stored=True) as restarted:
        summary = await restarted.store.summary()

    assert (summary.requests, summary.trial.agreement.not_compared) == (6, 6)
    assert summary.estimated_usd > 0
    assert summary.spend_usd - summary.estimated_usd == pytest.approx(upstream.bill())
