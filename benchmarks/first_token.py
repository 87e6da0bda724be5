"""What `first_token_seconds` buys and what it costs, through a running proxy.

python benchmarks/first_token.py RECORDING [--policy balanced|accept|tuned] [--seconds 0.8 2]

The replies are recorded ones, from the recording's second half. Their pace is made up: see PACES. `accept` is
`balanced` with `open_ended: accept`, and `tuned` is tuned for a cost of 30 on the first half. Cost is by the
proxy's own ledger, cancelled calls included.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, quantiles

import aiohttp
from aiohttp import web
from processes import running, serve_command
from recorded import config_of, priced_recording, print_table, tune

from allroads.models.replies.parse import new_completion, parse_completion
from allroads.models.replies.streams import as_chunks
from allroads.offline.recording.format import RecordedRequest
from allroads.offline.recording.marking import Marking
from allroads.offline.recording.pricing import PricedRecording
from allroads.policy.settings import load_policy
from allroads.schema import Json

PACES = {"small": (0.2, 150), "middle": (0.3, 100), "large": (0.4, 60)}
"""Seconds to the first token, and tokens a second. Each call is slower or faster by about a tenth."""
CHUNK_CHARS = 40
CLIENTS = 20


class PacedUpstream:
    def __init__(self, rows: list[RecordedRequest]) -> None:
        self.turns: Counter[tuple[str, str]] = Counter()
        self._rows = {json.dumps(row.request["messages"]): row for row in rows}
        self._chance = random.Random(0)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        row, model = self._rows[key := json.dumps(body["messages"])], body["model"]
        role = next(role for role in PACES if any(each.model == model for each in getattr(row, role)))
        own = [each for each in getattr(row, role) if each.model == model]
        reply = own[self.turns[key, model] % len(own)]
        self.turns[key, model] += 1
        slowness, (wait, rate) = self._chance.lognormvariate(0, 0.1), PACES[role]
        writing = slowness * row.usage(reply).completion / rate
        whole = parse_completion(new_completion(model, [reply.choice()], row.usage(reply)), model).raw
        await asyncio.sleep(slowness * wait + (0 if body.get("stream") else writing))
        if not body.get("stream"):
            return web.json_response(whole)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for chunk in as_chunks(whole):
                text = chunk["choices"] and chunk["choices"][0]["delta"].get("content")
                for start in range(0, len(text or " "), CHUNK_CHARS):
                    if text:
                        chunk["choices"][0]["delta"]["content"] = text[start : start + CHUNK_CHARS]
                    await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
                    await asyncio.sleep(
                        writing * min(CHUNK_CHARS, len(text) - start) / len(text) if text else 0
                    )
            await response.write(b"data: [DONE]\n\n")
        return response


@dataclass
class Answer:
    seconds: float
    quality: float
    report: Json


async def ask(session: aiohttp.ClientSession, row: RecordedRequest, model: str) -> Answer:
    started, seconds, text, report = time.monotonic(), 0.0, "", {}
    async with session.post(
        "/v1/chat/completions", json=row.request | {"model": model, "stream": True}
    ) as got:
        async for line in got.content:
            if line.startswith(b"data: {"):
                chunk = json.loads(line[6:])
                text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
                seconds = seconds or bool(text) * (time.monotonic() - started)
                report = chunk.get("allroads", report)
    served = next(e for e in row.replies if e.model == report["served_by"] and e.sample().text == text)
    return Answer(seconds or time.monotonic() - started, Marking(row).quality(served), report)


async def measure(port: int, recording: PricedRecording, model: str) -> list[str]:
    async def client(rows: list[RecordedRequest]) -> list[Answer]:
        await asyncio.sleep(random.random())
        return [await ask(session, row, model) for row in rows]

    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        parts = await asyncio.gather(
            *(client(list(recording.rows[turn::CLIENTS])) for turn in range(CLIENTS))
        )
    answers = [answer for part in parts for answer in part]
    times = quantiles([answer.seconds for answer in answers], n=20)
    reasons = Counter(answer.report["reason"] for answer in answers)
    late = sum(count for reason, count in reasons.items() if reason.startswith("not decided"))
    spent = sum(answer.report["cost_usd"] for answer in answers)
    cost = spent / sum(recording.usd(row, row.large[0]) for row in recording.rows)
    return [
        f"{times[9]:.2f}",
        f"{times[18]:.2f}",
        f"{max(answer.seconds for answer in answers):.2f}",
        *(f"{100 * count / len(answers):.0f}" for count in (late, reasons["streamed unchecked"])),
        f"{100 * fmean(answer.quality for answer in answers):.1f} @ {100 * cost:.0f}",
    ]


def main(options: argparse.Namespace, folder: Path) -> None:
    whole = priced_recording(options.recording)
    middle = len(whole.rows) // 2
    recording = replace(whole, rows=whole.rows[middle:][: options.requests])
    balanced = load_policy("balanced", Path()).model_dump(exclude_defaults=True)
    policy = {"balanced": balanced, "accept": balanced | {"open_ended": "accept"}}.get(options.policy) or str(
        tune(replace(whole, rows=whole.rows[:middle]), 30, folder)
    )
    asyncio.run(compare(recording, policy, options.seconds, folder))


async def compare(recording: PricedRecording, policy: Json | str, limits: list[float], folder: Path) -> None:
    upstream, app = PacedUpstream(list(recording.rows)), web.Application()
    app.router.add_post("/v1/chat/completions", upstream.answer)
    await (runner := web.AppRunner(app, handler_cancellation=True, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    config = config_of(recording, f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
    route = config["routes"]["auto"] | {"policy": policy}
    config["routes"] = {"not set": route} | {f"{s:g}": route | {"first_token_seconds": s} for s in limits}
    rows = []
    with running(serve_command(config, folder), "/health", folder) as server:
        for model in (route["escalate_to"], *config["routes"]):
            upstream.turns.clear()
            rows.append([model, *await measure(server.port, recording, model)])
    await runner.cleanup()
    head = ["Median s", "95% within", "Slowest", "Too late %", "Released %", "Quality @ cost"]
    print_table(["`first_token_seconds`", *head], *rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--policy", choices=["balanced", "accept", "tuned"], default="balanced")
    parser.add_argument("--seconds", type=float, nargs="+", default=[0.8, 2])
    parser.add_argument("--requests", type=int, default=150)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
