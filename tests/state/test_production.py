"""`allroads serve` in real processes, while its store or the process itself fails."""

import itertools
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException

import psutil
import pytest

from tests.state.support import PASSWORD
from tests.support import Upstream, chain, config_for, proxy_in_process, user, wait_for

SAMPLES = 5
LOWEST_15 = {
    "samples": {"min": SAMPLES, "max": SAMPLES},
    "scorer": "vote",
    "escalate": {"lowest_percent": 15},
}


def small_model(body):
    """Right with the chance that the question states."""
    rng = random.Random(body["seed"])
    skill = float(body["messages"][-1]["content"].split()[-1])
    return chain(18 if rng.random() < skill else rng.randrange(19, 25))


@pytest.fixture
def upstream():
    with Upstream().script("small", small_model).script("large", chain(18)) as scripted:
        yield scripted


def test_replicas_share_one_percentage_and_outlive_redis(redis_server, upstream, tmp_path):
    config = config_for(upstream, tmp_path, LOWEST_15, state=redis_server.url)
    seeds, actions = itertools.count(), {0.9: [], 0.4: []}

    def ask(proxy, skill, seed):
        reply = proxy.chat(messages=user(f"How many eggs? {skill}"), seed=seed)
        assert reply.status == 200, reply.text
        actions[skill].append(reply.json["allroads"]["action"])

    def traffic(count):
        with ThreadPoolExecutor(4) as pool:
            turns = list(zip(replicas, actions, strict=True)) * count
            for request in [pool.submit(ask, *turn, next(seeds)) for turn in turns]:
                request.result()

    def statuses():
        return {proxy.send("/ready").json["status"] for proxy in replicas}

    with ExitStack() as stack:
        replicas = []
        for name in "easy", "hard":
            (tmp_path / name).mkdir()
            replicas.append(stack.enter_context(proxy_in_process(config, tmp_path / name)))
        traffic(300)
        redis_server.command("SAVE")
        redis_server.stop()
        traffic(60)
        wait_for(lambda: statuses() == {"degraded"})
        assert "allroads_store_up 0.0" in replicas[0].send("/metrics").text
        assert PASSWORD not in replicas[0].send("/ready").text + replicas[0].log.read_text()
        redis_server.start()
        traffic(140)
        wait_for(lambda: statuses() == {"ok"})

    easy, hard = (taken.count("escalate") / len(taken) for taken in actions.values())
    print(f"escalated: easy {easy:.1%}, hard {hard:.1%}, together {(easy + hard) / 2:.1%}")
    assert (easy + hard) / 2 == pytest.approx(0.15, abs=0.02)
    assert easy < 0.05
    assert redis_server.command("HLEN", "allroads:decisions") == 1000


@pytest.mark.parametrize("workers", [1, 2])
def test_a_kill_under_load_keeps_feedback_and_what_was_written_in_the_background(upstream, tmp_path, workers):
    answered, acknowledged, stop = [], set(), threading.Event()

    def ask():
        with suppress(OSError, HTTPException):
            while not stop.is_set():
                answered.append(proxy.chat(messages=user("How many eggs? 0.7")).json["allroads"]["id"])

    def give_feedback():
        # On old decisions: feedback on a new one would have the log written early.
        with suppress(OSError, HTTPException):
            for turn in itertools.count():
                wait_for(lambda turn=turn: stop.is_set() or len(answered) > 2 * turn + 100)
                if stop.is_set():
                    return
                name = answered[turn]
                assert proxy.send("/v1/feedback", {"id": name, "answer": "18"}).status == 200
                acknowledged.add(name)

    def stored(table):
        with closing(sqlite3.connect(tmp_path / "state.db")) as db:
            return {name for (name,) in db.execute(f"SELECT id FROM {table}")}

    config = config_for(upstream, tmp_path, LOWEST_15, log={"text": True})
    with (
        proxy_in_process(config, tmp_path, "--workers", str(workers)) as proxy,
        ThreadPoolExecutor(5) as pool,
    ):
        try:
            clients = [pool.submit(client) for client in [give_feedback] + [ask] * 4]
            wait_for(lambda: len(acknowledged) >= 20)
            earlier = set(answered)
            wait_for(lambda: earlier <= stored("decisions"))
            server = psutil.Process(proxy.process.pid)
            for process in server, *server.children(recursive=True):
                process.kill()
        finally:
            stop.set()
    for finished in clients:
        finished.result()

    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert earlier <= stored("decisions")
    assert acknowledged <= stored("feedback")
