"""A config that sets no limit never shortens the store's."""

import time
from contextlib import closing

import pytest

from allroads.state.connection import database_at
from allroads.state.local import LocalState
from tests.state.support import DAY, decision, give_feedback, ids, log_audit, recent


@pytest.fixture(autouse=True)
def _prune_at_every_exchange(monkeypatch):
    monkeypatch.setattr("allroads.state.store._PRUNE_SECONDS", 0)


def aged(days, **changes):
    return decision(days, time=time.time() - days * DAY, **changes)


async def kept(store, *records):
    for record in records:
        store.log(record)
    await store.flush()
    return ids(await recent(store))


def write_without_limits(url, *records):
    """As earlier releases did."""
    local = LocalState(10, print)
    with closing(database_at(url)) as database:
        for record in records:
            local.backlog.add(record)
            database.write(local.next_batch())
            local.confirm(database.read({}))


async def test_a_default_config_keeps_what_another_set_out_to_keep(url, started):
    configured = await started(url, retention_days=365)
    log_audit(configured, "old", time=time.time() - 200 * DAY)
    await give_feedback(configured, "old", "4")

    assert await kept(await started(url), aged(400)) == ["old"]
    with closing(database_at(url)) as database:
        assert [audit["feedback"]["answer"] for audit in database.scan("audits", 0)] == ["4"]


async def test_a_new_store_keeps_thirty_days_until_a_config_says_otherwise(url, started, logged):
    default = await started(url)
    assert await kept(default, aged(29), aged(31)) == ["29"]
    assert await kept(await started(url), aged(31)) == ["29"]
    await started(url, retention_days=365)
    assert await kept(default, aged(31)) == ["29", "31"]
    await started(url, retention_days=30.5)
    assert await kept(default, aged(31)) == ["29"]
    assert logged("the store has records") == []


async def test_the_size_limit_is_remembered_apart_from_the_retention(url, started):
    await started(url, max_mb=0.5)
    store = await started(url, retention_days=5)
    await kept(store, aged(1, text={"question": "x" * 900_000}))
    assert (await store.decision("1"))["text"] is None


async def test_a_store_that_remembers_no_limits_loses_nothing(url, started, logged, monkeypatch):
    write_without_limits(url, aged(10), aged(200, text={"question": "x" * 2_000_000}))

    def with_a_small_default(url):
        database = database_at(url)
        database.default_max_mb = 1
        return database

    monkeypatch.setattr("allroads.state.store.database_at", with_a_small_default)
    store = await started(url)
    later = time.time() + 100 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert await kept(store) == ["10", "200"]
    assert (await store.decision("200"))["text"]
    [line] = logged("the store has records")
    assert (line["retention_days"], line["max_mb"]) == ("unlimited", 4)

    assert await kept(await started(url, retention_days=150, max_mb=10)) == ["10"]
    await started(url)
    assert len(logged("the store has records")) == 1


async def test_limits_are_restored_to_a_redis_that_lost_them(redis_server, started):
    configured = await started(redis_server.url, retention_days=365)
    redis_server.command("FLUSHALL")
    default = await started(redis_server.url)
    await configured.flush()
    assert await kept(default, aged(200), aged(400)) == ["200"]


async def label(store, days, text):
    """One decision with each kind of label. Gives their ids."""
    then = time.time() - days * DAY
    log_audit(store, "audited", recording=text, time=then, text=text)
    store.log(decision("checked", time=then + 1, text=text, cheap_was_worse=False))
    store.log(decision("graded", time=then + 2, text=text))
    await give_feedback(store, "graded", "4", correct=False)
    return ["graded", "checked", "audited"]


async def test_labels_outlast_the_default_retention_but_not_one_that_is_set(url, started, monkeypatch):
    # A client's own field of this name makes no label.
    store, text = await started(url), {"question": "Why?", "cheap_was_worse": True, "served": 1}
    labelled = await label(store, 1, text)
    await kept(store, aged(2, text=text))
    later = time.time() + 400 * DAY
    monkeypatch.setattr(time, "time", lambda: later)

    assert await kept(store) == labelled
    assert [found["text"] for found in await recent(store)] == [None] * 3
    assert (await store.decision("graded"))["feedback"] == {"answer": "4", "correct": False}
    with closing(database_at(url)) as database:
        [audit] = database.scan("audits", 0)
        assert (audit["id"], audit["recording"], audit["served"]) == ("audited", None, None)
    assert await kept(await started(url, retention_days=365)) == []


async def test_labels_outgrow_the_default_size_but_not_one_that_is_set(url, started, logged, monkeypatch):
    def with_a_small_default(url):
        database = database_at(url)
        database.default_max_mb = 0.5
        return database

    monkeypatch.setattr("allroads.state.store.database_at", with_a_small_default)
    store = await started(url)
    labelled = await label(store, 1, None)
    log_audit(store, "large", tag="x" * 600_000)
    labelled.insert(0, "large")
    assert await kept(store) == labelled
    assert await kept(store, aged(0)) == ["0", *labelled]
    assert len(logged("labels fill the log")) == 1
    assert "audited" not in await kept(await started(url, max_mb=0.5))
