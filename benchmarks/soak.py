"""Many clients, a fifth of upstream calls failing, stalling or cut off, and some clients hanging up.

Fails if a client that stayed got neither an answer nor a well-formed error, or if a task or socket leaked.
"""

import argparse
import asyncio
import collections
import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop
from processes import HTTP, Server, running, serve_command

HANG_UP_SHARE = 0.05
MEMORY_READINGS = 10


def is_error(body: dict) -> bool:
    return set(body.get("error", ())) == {"message", "type", "param", "code"}


def judge(status: int, text: str, is_stream: bool) -> str:
    if status != 200:
        return f"error {status}" if is_error(json.loads(text)) else "MALFORMED"
    if is_stream and not text.endswith("data: [DONE]\n\n"):
        return "MALFORMED"
    last = json.loads(re.findall(r"^data: (\{.*)$", text, re.MULTILINE)[-1] if is_stream else text)
    if is_error(last):
        return "error event in a stream"
    if "The answer is" not in "".join(re.findall(r'"content":"([^"]*)"', text)):
        return "MALFORMED"
    return "degraded answer" if last["allroads"]["degraded"] else "answer"


async def soak(server: Server, clients: int, requests: int) -> tuple[collections.Counter, list[float]]:
    outcomes, memory, turns = collections.Counter(), [], iter(range(requests))
    url = f"http://127.0.0.1:{server.port}/v1/chat/completions"

    async def client(session: aiohttp.ClientSession) -> None:
        for turn in turns:
            chance = random.Random(turn)
            is_stream, hangs_up = chance.random() < 0.5, chance.random() < HANG_UP_SHARE
            model = chance.choices(["auto", "large"], [4, 1])[0]
            body = {
                "model": model,
                "stream": is_stream,
                "messages": [{"role": "user", "content": f"Eggs {turn}?"}],
            }
            try:
                async with (
                    asyncio.timeout(chance.random() / 5 if hangs_up else 120),
                    session.post(url, json=body) as reply,
                ):
                    outcomes[judge(reply.status, await reply.text(), is_stream)] += 1
            except (TimeoutError, aiohttp.ClientError, ValueError, LookupError) as error:
                outcomes["hung up" if hangs_up and isinstance(error, TimeoutError) else "MALFORMED"] += 1
            if (turn + 1) % (requests // MEMORY_READINGS) == 0:
                memory.append(server.megabytes)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return outcomes, memory


def held(server: Server) -> dict[str, int]:
    sockets = len(server.process.net_connections("tcp"))
    with HTTP.open(f"http://127.0.0.1:{server.port}/metrics") as reply:
        tasks = re.findall(r"^allroads_tasks (\d+)", reply.read().decode(), re.MULTILINE)
    return {"tasks": int(tasks[0]), "sockets": sockets}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=500)
    parser.add_argument("--requests", type=int, default=20_000)
    options = parser.parse_args()
    faulty = [sys.executable, str(Path(__file__).absolute().with_name("upstream.py")), "--faults", "0.2"]
    with tempfile.TemporaryDirectory() as name, running(faulty, "/", folder := Path(name)) as upstream:
        model = {"base_url": f"http://127.0.0.1:{upstream.port}/v1", "timeout_seconds": 3}
        policy = {"samples": {"min": 2, "max": 5}, "escalate": {"below": 0.5}, "reflect": {"below": 0.65}}
        config = {
            "models": {name: {"model": name, **model} for name in ("small", "large")},
            "routes": {
                "auto": {"sample": "small", "escalate_to": "large", "policy": policy, "audit_percent": 2}
            },
            "limits": {"timeout_seconds": 20},
        }
        with running(serve_command(config, folder), "/health", folder) as server:
            time.sleep(1)
            before, started = held(server), time.monotonic()
            outcomes, memory = uvloop.run(soak(server, options.clients, options.requests))
            seconds = time.monotonic() - started
            print(f"{options.requests} requests from {options.clients} clients in {seconds:.0f} s")
            # Audits finish, and idle connections to the upstream close.
            time.sleep(25)
            after = held(server)
            tracebacks = (folder / f"{server.port}.log").read_text().count("Traceback")
    for outcome, count in outcomes.most_common():
        print(f"{count:8} {outcome}")
    print("MB at each tenth:", *(f"{megabytes:.0f}" for megabytes in memory))
    print(f"idle before: {before}, idle after: {after}, tracebacks in the log: {tracebacks}")
    sys.exit(bool(outcomes["MALFORMED"] or tracebacks or any(after[key] > before[key] for key in before)))


if __name__ == "__main__":
    main()
