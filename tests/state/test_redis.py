import contextlib
import signal
import socket

import pytest
import redis

from allroads.errors import InputError
from allroads.state import Store, StoreError
from tests.state.support import PASSWORD, decision, eventually, recent


def work(store, name):
    store.log(decision(name))
    store.spend.add("route:auto", 1)
    store.history("auto").window("confidence").add(0.5)


def totals(store):
    return store.spend.total("route:auto", "day"), len(store.history("auto").window("confidence"))


async def flush(*stores):
    for store in stores * 2:
        await store.flush()


@pytest.mark.parametrize("saved", [True, False])
async def test_replicas_catch_up_exactly_whether_or_not_redis_kept_its_data(redis_server, started, saved):
    replicas = [await started(redis_server.url) for _ in range(2)]
    for number, store in enumerate(replicas):
        work(store, f"before-{number}")
    await flush(*replicas)
    if saved:
        redis_server.command("SAVE")
    redis_server.stop()

    for number, store in enumerate(replicas):
        work(store, f"during-{number}")
        await eventually(lambda store=store: store.problem)
        work(store, f"later-{number}")
        assert totals(store) == (4, 4)
    with pytest.raises(StoreError):
        await replicas[0].awaited_decision("before-0")

    redis_server.start()
    await flush(*replicas)
    newcomer = await started(redis_server.url)
    assert [(store.problem, totals(store)) for store in (*replicas, newcomer)] == [(None, (6, 6))] * 3
    assert (await newcomer.summary()).requests == len(await recent(newcomer)) == (6 if saved else 4)


async def test_an_idle_replica_restores_what_redis_lost(redis_server, started):
    store = await started(redis_server.url)
    work(store, "a")
    await store.flush()
    redis_server.command("FLUSHALL")
    await flush(store)
    assert totals(await started(redis_server.url)) == (1, 1)


async def test_a_write_that_timed_out_but_landed_counts_once(redis_server, started, monkeypatch):
    monkeypatch.setattr("allroads.state.redis._TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("allroads.state.redis.RedisDatabase.connect", lambda database: None)
    store = await started(redis_server.url)
    redis_server.process.send_signal(signal.SIGSTOP)
    work(store, "a")
    await eventually(lambda: store.problem)
    redis_server.process.send_signal(signal.SIGCONT)
    await eventually(lambda: not store.problem)
    await store.flush()
    assert (totals(store), (await store.summary()).requests) == ((1, 1), 1)


async def test_redis_may_be_down_at_the_start(redis_server, started):
    redis_server.stop()
    store = await started(redis_server.url)
    work(store, "a")
    assert f"127.0.0.1:{redis_server.port}" in store.problem
    assert PASSWORD not in store.problem
    redis_server.start()
    await eventually(lambda: not store.problem)
    assert await store.decision("a")


async def test_a_full_redis_takes_no_part_of_a_batch(redis_server, started):
    store = await started(redis_server.url)
    redis_server.command("CONFIG", "SET", "maxmemory", 1)
    work(store, "a")
    await store.flush()
    assert "maxmemory" in store.problem
    assert redis_server.command("KEYS", "*") == [b"allroads:limits"]
    redis_server.command("CONFIG", "SET", "maxmemory", 0)
    await store.flush()
    assert (store.problem, totals(store)) == (None, (1, 1))


async def test_a_wrong_password_is_named_but_not_shown(redis_server, started):
    store = await started(redis_server.url.replace(PASSWORD, "wrong-word"))
    assert "password" in store.problem
    assert "wrong-word" not in store.problem


async def test_a_newer_schema_is_refused(redis_server, started):
    redis_server.command("SET", "allroads:version", 4)
    with pytest.raises(InputError, match=r"format version 4.*Upgrade allroads"):
        await started(redis_server.url)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter/2@127.0.0.1",
        "redis://user:123#hunter@127.0.0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1/first",
        "redis://:hunter2@127.0.0.1?colour=red",
        "redis://",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="should be a URL such as") as raised:
        Store(url)
    assert "hunter" not in str(raised.value)


async def test_a_primary_that_was_demoted_is_dialled_again(redis_server, started):
    store = await started(redis_server.url)
    with redis.Redis.from_url(redis_server.url) as admin, socket.create_server(("127.0.0.1", 0)) as primary:
        admin.replicaof(*primary.getsockname())
        before = admin.info("stats")["total_connections_received"]
        for name in "abc":
            work(store, name)
            with contextlib.suppress(StoreError):
                await store.flush()
        assert admin.info("stats")["total_connections_received"] > before
