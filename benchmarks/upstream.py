"""An instant OpenAI-compatible upstream, lean enough to leave the CPU to the proxy in front of it.

With a recording, it replays each question's samples in turn, as many as `n` asks for, and as the model
"large" its large reply. With --faults, that share of calls fails, stalls or is cut off.
"""

import argparse
import asyncio
import gzip
import itertools
import json
import random
import re
from pathlib import Path

import orjson
import uvloop

PLAIN = "1. Each box holds 6 eggs.\n2. Three boxes hold {0} eggs.\nThe answer is {0}."
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "instant"}
USAGE = {"prompt_tokens": 50, "completion_tokens": 100, "total_tokens": 150}


def response(body: bytes, kind: str = "application/json", status: str = "200 OK") -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def whole(*texts: str) -> bytes:
    choices = [
        {"index": index, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        for index, text in enumerate(texts)
    ]
    return response(orjson.dumps({**HEAD, "object": "chat.completion", "choices": choices, "usage": USAGE}))


def streamed(text: str) -> bytes:
    choices = [
        {"index": 0, "delta": {"content": word}, "finish_reason": None}
        for word in re.findall(r"\S+\s*", text)
    ]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": USAGE}]
    events = (
        b"data: %b\n\n" % orjson.dumps({**HEAD, "object": "chat.completion.chunk", **c}) for c in chunks
    )
    return response(b"".join(events) + b"data: [DONE]\n\n", "text/event-stream")


def read_rows(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="\n") as lines:
        return [json.loads(line) for line in lines]


async def serve(port: int, recording: Path | None, faults: float) -> None:
    rows = read_rows(recording) if recording else []
    recorded = {
        (row["question"], model): itertools.cycle([reply["text"] for reply in row[model]])
        for row in rows
        for model in ("small", "large")
    }
    texts = [PLAIN.format(answer) for answer in (18, 18, 18, 19, 20)]
    replies = {False: [whole(text) for text in texts], True: [streamed(text) for text in texts]}
    chance = random.Random(0)

    async def connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                length = re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n"))
                if length is None:
                    writer.write(response(b"{}"))
                    continue
                request = orjson.loads(await reader.readexactly(int(length[1])))
                if samples := recorded.get((request["messages"][0]["content"], request["model"])):
                    reply = whole(*itertools.islice(samples, request.get("n", 1)))
                else:
                    reply = chance.choice(replies[bool(request.get("stream"))])
                fault = chance.choice(("fail", "stall", "cut")) if chance.random() < faults else None
                if fault == "stall":
                    await reader.read()
                    return
                if fault == "cut":
                    writer.write(reply[: len(reply) // 2])
                    return
                writer.write(response(b'{"error": "down"}', status="500 Error") if fault else reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    await (await asyncio.start_server(connection, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--recording", type=Path)
    parser.add_argument("--faults", type=float, default=0)
    options = parser.parse_args()
    uvloop.run(serve(options.port, options.recording, options.faults))
