import asyncio
import socket
import subprocess
import time

import redis

from allroads.state import Audit, Decision

PASSWORD = "s3cret-word"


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
        "shadow": False,
        "prompt_tokens": 40,
        "completion_tokens": 200,
        "cost_usd": 0.1,
        "large_cost_usd": 1.0,
        "latency_ms": 12.5,
        "text": None,
    }
    return Decision(**fields | changes)


def audit(name, **changes):
    fields = {"id": str(name), "time": time.time(), "route": "auto", "agrees": True, "recording": None}
    return Audit(**fields | {"cost_usd": 1.0, "large_cost_usd": 1.0} | changes)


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
