"""A store that hangs, or takes no writes, holds nobody up and loses as little as it can."""

import asyncio
import os
import shutil
import signal
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import orjson
import pytest

from allroads.state import AuditRecord, Store, StoreError, local
from allroads.state.connection import MOST_WAITING, database_at
from tests.state.support import audited, decision, eventually, recent

NOBODY = 65534


@pytest.fixture
def hung(url, monkeypatch):
    """Feedback hangs in the store's thread until this is set. `calls` are those that got there."""
    hung = threading.Event()
    hung.calls = []

    def add_feedback(_, feedback):
        hung.calls.append(feedback.id)
        hung.wait(60)

    monkeypatch.setattr(type(database_at(url)), "add_feedback", add_feedback)
    yield hung
    hung.set()


def send_feedback(store, count):
    return [asyncio.create_task(store.add_feedback(vars(decision(n)), "4", None)) for n in range(count)]


async def test_waiting_work_is_bounded_and_cancelled_work_never_runs(url, started, hung):
    store = await started(url)
    calls = send_feedback(store, MOST_WAITING + 5)
    await eventually(lambda: hung.calls and calls[-1].done())
    assert [type(call.exception()) for call in calls if call.done()] == [StoreError] * 5

    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    hung.set()
    assert await recent(store) == []
    assert hung.calls == ["0"]


async def test_those_who_wait_are_turned_away_once_the_store_has_a_problem(url, started, hung, monkeypatch):
    def fail(*_):
        raise OSError(5, "broken")

    store = await started(url)
    calls = send_feedback(store, 10)
    await eventually(lambda: hung.calls)
    with monkeypatch.context() as patch:
        patch.setattr(type(database_at(url)), "read", fail)
        await eventually(lambda: all(call.done() for call in calls))
    assert all("broken" in call.exception().message for call in calls)
    hung.set()
    await store.flush()
    assert await recent(store) == []
    assert hung.calls == ["0"]


async def test_nothing_waits_for_a_hung_redis(redis_server, started, monkeypatch):
    monkeypatch.setattr("allroads.state.redis._TIMEOUT_SECONDS", 0.3)
    store = await started(redis_server.url)
    redis_server.process.send_signal(signal.SIGSTOP)
    await eventually(lambda: store.problem)
    feedback = store.add_feedback(vars(decision("a")), "4", None)
    for call in feedback, store.awaited_decision("a"), store.decision("a"), recent(store), store.summary():
        # It fails in its first step, without waiting for anything.
        with pytest.raises(StoreError):
            call.send(None)
    redis_server.process.send_signal(signal.SIGCONT)


@contextmanager
def read_only(folder):
    """Root may write anywhere, so it acts as another user meanwhile."""
    user = os.geteuid()
    for path in folder, *folder.iterdir():
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for path in folder, *folder.iterdir():
            path.chmod(0o700)


@pytest.mark.parametrize("left_behind", [(), ("-wal",), ("-wal", "-shm")])
async def test_a_read_only_folder_still_gives_the_spent_budget(started, tmp_path, left_behind):
    before = await started(f"sqlite:///{tmp_path}/a?.db")
    before.spend.add("server", 5)
    await (before.flush() if left_behind else before.close())
    with tempfile.TemporaryDirectory() as folder:
        for ending in "", *left_behind:
            shutil.copy(tmp_path / f"a?.db{ending}", folder)
        with read_only(Path(folder)):
            store = await started(f"sqlite:///{folder}/a?.db")
            assert "readonly" in store.problem
            store.spend.add("server", 1)
            await store.flush()
            assert (store.spend.total("server", "day"), "readonly" in store.problem) == (6, True)

        await store.flush()
        assert (store.spend.total("server", "day"), store.problem) == (6, None)
        await store.close()


async def test_a_full_redis_still_gives_the_spent_budget(redis_server, started):
    before = await started(redis_server.url)
    before.spend.add("server", 5)
    await before.close()
    redis_server.command("CONFIG", "SET", "maxmemory", 1)
    store = Store(redis_server.url)
    store.spend.has_budgets = True
    await store.start()
    assert (store.spend.total("server", "day"), "maxmemory" in store.problem) == (5, True)
    await store.close()


async def test_a_stopping_process_outlasts_a_short_outage(url, started, monkeypatch):
    store, kind = await started(url), type(database_at(url))
    write, faults = kind.write, [OSError(5, "busy")] * 2

    def write_at_last(database, batch):
        if faults:
            raise faults.pop()
        write(database, batch)

    monkeypatch.setattr("allroads.state.store._LAST_TRIES_SECONDS", 60)
    monkeypatch.setattr(kind, "write", write_at_last)
    store.log(decision("a"))
    await store.close()
    assert await (await started(url)).decision("a")


def test_a_full_backlog_keeps_audits_longest(monkeypatch):
    monkeypatch.setattr(local, "TEXT_BYTES", 0)
    monkeypatch.setattr(local, "BARE_BYTES", 20_000)
    waiting, text = local.Backlog(lambda *_: None), {"question": "2 + 2?"}
    waiting.add(audited("a", text=text))
    waiting.add(AuditRecord(id="a", time=0, route="auto", recording=text))
    for number in range(100):
        waiting.add(decision(number, text=text))

    batch = waiting.take_batch()
    assert [orjson.loads(row.data)["recording"] for row in batch["audits"]] == [text]
    assert [row.id for row in batch["decisions"] if orjson.loads(row.data)["text"]] == ["a"]
    assert len(batch["decisions"]) < 50
