"""Requests a second through allroads and through the LiteLLM proxy, on one instant loopback upstream.

    python benchmarks/overhead.py RECORDING --litellm .venv-integration/bin/litellm

One worker each, with default settings: allroads logs every decision to SQLite and keeps its metrics.
RECORDING supplies the chains of the full requests, and needs ten samples a question.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop
from processes import Server, running, serve_command
from upstream import read_rows

CLIENTS = 32
STARTS = 7


def request(model: str, question: str, **fields: object) -> bytes:
    body = json.dumps(
        {"model": model, "messages": [{"role": "user", "content": question}], **fields}
    ).encode()
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n"
    return f"{head}Authorization: Bearer sk-bench\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def load(server: Server, requests: list[bytes], seconds: float) -> tuple[float, float]:
    """Requests a second, and the server's CPU milliseconds for each."""
    turns, served = itertools.cycle(requests), 0
    started, cpu = time.monotonic(), sum(server.process.cpu_times()[:2])

    async def client() -> None:
        nonlocal served
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        while time.monotonic() - started < seconds:
            writer.write(next(turns))
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
            )
            if not head.startswith(b"HTTP/1.1 200") or b'"finish_reason":"stop"' not in body:
                raise SystemExit(f"a request failed: {(head + body)[:1000]!r}")
            served += 1
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return served / (time.monotonic() - started), 1000 * (sum(server.process.cpu_times()[:2]) - cpu) / served


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recording", type=Path)
    parser.add_argument("--litellm", type=Path, help="the litellm command; without it there are no ratios")
    parser.add_argument("--against", type=Path, help="a checkout of another commit, to run side by side")
    parser.add_argument("--seconds", type=float, default=5, help="of each load in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    questions = [row["question"] for row in read_rows(options.recording)]

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [sys.executable, str(Path(__file__).absolute().with_name("upstream.py"))]
        upstream = stack.enter_context(
            running([*command, "--recording", str(options.recording.absolute())], "/", folder)
        )
        url = f"http://127.0.0.1:{upstream.port}/v1"
        config = {
            "models": {name: {"model": name, "base_url": url} for name in ("small", "large")},
            "routes": {"auto": {"sample": "small", "escalate_to": "large", "policy": "paper-cascade"}},
        }
        starts = []
        for _ in range(STARTS):
            with running(serve_command(config, folder), "/health", folder) as started:
                starts.append(started.startup_seconds)
        ours = stack.enter_context(running(serve_command(config, folder), "/health", folder))
        ours.startup_seconds = statistics.median(starts)
        servers, plain, stream = (
            {"allroads": ours},
            [request("large", "Hi")],
            [request("large", "Hi", stream=True)],
        )
        loads = {
            "allroads, pass-through": (ours, plain),
            "allroads, streamed pass-through": (ours, stream),
            "allroads, ten chains sampled and scored": (ours, [request("auto", text) for text in questions]),
        }
        if options.against:
            (other := folder / "other").mkdir()
            source = str(options.against.absolute() / "router")
            theirs = servers["other commit"] = stack.enter_context(
                running(serve_command(config, other), "/health", other, PYTHONPATH=source)
            )
            loads |= {
                name.replace("allroads", "other commit"): (theirs, sent) for name, (_, sent) in loads.items()
            }
        if options.litellm:
            model = {
                "model_name": "large",
                "litellm_params": {"model": "openai/large", "api_base": url, "api_key": "x"},
            }
            (folder / "litellm.yaml").write_text(json.dumps({"model_list": [model]}))
            command = [str(options.litellm.absolute()), "--config", "litellm.yaml", "--host", "127.0.0.1"]
            environment = {"LITELLM_LOCAL_MODEL_COST_MAP": "true", "LITELLM_MASTER_KEY": "sk-bench"}
            theirs = servers["LiteLLM"] = stack.enter_context(
                running(command, "/health/liveliness", folder, **environment)
            )
            loads |= {
                "LiteLLM, pass-through": (theirs, plain),
                "LiteLLM, streamed pass-through": (theirs, stream),
            }

        # Rounds take turns, so that a noisy moment falls on both. The first only warms up.
        rounds = [
            {name: uvloop.run(load(*target, seconds)) for name, target in loads.items()}
            for seconds in [1] + [options.seconds] * options.rounds
        ][1:]
        medians = {name: [statistics.median(r[name][i] for r in rounds) for i in (0, 1)] for name in loads}
        print(f"{'':46}{'requests/s':>11}{'CPU ms':>8}{'x LiteLLM':>11}")
        for name, (rate, cpu_ms) in medians.items():
            base = medians.get(
                "LiteLLM, streamed pass-through" if "streamed" in name else "LiteLLM, pass-through"
            )
            print(f"{name:46}{rate:11.0f}{cpu_ms:8.2f}" + (f"{rate / base[0]:11.1f}" if base else ""))
        for name, server in servers.items():
            print(
                f"{name}: started in {server.startup_seconds:.2f} s, {server.megabytes:.0f} MB after the load"
            )


if __name__ == "__main__":
    main()
