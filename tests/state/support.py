import asyncio
import socket
import subprocess
import time

import redis

from allroads.state import AuditRecord, DecisionRecord
from allroads.state.decision_log.search import LogQuery

PASSWORD = "s3cret-word"
DAY = 86400


def decision(name, **changes):
    fields = {
        "id": str(name),
        "time": time.time(),
        "route": "auto",
        "client": None,
        "action": "accept",
        "reason": "unanimous",
        "confidence": 0.9,
        "samples": 2,
        "votes": (2,),
        "served_by": "small",
        "degraded": False,
        "reason_code": "unanimous",
        "prompt_tokens": 40,
        "completion_tokens": 200,
        "cost_usd": 0.1,
        "large_cost_usd": 1.0,
        "latency_ms": 12.5,
        "audit_chance": None if changes.get("action") == "bypass" else 0.0,
    }
    record = DecisionRecord(**fields | changes)
    amounts = record.large_cost_usd, record.cost_usd, record.audit_cost_usd
    call = {"model": "small", "outcome": "ok", "prompt_tokens": 20, "completion_tokens": 100}
    costs = {"sample": record.cost_usd, "audit": record.audit_cost_usd}
    record.calls = tuple(call | {"purpose": purpose, "cost_usd": usd} for purpose, usd in costs.items())
    if record.audit_chance is not None and None not in amounts:
        record.saved_usd = amounts[0] - sum(amounts[1:])
    return record


def audited(name, **changes):
    agrees = changes.get("agrees", True)
    changes.setdefault(
        "worse", None if agrees is None else not agrees and changes.get("verdict") != "not_worse"
    )
    return decision(
        name, **{"audit_chance": 0.5, "audited": True, "agrees": True, "audit_cost_usd": 1.0} | changes
    )


def log_audit(store, name, recording=None, **changes):
    record = store.log(audited(name, **changes))
    store.amend(
        record, record, AuditRecord(id=record.id, time=record.time, route=record.route, recording=recording)
    )


def ids(decisions):
    return [found["id"] for found in decisions]


async def recent(store, limit=50, **search):
    return (await store.search(LogQuery(**search), limit)).decisions


async def give_feedback(store, name, answer, correct=None):
    await store.add_feedback(await store.awaited_decision(name), answer, correct)


async def eventually(condition):
    for _ in range(1000):
        if condition():
            return
        await asyncio.sleep(0.02)
    raise AssertionError("the condition never held")


class RedisServer:
    """A real redis-server on loopback. It saves nothing unless told to, so a restart empties it."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.folder = folder

    def command(self, *words):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    def start(self):
        options = {
            "port": self.port,
            "bind": "127.0.0.1",
            "dir": self.folder,
            "requirepass": PASSWORD,
            "save": "",
        }
        arguments = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.process = subprocess.Popen(["redis-server", *arguments], stdout=subprocess.PIPE, text=True)
        assert any("Ready to accept connections" in line for line in self.process.stdout)

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
