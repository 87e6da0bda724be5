"""What holds for SQLite and Redis alike."""

import asyncio
import math
import time

import pytest

from allroads.state import Store
from allroads.state.local import LocalState
from allroads.state.urls import database_at
from tests.state.support import audit, decision, eventually

DAY = 86400
TEXT = {"question": "What is 2 + 2?", "answer": "4", "reply": "2 + 2 = 4.\nThe answer is 4."}


def window(store):
    return store.history("auto").window("confidence")


def ids(decisions):
    return [found["id"] for found in decisions]


async def test_windows_and_budgets_are_shared_in_the_background(url, started):
    first, second = await started(url), await started(url)
    for store, value in (first, 0.25), (second, 0.75):
        window(store).add(value)
        store.spend("route:auto", value)
    assert (len(window(first)), first.spent("route:auto", "hour")) == (1, 0.25)
    for store in first, second:
        await eventually(
            lambda store=store: len(window(store)) == 2 and store.spent("route:auto", "day") == 1
        )
        assert window(store).count(0.75) == (1, 1)
        assert store.spent("route:other", "day") == 0


async def test_state_survives_a_restart_and_windows_keep_the_latest(url, started):
    before = await started(url, window_size=5)
    for value in range(8):
        window(before).add(value)
        await before.flush()
    before.spend("key:ann", 0.1 + 0.2)
    before.log(decision("a"))
    await before.close()

    after = await started(url, window_size=5)
    assert (len(window(after)), window(after).quantile(0), window(after).mean()) == (5, 3, 5)
    assert after.spent("key:ann", "day") == 0.1 + 0.2
    assert ids(await after.recent()) == ["a"]


async def test_a_budget_starts_again_each_period(url, started, monkeypatch):
    midnight = time.time() // DAY * DAY
    monkeypatch.setattr(time, "time", lambda: midnight + 10)
    store = await started(url)
    store.spend("route:auto", 2)
    await store.flush()
    monkeypatch.setattr(time, "time", lambda: midnight + 3610)
    await store.flush()
    assert (store.spent("route:auto", "hour"), store.spent("route:auto", "day")) == (0, 2)


def test_a_batch_sent_twice_counts_once(url):
    local, database = LocalState(10), database_at(url)
    local.log(decision("a"))
    local.ledger.add("route:auto", 1.5)
    local.windows["w"].add(0.5)
    database.write(local.next_batch())
    database.write(local.next_batch())
    local.confirm(database.read({}))
    assert (len(local.windows["w"]), local.ledger.total("route:auto", "day")) == (1, 1.5)
    assert [n for key, n in database.tallies(3600, 0) if key.name == "action:accept"] == [1]
    assert local.next_batch() is None
    database.close()


async def test_recent_filters_and_pages_through_equal_times(url, started):
    store, now = await started(url), time.time()
    store.log(decision("rare", time=now - 1, client='"route":"b"', action="escalate"))
    for number in range(2500):
        store.log(decision(f"{number:04}", time=now, route="ab"[number % 2]))
    await store.flush()
    assert ids(await store.recent(limit=2)) == ["2499", "2498"]
    assert ids(await store.recent(route="b", limit=2, before="2499")) == ["2497", "2495"]
    assert ids(await store.recent(route="b", before="0002")) == ["0001"]
    assert ids(await store.recent(action="escalate", client='"route":"b"')) == ["rare"]
    assert await store.recent(before="unknown") == await store.recent(route="\ud800") == []
    assert len(await store.recent(limit=10**9)) == 500
    assert await store.recent(limit=-1) == []


async def test_odd_values_do_not_break_a_batch(url, started):
    store = await started(url)
    store.log(
        decision("odd", text={"question": "a\0b\ud800c😀'); DROP TABLE decisions"}, prompt_tokens=10**30)
    )
    store.log(decision("nan", cost_usd=math.nan, confidence=math.nan))
    store.log(decision("huge", text={"question": "x" * (5 << 20)}))
    store.spend("route:auto", math.nan)
    await store.flush()
    assert store.problem is None
    assert (await store.decision("odd"))["text"] == {"question": "a\0b\ufffdc😀'); DROP TABLE decisions"}
    assert (await store.decision("huge"))["text"] is None
    assert (await store.summary()).unpriced_requests == 1
    assert await store.feedback("odd", "\0\udc00")
    assert (await store.decision("odd"))["feedback"]["answer"] == "\0\ufffd"


async def test_feedback_finds_a_decision_that_another_worker_just_made(url, started):
    maker, taker = await started(url), await started(url)
    maker.log(decision("a", text=TEXT))
    maker.log(audit("a", agrees=False))
    assert await taker.feedback("a", "4")
    found = await maker.decision("a")
    assert (found["feedback"], found["audit"]["agrees"]) == ({"answer": "4", "correct": True}, False)


async def test_feedback_is_for_the_owner_and_replaces_earlier_feedback(url, started):
    store = await started(url)
    for name, text in ("a", TEXT), ("b", TEXT), ("textless", None):
        store.log(decision(name, client="ann", text=text))
    assert not await store.feedback("a", "4", client="bob")
    for name, answer in ("a", "4"), ("a", "5"), ("b", "4.0"), ("textless", "4"):
        assert await store.feedback(name, answer, client="ann")
    accuracy = (await store.summary()).accuracy
    assert (accuracy.value, accuracy.count) == (0.5, 2)


async def test_feedback_on_an_unknown_decision_is_refused():
    assert not await Store().feedback("unknown", "4")


async def test_old_records_expire(url, started):
    store, old = await started(url), time.time() - 3 * DAY
    for record in decision("old", time=old), audit("old", time=old), decision("new"):
        store.log(record)
    assert await store.feedback("old", "4")
    assert (await store.summary()).requests == 2

    stricter = await started(url, retention_days=2)
    summary = await stricter.summary()
    assert (ids(await stricter.recent()), summary.requests, summary.audit) == (["new"], 1, None)
    stricter.log(decision("old"))
    again = await stricter.decision("old")
    assert (again["audit"], again["feedback"]) == (None, None)


async def test_the_size_limit_drops_the_oldest_but_not_their_sums(url, started):
    store = await started(url)
    for number in range(400):
        store.log(decision(f"{number:03}", text={"question": "x" * 10_000}))
    await store.close()

    limited = await started(url, max_mb=1)
    kept = ids(await limited.recent(limit=400))
    assert 80 <= len(kept) <= 105
    assert kept == [f"{399 - age:03}" for age in range(len(kept))]
    assert (await limited.summary()).requests == 400


async def test_many_writers_lose_and_double_nothing(url, started):
    async def work(name):
        store = await started(url)
        for number in range(30):
            store.log(decision(f"{name}-{number}"))
            store.spend("route:auto", 1)
            window(store).add(number)
            await store.flush()
        await store.close()

    await asyncio.gather(*map(work, range(4)))
    store = await started(url)
    assert (await store.summary()).requests == len(window(store)) == store.spent("route:auto", "day") == 120


@pytest.mark.parametrize("private", [None, "sqlite:///:memory:"])
async def test_a_private_store_answers_queries_and_writes_no_file(private, started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = await started(private)
    store.log(decision("a"))
    assert ids(await store.recent()) == ["a"]
    assert list(tmp_path.iterdir()) == []
