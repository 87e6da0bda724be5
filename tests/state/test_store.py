"""What holds for SQLite and Redis alike."""

import asyncio
import math
import time
from contextlib import closing

import pytest

from allroads.state.connection import database_at
from allroads.state.local import LocalState
from tests.state.support import DAY, audited, decision, eventually, give_feedback, ids, log_audit, recent

TEXT = {"question": "What is 2 + 2?", "answer": "4", "reply": "2 + 2 = 4.\nThe answer is 4."}


def window(store):
    return store.history("auto").window("confidence")


async def test_windows_and_budgets_are_shared_in_the_background(url, started):
    first, second = await started(url), await started(url)
    for store, value in (first, 0.25), (second, 0.75):
        window(store).add(value)
        store.spend.add("route:auto", value)
    assert (len(window(first)), first.spend.total("route:auto", "hour")) == (1, 0.25)
    for store in first, second:
        await eventually(
            lambda store=store: len(window(store)) == 2 and store.spend.total("route:auto", "day") == 1
        )
        assert window(store).count(0.75) == (1, 1)
        assert store.spend.total("route:other", "day") == 0


async def test_state_survives_a_restart_and_windows_keep_the_latest(url, started):
    before = await started(url, window_size=5)
    for value in range(8):
        window(before).add(value)
        await before.flush()
    before.spend.add("key:ann", 0.1 + 0.2)
    before.log(decision("a"))
    await before.close()

    after = await started(url, window_size=5)
    assert (len(window(after)), window(after).count(3), window(after).mean()) == (5, (0, 1), 5)
    assert after.spend.total("key:ann", "day") == 0.1 + 0.2
    assert ids(await recent(after)) == ["a"]


async def test_a_budget_starts_again_each_period(url, started, monkeypatch):
    midnight = time.time() // DAY * DAY
    monkeypatch.setattr(time, "time", lambda: midnight + 10)
    store = await started(url)
    store.spend.add("route:auto", 2)
    await store.flush()
    monkeypatch.setattr(time, "time", lambda: midnight + 3610)
    await store.flush()
    assert (store.spend.total("route:auto", "hour"), store.spend.total("route:auto", "day")) == (0, 2)


def test_a_batch_sent_twice_counts_once(url):
    local, database = LocalState(10, print), database_at(url)
    local.backlog.add(decision("a"))
    local.tallies.add(decision("a"))
    local.spend.add("route:auto", 1.5)
    local.windows["w"].add(0.5)
    database.write(local.next_batch())
    database.write(local.next_batch())
    local.confirm(database.read({}))
    assert (len(local.windows["w"]), local.spend.total("route:auto", "day")) == (1, 1.5)
    assert [n for key, n in database.tallies(3600, 0, math.inf) if key.name == "action:accept"] == [1]
    assert local.next_batch() is None
    database.close()


async def test_odd_values_do_not_break_a_batch(url, started):
    store, text = await started(url), {"question": "a\0b😀'); DROP TABLE decisions"}
    store.log(decision("odd", text=text, tag='"\t?'))
    store.log(decision("huge", text={"question": "x" * (5 << 20)}))
    await store.flush()
    assert store.problem is None
    assert (await store.decision("odd"))["text"] == text
    assert (await store.decision("huge"))["text"] is None
    assert (await store.summary()).shed == {"text": 1}
    await give_feedback(store, "odd", "\0")
    assert (await store.decision("odd"))["feedback"]["answer"] == "\0"


async def test_feedback_finds_a_decision_that_another_worker_just_made(url, started):
    maker, taker = await started(url), await started(url)
    maker.log(decision("a", text=TEXT))
    await give_feedback(taker, "a", None, True)
    assert (await maker.decision("a"))["feedback"] == {"answer": None, "correct": True}


async def test_feedback_replaces_earlier_feedback_in_its_tags_totals(url, started):
    store = await started(url)
    for name in "a", "b", "ungraded":
        store.log(decision(name, tag="shop"))
    for name, correct in ("a", True), ("a", False), ("b", True), ("ungraded", None):
        await give_feedback(store, name, "4", correct)
    accuracy = (await store.summary(tag="shop")).accuracy
    assert (accuracy.value, accuracy.count) == (0.5, 2)


