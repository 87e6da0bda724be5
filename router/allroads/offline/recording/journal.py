"""Saves each paid reply as it arrives, so that a command can be stopped and resumed without paying twice."""

import gzip
import hashlib
import json
import os
import zlib
from collections import defaultdict, deque
from pathlib import Path

from allroads.config import Config
from allroads.config.routes import RouteSettings
from allroads.config.server import ServerSettings
from allroads.engine import Engine, store_for_budgets
from allroads.engine.request.parse import estimate_prompt
from allroads.errors import InputError, refuse_newer
from allroads.files import decode, json_lines, parse_json, refuse_bomb, unpacked_limit
from allroads.models.backend import Backend, Headers, PaidReply
from allroads.models.clients.http import Connections
from allroads.models.compat.known_quirks import TOKEN_LIMITS
from allroads.models.price_table import find_prices
from allroads.models.replies.parse import parse_completion
from allroads.models.upstream import build_backend
from allroads.offline.recording.cost_estimate import CallTotals
from allroads.offline.recording.format import VERSION
from allroads.schema import Json
from allroads.wire import loads

_LINE_START = b'{"version": '
_DAY_SECONDS = 86_400


class AppendOnlyFile:
    """A JSON Lines file that is only appended to, and survives a write that was cut short.

    In a `.gz` file, each line is a gzip member of its own.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_gzip = path.suffix == ".gz"
        data = path.read_bytes() if path.exists() else b""
        content, self._intact_bytes = (
            self._decompress_members(data) if self._is_gzip else self._drop_partial_line(data)
        )
        self._separator = b"\n" if content and not content.endswith(b"\n") else b""
        self._has_partial_line = self._intact_bytes < len(data)
        # The content must be UTF-8, since new lines are appended in UTF-8.
        self.lines = list(json_lines(path, decode(content, path)))
        """The lines that the file had when it was opened, without a half-written last one."""

    @staticmethod
    def _drop_partial_line(data: bytes) -> tuple[bytes, int]:
        """The content without a half-written last line, and its length."""
        last = data.rpartition(b"\n")[2]
        try:
            loads(last)
        except ValueError:
            # An invalid last line is dropped only if it starts like ours. Any other may be the user's text.
            if last.startswith(_LINE_START[: len(last)]):
                data = data[: len(data) - len(last)]
        return data, len(data)

    def _decompress_members(self, data: bytes) -> tuple[bytes, int]:
        """The content of the complete gzip members, and their compressed length."""
        members, rest, room = [], data, unpacked_limit(data)
        while rest:
            unpacker = zlib.decompressobj(wbits=31)
            try:
                member = unpacker.decompress(rest, room + 1)
            except zlib.error:
                raise InputError(f"{self.path} is not a gzip file, or is damaged") from None
            if (room := room - len(member)) < 0:
                refuse_bomb(self.path, data)
            if not unpacker.eof:
                if b"\n" in member[:-1] or not member.startswith(_LINE_START[: len(member)]):
                    raise InputError(f"{self.path} is a gzip file that was cut short")
                break
            members.append(member)
            rest = unpacker.unused_data
        return b"".join(members), len(data) - len(rest)

    def append(self, line: str) -> None:
        data = self._separator + line.encode()
        data = gzip.compress(data) if self._is_gzip else data
        try:
            with open(self.path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                if self._has_partial_line:
                    file.truncate(self._intact_bytes)
                file.write(data)
        except OSError as error:
            # A full disk can leave half a line, which the next append must remove first.
            self._has_partial_line = True
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        self._separator, self._has_partial_line = b"", False
        self._intact_bytes += len(data)


class Journal:
    """A file of the replies that were paid for, each under a hash of its call."""

    def __init__(self, path: Path) -> None:
        self._file = AppendOnlyFile(path)
        self._unused: defaultdict[tuple[bool, str], deque[Json]] = defaultdict(deque)
        for where, line in self._file.lines:
            entry = parse_json(line, where)
            if isinstance(entry, dict):
                refuse_newer(f"{where}: this log of calls", entry.get("version"), VERSION)
            if not isinstance(entry, dict) or entry.keys() != {"version", "call", "reply"}:
                raise InputError(f"{where}: not a log of calls that `record` wrote. Move the file away.")
            self._unused[entry["version"] == 1, entry["call"]].append(entry["reply"])

    def take(self, model: str, body: Json) -> Json | None:
        """An earlier run's reply to this call. Each is given once: equal calls are separate samples."""
        # Journals of version 1 hold the same calls, but made without the `logprobs` field.
        in_version_1 = {key: value for key, value in body.items() if key != "logprobs"}
        for is_version_1, asked in (False, body), (False, _without_token_limit(body)), (True, in_version_1):
            if replies := self._unused.get((is_version_1, _call_key(model, asked))):
                return PaidReply(replies.popleft())
        return None

    def add(self, model: str, body: Json, reply: Json) -> None:
        # A budget sets another token limit in each run, so the limit is hashed only if it cut the reply.
        if all(choice["finish_reason"] != "length" for choice in reply["choices"]):
            body = _without_token_limit(body)
        self._file.append(
            json.dumps({"version": VERSION, "call": _call_key(model, body), "reply": reply}) + "\n"
        )


