"""Stores that release 0.1.0 wrote, beside what its dashboard and `export` read from them."""

from pathlib import Path

import pytest

from allroads.api.dashboard.decision_view import describe_replies
from allroads.api.dashboard.explanation import explain
from allroads.confidence.settings import ScoringSettings
from tests.state.support import decision, give_feedback, recent
from tests.stored.support import exported

FOLDER = Path(__file__).with_name("version-1")


@pytest.mark.parametrize("is_upgraded", [False, True])
async def test_every_decision_audit_and_feedback_is_exported(stored, started, is_upgraded):
    url, then = stored
    if is_upgraded:
        await started(url)
    assert exported(url, "--route", "auto") == then["recording"]
    for now, before in zip(exported(url, "--format", "jsonl"), then["jsonl"], strict=True):
        assert now.items() >= before.items()
        assert now["status"] == "ok"
        assert now["reason_code"]
        assert (now["worse"] is None) == (now["agrees"] is None)


async def test_totals_windows_and_budgets_carry_on(stored, started):
    url, then = stored
    store = await started(url)
    summary, before = await store.summary("auto"), then["summary"]
    window = store.history("auto").window("confidence")

    assert (summary.requests, summary.actions) == (before["requests"], before["actions"])
    assert summary.savings.saved_usd == pytest.approx(before["savings"]["saved_usd"])
    assert summary.agreement.share.value == pytest.approx(before["audit"]["agreement"]["value"])
    assert summary.worse.share.value == pytest.approx(1 - summary.agreement.share.value)
    assert (summary.worse.rests_on, summary.worse.graded) == ("agreement", 0)
    assert (summary.accuracy.value, summary.accuracy.count) == (0.5, 2)
    assert [len(window), window.mean()] == pytest.approx(then["window"])
    # Redis has let that day's spend expire, by its own clock.
    assert url.startswith("redis") or store.spend.total("route:auto", "day") == pytest.approx(then["spent"])

    store.log(decision("new"))
    await give_feedback(store, then["jsonl"][2]["id"], "19", correct=True)
    summary = await store.summary("auto")
    assert (summary.requests, summary.accuracy.value, summary.accuracy.count) == (
        before["requests"] + 1,
        1,
        2,
    )


async def test_its_decisions_can_be_searched_and_opened(stored, started):
    url, _ = stored
    store, rows = await started(url), exported(url, "--format", "jsonl")
    differed = {row["id"] for row in rows if row["agrees"] is False}

    assert {row["id"] for row in await recent(store, flag="differed")} == differed != set()
    for row in rows:
        found = await store.decision(row["id"])
        assert explain(found)
        assert (
            not found["text"]
            or describe_replies(found, ScoringSettings())["served"]["text"] == row["text"]["reply"]
        )
