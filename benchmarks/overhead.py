"""Requests a second through allroads and through the LiteLLM proxy, on one instant loopback upstream.

    python benchmarks/overhead.py RECORDING --litellm .venv-integration/bin/litellm

One worker each, with default settings: allroads logs every decision to SQLite and keeps its metrics.
RECORDING supplies the chains of the full requests, and needs ten samples a question. Each round starts new
servers and asks each question once, so that no cache can profit from a repeat.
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
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import uvloop
from processes import Server, running, serve_command
from upstream import read_rows

HERE = Path(__file__).absolute().parent
CLIENTS = 32
WARM_UP = 32
POLICY = {
    "samples": {"min": 10, "max": 10},
    "scorer": "pathweight",
    "matcher": "lexical",
    "escalate": {"lowest_percent": 15},
}
PLAIN, STREAMED, FULL = "pass-through", "streamed pass-through", "ten chains sampled and scored"


class Figures(NamedTuple):
    rate: float
    cpu_ms: float
    escalated: float


def request(model: str, question: str, **fields: object) -> bytes:
    body = json.dumps(
        {"model": model, "messages": [{"role": "user", "content": question}], **fields}
    ).encode()
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n"
    return f"{head}Authorization: Bearer sk-bench\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def repeated(sent: bytes, seconds: float) -> Iterator[bytes]:
    end = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.repeat(sent))


async def load(server: Server, requests: Iterable[bytes], samples: int = 0) -> Figures:
    turns, served, escalated = iter(requests), 0, 0
    started, cpu = time.monotonic(), server.cpu_seconds

    async def client() -> None:
        nonlocal served, escalated
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        for sent in turns:
            writer.write(sent)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
            )
            if not head.startswith(b"HTTP/1.1 200") or b'"finish_reason":"stop"' not in body:
                raise SystemExit(f"a request failed: {(head + body)[:1000]!r}")
            if samples and b"x-allroads-samples: %d\r\n" % samples not in head:
                raise SystemExit(f"a request did not draw {samples} samples: {head!r}")
            served += 1
            escalated += b"x-allroads-action: escalate" in head
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    rate = served / (time.monotonic() - started)
    # The logs are written a little later, and are part of the cost.
    await asyncio.sleep(0.5)
    return Figures(rate, 1000 * (server.cpu_seconds - cpu) / served, escalated / served)


def allroads(checkout: Path, url: str, folder: Path, native_n: bool) -> contextlib.AbstractContextManager:
    # Without this package, Python would fall back in silence on the one that is installed.
    if not (checkout / "router/allroads/__init__.py").is_file():
        raise SystemExit(f"{checkout} is no checkout of allroads")
    config = {
        "models": {
            "small": {"model": "small", "base_url": url, "native_n": native_n},
            "large": {"model": "large", "base_url": url},
        },
        "routes": {"auto": {"sample": "small", "escalate_to": "large", "policy": POLICY}},
    }
    own = Path(tempfile.mkdtemp(dir=folder))
    # As in an installed package, the source is compiled once and not at every start.
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    source = str(checkout.absolute() / "router")
    return running(serve_command(config, own), "/health", own, PYTHONPATH=source, **bytecode)


def litellm(program: Path, url: str, folder: Path) -> contextlib.AbstractContextManager:
    model = {
        "model_name": "large",
        "litellm_params": {"model": "openai/large", "api_base": url, "api_key": "x"},
    }
    (folder / "litellm.yaml").write_text(json.dumps({"model_list": [model]}))
    command = [str(program.absolute()), "--config", "litellm.yaml", "--host", "127.0.0.1"]
    environment = {"LITELLM_LOCAL_MODEL_COST_MAP": "true", "LITELLM_MASTER_KEY": "sk-bench"}
    return running(command, "/health/liveliness", folder, **environment)


def one_round(
    servers: dict[str, Server], questions: list[bytes], seconds: float
) -> Iterator[tuple[tuple[str, str], Figures]]:
    """The servers take turns, so that a noisy moment falls on all."""
    for kind, sent in ((PLAIN, request("large", "Hi")), (STREAMED, request("large", "Hi", stream=True))):
        for name, server in servers.items():
            uvloop.run(load(server, [sent] * WARM_UP))
            yield (name, kind), uvloop.run(load(server, repeated(sent, seconds)))
    for name, server in servers.items():
        if name != "LiteLLM":
            uvloop.run(load(server, questions[:WARM_UP], 10))
            yield (name, FULL), uvloop.run(load(server, questions[WARM_UP:], 10))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recording", type=Path)
    parser.add_argument("--litellm", type=Path, help="the litellm command; without it there are no ratios")
    parser.add_argument("--against", type=Path, help="a checkout of another commit, to run side by side")
    parser.add_argument("--native-n", action="store_true", help="draw the ten samples in one call")
    parser.add_argument("--seconds", type=float, default=3, help="of each pass-through in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    asked = dict.fromkeys(row["question"] for row in read_rows(options.recording))
    questions = [request("auto", text) for text in asked]
    checkouts = {"allroads": HERE.parent} | ({"other commit": options.against} if options.against else {})
    loads, starts, sizes = defaultdict(list), defaultdict(list), defaultdict(list)

    command = [sys.executable, str(HERE / "upstream.py"), "--recording", str(options.recording.absolute())]
    with tempfile.TemporaryDirectory() as temporary, running(command, "/", Path(temporary)) as upstream:
        folder, url = Path(temporary), f"http://127.0.0.1:{upstream.port}/v1"
        for checkout in checkouts.values():
            with allroads(checkout, url, folder, options.native_n) as server:
                uvloop.run(load(server, questions[:WARM_UP], 10))
        for _ in range(options.rounds):
            with contextlib.ExitStack() as stack:
                servers = {
                    name: stack.enter_context(allroads(checkout, url, folder, options.native_n))
                    for name, checkout in checkouts.items()
                }
                if options.litellm:
                    servers["LiteLLM"] = stack.enter_context(litellm(options.litellm, url, folder))
                for key, figures in one_round(servers, questions, options.seconds):
                    loads[key].append(figures)
                for name, server in servers.items():
                    starts[name].append(server.startup_seconds)
                    sizes[name].append(server.megabytes)

    medians = {key: Figures(*map(statistics.median, zip(*own, strict=True))) for key, own in loads.items()}
    print(f"{'':46}{'requests/s':>11}{'CPU ms':>8}{'escalated':>11}{'x LiteLLM':>11}")
    for (name, kind), (rate, cpu_ms, escalated) in medians.items():
        base = medians.get(("LiteLLM", PLAIN if kind == FULL else kind))
        ratio = f"{rate / base.rate:11.1f}" if base else ""
        print(f"{f'{name}, {kind}':46}{rate:11.0f}{cpu_ms:8.2f}{escalated:11.0%}{ratio}")
    for name in starts:
        seconds, megabytes = statistics.median(starts[name]), statistics.median(sizes[name])
        print(f"{name}: started in {seconds:.2f} s, {megabytes:.0f} MB after the load")


if __name__ == "__main__":
    main()