def _without_token_limit(body: Json) -> Json:
    return {key: value for key, value in body.items() if key not in TOKEN_LIMITS}


def _call_key(model: str, body: Json) -> str:
    return hashlib.sha256(json.dumps([model, body], sort_keys=True).encode()).hexdigest()


class JournaledBackend(Backend):
    """Wraps a backend: takes replies from the journal where it can, and saves and counts new ones."""

    def __init__(self, backend: Backend, model: str, journal: Journal, paid: CallTotals) -> None:
        self._backend = backend
        self._model = model
        self._journal = journal
        self._paid = paid

    async def complete(self, body: Json, headers: Headers) -> Json:
        if (reply := self._journal.take(self._model, body)) is None:
            # The reply is parsed before it is saved, so that an error sent with HTTP 200 is never reused.
            parsed = parse_completion(await self._backend.complete(body, headers), self._model)
            # This write blocks on purpose: at an await, a cancellation could lose the paid reply.
            self._journal.add(self._model, body, reply := parsed.raw)
            usage = parsed.with_usage_estimate(estimate_prompt(body)).usage
            self._paid.add(self._model, usage.prompt, usage.completion)
        return reply

    async def warm(self) -> None:
        await self._backend.warm()


def journaled_engine(
    config: Config, name: str, route: RouteSettings, journal: Journal, paid: CallTotals, max_usd: float | None
) -> Engine:
    """Builds an engine with one route, whose models are all journaled and whose requests have no deadline.

    It keeps to `max_usd` and to the server's and the route's budgets, which it shares with any proxy.
    """
    models = {}
    for model in (model for names in route.model_names.values() for model in names):
        settings = config.models[model]
        usual_seconds = None if settings.kind == "local" else config.limits.timeout_seconds
        models[model] = settings.model_copy(
            update={"timeout_seconds": settings.timeout_seconds or usual_seconds}
        )
    if max_usd is not None and (unpriced := [m for m, price in find_prices(models).items() if not price]):
        raise InputError(
            f"--max-usd: the price of '{unpriced[0]}' is unknown. Set models.{unpriced[0]}.price."
        )
    own_config = Config(
        models=models,
        routes={name: route},
        server=ServerSettings(budget=config.server.budget),
        limits=config.limits.model_copy(update={"timeout_seconds": _DAY_SECONDS}),
        state=config.state,
    )
    connections = Connections()
    backends = {
        model: JournaledBackend(build_backend(settings, own_config.limits, connections), model, journal, paid)
        for model, settings in models.items()
    }
    store = store_for_budgets(own_config)
    return Engine(own_config, store=store, backends=backends, connections=connections, max_usd=max_usd)