@pytest.mark.parametrize("was_sent", [False, True])
async def test_an_amended_decision_replaces_the_first_everywhere(url, started, was_sent):
    store, now = await started(url), time.time()
    first = store.log(decision("a", time=now, action="bypass", shadow=True, audit_chance=1))
    if was_sent:
        await store.flush()
    store.amend(first, audited("a", time=now, action="escalate", shadow=True, audit_chance=1))

    summary = await store.summary()
    assert (summary.actions, summary.savings.requests) == ({"escalate": 1}, 1)
    assert summary.spend_usd == pytest.approx(1.1)
    assert [found["action"] for found in await recent(store)] == ["escalate"]
    assert (ids(await recent(store, action="escalate")), await recent(store, action="bypass")) == (["a"], [])


async def test_processes_leave_each_other_room_in_a_budget(url, started):
    first, second = await started(url), await started(url)
    first.spend.has_budgets = second.spend.has_budgets = True
    first.spend.hold("server", 0.25)
    for store in first, second, first:
        await store.flush()

    assert (second.spend.processes, second.spend.exposure("server", "day", 0.125)) == (2, 0.25 + 0.125)
    second.spend.hold("server", 0.0625)
    # The other may be reserving as much at this very moment.
    assert second.spend.exposure("server", "day", 0.0625) == 0.25 + 2 * 0.125
    second.spend.release("server", 0.0625)
    first.spend.release("server", 0.25)
    await first.close()
    await second.flush()
    assert (second.spend.processes, second.spend.exposure("server", "day", 0.125)) == (1, 0.125)


async def test_the_holds_of_a_process_that_died_lapse(url, started, monkeypatch):
    dead, alive = await started(url), await started(url)
    dead.spend.hold("server", 1)
    await dead.flush()
    await alive.flush()
    assert alive.spend.exposure("server", "day", 0) == 1
    later = time.time() + 11
    monkeypatch.setattr(time, "time", lambda: later)
    assert alive.spend.exposure("server", "day", 0) == 0


async def test_a_burst_of_long_texts_costs_a_healthy_store_no_record(url, started, monkeypatch):
    monkeypatch.setattr("allroads.state.local.TEXT_BYTES", 2 << 20)
    store, told = await started(url), []
    store.on_shed = told.append
    for number in range(100):
        store.log(decision(number, text={"question": "x" * 400_000}))
    await store.flush()

    kept = await recent(store, limit=200)
    assert (len(kept), sum(found["text"] is not None for found in kept)) == (100, 5)
    assert ((await store.summary()).shed, told) == ({"text": 95}, ["text"] * 95)


async def test_old_records_expire(url, started):
    store, old = await started(url), time.time() - 3 * DAY
    log_audit(store, "old", time=old)
    store.log(decision("new"))
    await give_feedback(store, "old", "4")
    assert (await store.summary()).requests == 2

    stricter = await started(url, retention_days=2)
    summary = await stricter.summary()
    assert (ids(await recent(stricter)), summary.requests, summary.agreement.share) == (["new"], 1, None)
    stricter.log(decision("old"))
    assert (await stricter.decision("old"))["feedback"] is None
    with closing(database_at(url)) as database:
        assert list(database.scan("audits", 0)) == []


async def test_many_writers_lose_and_double_nothing(url, started):
    async def work(name):
        store = await started(url)
        for number in range(30):
            store.log(decision(f"{name}-{number}"))
            store.spend.add("route:auto", 1)
            window(store).add(number)
            await store.flush()
        await store.close()

    await asyncio.gather(*map(work, range(4)))
    store = await started(url)
    assert (
        (await store.summary()).requests
        == len(window(store))
        == store.spend.total("route:auto", "day")
        == 120
    )


@pytest.mark.parametrize("private", [None, "sqlite:///:memory:"])
async def test_a_private_store_answers_queries_and_writes_no_file(private, started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = await started(private)
    store.log(decision("a"))
    assert ids(await recent(store)) == ["a"]
    assert list(tmp_path.iterdir()) == []
