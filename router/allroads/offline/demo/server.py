"""Prepares what the demo serves: stand-ins for the models, a config, and a store filled with requests.

The stand-in is an OpenAI-compatible server on loopback that answers only with the replies of a recording.
"""

import asyncio
import json
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path
from typing import Any

import yaml

from allroads.confidence.request_view import RequestView
from allroads.config import Config, load_config
from allroads.engine import Engine, configured_store
from allroads.engine.request.parse import SESSION_HEADER, Caller, estimate_prompt
from allroads.errors import RequestError
from allroads.models.replies.parse import new_completion, parse_completion
from allroads.models.replies.streams import as_chunks
from allroads.offline.demo import CONFIG
from allroads.offline.recording.format import RecordedRequest
from allroads.schema import Json


def _normalise_question(question: str) -> str:
    return " ".join(question.casefold().split()).rstrip("?.")


class _RecordedReplies:
    """Cycles through each model's replies to a question, so that asking again gives other samples."""

    def __init__(self, rows: Sequence[RecordedRequest]) -> None:
        self._example = rows[0].question
        self._replies = {
            (model, _normalise_question(row.question)): cycle(
                [reply for reply in row.replies if reply.model == model]
            )
            for row in rows
            for model in {reply.model for reply in row.replies}
        }

    def complete(self, body: Json) -> Json:
        question = _normalise_question(RequestView(body).last_user_message)
        if not (replies := self._replies.get((body["model"], question))):
            raise RequestError(
                400,
                "This demo runs no model, and has recorded replies only to its own questions, such as "
                f"'{self._example}' To ask others, run `allroads serve` with your own models.",
            )
        reply = next(replies)
        return parse_completion(
            new_completion(reply.model, [reply.choice()], reply.usage(estimate_prompt(body))), ""
        ).raw


class _ChatHandler(BaseHTTPRequestHandler):
    def __init__(self, models: _RecordedReplies, *connection: Any) -> None:
        self._models = models
        super().__init__(*connection)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if not self.path.endswith("/chat/completions"):
                raise RequestError(400, "This demo has recorded replies only to chat requests.")
            completion = self._models.complete(body)
        except RequestError as error:
            self._send(error.status, "application/json", json.dumps(error.body))
            return
        if body.get("stream"):
            events = [*map(json.dumps, as_chunks(completion)), "[DONE]"]
            self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))
        else:
            self._send(200, "application/json", json.dumps(completion))

    def log_message(self, *_: Any) -> None:
        """Logs nothing, since the proxy already logs each request."""

    def _send(self, status: int, content_type: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def serve_recorded_replies(rows: Sequence[RecordedRequest]) -> Iterator[str]:
    """Runs the server on a free port, and yields its `base_url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_ChatHandler, _RecordedReplies(rows))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@contextmanager
def demo_config(rows: Sequence[RecordedRequest]) -> Iterator[Path]:
    """Yields the path of a temporary config, whose models are served for as long as the block runs."""
    with (
        tempfile.TemporaryDirectory(prefix="allroads-demo-") as folder,
        serve_recorded_replies(rows) as base_url,
    ):
        path = Path(folder, "config.yaml")
        path.write_text(yaml.safe_dump(_demo_settings(base_url, Path(folder, "demo.db"))), "utf-8")
        asyncio.run(_fill_store(load_config(path), rows))
        yield path


def _demo_settings(base_url: str, database: Path) -> Json:
    settings: Json = yaml.safe_load(CONFIG.read_text("utf-8"))
    for name, model in settings["models"].items():
        model.update(model=name, base_url=base_url)
    return settings | {"state": f"sqlite:///{database}"}


async def _fill_store(config: Config, rows: Sequence[RecordedRequest]) -> None:
    async with Engine(config, store=configured_store(config)) as engine:
        for number, row in enumerate(rows, 1):
            # Unrelated questions would be taken for one session, since their prompts begin alike.
            caller = Caller(tag=row.tag, headers={SESSION_HEADER: row.session or f"question-{number}"})
            await engine.complete(row.request | {"model": config.main_route}, caller)
