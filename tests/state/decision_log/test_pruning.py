"""What a store over its limits gives up, and what it says of that."""

import time
from contextlib import closing

import pytest

from allroads.state.connection import database_at
from allroads.state.database import LogFilter
from allroads.state.decision_log.retention import LogLimits, Pruner
from tests.state.support import DAY, decision, give_feedback, log_audit

MB = 2**20


@pytest.fixture
def database(url):
    with closing(database_at(url)) as database:
        yield database


def shrink(database, by):
    limits, pruner = LogLimits(30, (database.size() - by) / MB), Pruner()
    for _ in range(1000):
        if not pruner.prune(database, limits):
            break
    assert database.size() <= limits.max_mb * MB
    pruner.report(is_last=True)
    return {found["id"]: found for found in database.scan("decisions", 0)}


def total(lines, what):
    return sum(line[what] for line in lines)


@pytest.mark.parametrize("letters", [2000, 10_000])
async def test_text_goes_first_then_plain_decisions_then_the_rest(url, started, database, logged, letters):
    store, text = await started(url), {"question": "x" * letters}
    for number in range(40):
        log_audit(store, f"audited-{number}", recording=text, text=text)
        store.log(decision(f"graded-{number}", text=text))
        await give_feedback(store, f"graded-{number}", "4")
    for number in range(400):
        store.log(decision(number, text=text))
    await store.close()
    before = shrink(database, 0)
    labelled, plain = list(before)[:80], list(before)[80:]

    kept = shrink(database, 200 * letters)
    bare = [name for name in before if kept[name]["text"] is None]
    assert 100 <= len(bare) <= 350
    assert bare == plain[: len(bare)]
    assert all(kept[name] == before[name] | {"text": None} for name in bare)

    while len(kept) > 400:
        kept = shrink(database, 10 * letters)
    left = list(kept)[80:]
    assert left == plain[-len(left) :]
    assert not any(kept[name]["text"] for name in left)
    assert all(kept[name] == before[name] for name in labelled)
    assert len(list(database.scan("audits", 0))) == 40

    while labelled[10] in kept:
        kept = shrink(database, 20_000)
    assert list(kept) == labelled[-len(kept) :]
    assert not any(found["text"] for found in kept.values())
    audits = [audit["id"] for audit in database.scan("audits", 0)]
    assert audits == [name for name in kept if name.startswith("audited")]

    lines = logged("deleted")
    assert {line["cause"] for line in lines} == {"log.max_mb"}
    assert [total(lines, what) for what in ("texts", "decisions", "audits", "feedback")] == [
        480,
        480 - len(kept),
        40 - len(audits),
        40 - (len(kept) - len(audits)),
    ]
    assert (await (await started(url)).summary()).requests == 480


async def test_a_late_record_loses_its_text_before_any_decision_goes(url, started, database):
    store, text = await started(url), {"question": "x" * 100_000}
    store.log(decision("first", text=text))
    await store.flush()
    shrink(database, 50_000)
    late = decision("late", time=time.time() - 60, text=text)
    late.calls = ({"cost_usd": 0.1 + 0.2, "text": "kept"},)
    store.log(late)
    await store.flush()

    kept = shrink(database, 50_000)
    assert [(name, found["text"]) for name, found in kept.items()] == [("late", None), ("first", None)]
    assert kept["late"]["calls"] == list(late.calls)


@pytest.mark.parametrize(("limits", "rounds"), [(LogLimits(1, 100), 10), (LogLimits(30, 0.001), 37)])
async def test_pruning_works_in_bounded_batches(url, started, database, logged, monkeypatch, limits, rounds):
    store, then = await started(url), time.time() - 2 * DAY
    for number in range(95):
        log_audit(store, number, time=then + number)
    await store.close()
    monkeypatch.setattr("allroads.state.decision_log.retention._BATCH_ROWS", 10)

    pruner, left = Pruner(), [95]
    for _ in range(rounds):
        has_more = pruner.prune(database, limits)
        left.append(len(database.search(LogFilter({}), None, 100)[0]))
        assert left[-2] - left[-1] <= 10
    assert (left[-1], has_more) == (0, False)
    assert [line["decisions"] for line in logged("deleted")] == [10]
    pruner.report(is_last=True)
    assert [line["decisions"] for line in logged("deleted")] == [10, 85]


async def test_what_expires_is_logged_up_to_the_stop(url, started, logged, monkeypatch):
    monkeypatch.setattr("allroads.state.store._PRUNE_SECONDS", 0)
    store = await started(url, retention_days=2)
    for number in range(5):
        log_audit(store, number, time=time.time() - 3 * DAY)
        await store.flush()
    await store.close()
    lines = [(line["cause"], line["limit"], line["decisions"], line["audits"]) for line in logged("deleted")]
    assert lines == [("log.retention_days", 2, 1, 1), ("log.retention_days", 2, 4, 4)]


async def test_a_lower_limit_makes_room_in_a_full_redis(redis_server, started):
    store = await started(redis_server.url)
    store.log(decision("a", text={"question": "x" * 100_000}))
    await store.close()
    redis_server.command("CONFIG", "SET", "maxmemory", 1)
    assert (await (await started(redis_server.url, max_mb=0.05)).decision("a"))["text"] is None
