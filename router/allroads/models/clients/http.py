"""The backend for any OpenAI-compatible server."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import aiohttp
from yarl import URL

from allroads.config.models import ModelSettings
from allroads.models.backend import Backend, Headers
from allroads.models.clients.connections import TRANSPORT_ERRORS, Connections, HttpResponse, PostTarget
from allroads.models.errors import UpstreamError, bad_reply_error, error_from_response
from allroads.models.replies.parse import parse_completion
from allroads.models.replies.streams import as_chunks
from allroads.schema import Json
from allroads.wire import dumps, loads

_EOF_SECONDS = 0.05


class HttpBackend(Backend):
    """Calls an OpenAI-compatible server at the model's `base_url`."""

    def __init__(self, settings: ModelSettings, max_reply_bytes: int, connections: Connections) -> None:
        headers = {"content-type": "application/json", "user-agent": "allroads"}
        if settings.api_key:
            headers["authorization"] = f"Bearer {settings.api_key.get_secret_value()}"
        headers |= {name.lower(): value.get_secret_value() for name, value in settings.headers.items()}
        root = URL(settings.base_url or "")
        self._chat = PostTarget((root / "chat/completions").with_query(root.query), headers, connections)
        self._embeddings = PostTarget((root / "embeddings").with_query(root.query), headers, connections)
        self._model = settings.model
        self._max_reply_bytes = max_reply_bytes

    async def complete(self, body: Json, headers: Headers) -> Json:
        return await self._fetch(self._chat, body, headers)

    async def embed(self, body: Json, headers: Headers) -> Json:
        return await self._fetch(self._embeddings, body, headers)

    async def stream(self, body: Json, headers: Headers) -> AsyncGenerator[Json]:
        request = dumps({**body, "stream": True, "model": self._model})
        try:
            with await self._chat.post(request, headers) as response:
                if response.status != 200 or response.content_type == "application/json":
                    for chunk in as_chunks(parse_completion(await self._read(response), self._model).raw):
                        yield chunk
                    return
                finished = False
                async for data in self._events(response):
                    if data == b"[DONE]":
                        # Only a connection that was read to its end can be used again.
                        if not response.body.is_eof():
                            with contextlib.suppress(TimeoutError):
                                await asyncio.wait_for(response.body.wait_eof(), _EOF_SECONDS)
                        return
                    chunk = _parse(data)
                    finished = finished or _finishes(chunk)
                    yield chunk
                if not finished:
                    raise bad_reply_error("the stream broke off")
        except TRANSPORT_ERRORS as error:
            raise _unreachable(error) from None

    async def _fetch(self, target: PostTarget, body: Json, headers: Headers) -> Json:
        try:
            with await target.post(dumps({**body, "model": self._model}), headers) as response:
                return await self._read(response)
        except TRANSPORT_ERRORS as error:
            raise _unreachable(error) from None

    async def _read(self, response: HttpResponse) -> Json:
        """Read a whole JSON reply, or raise the error that the response holds."""
        size, pieces = 0, []
        while not response.body.at_eof():
            pieces.append(await response.body.readany())
            size += len(pieces[-1])
            self._check_size(size)
        data = b"".join(pieces)
        if response.status == 200:
            return _parse(data)
        try:
            details = loads(data)
        except ValueError:
            details = data.decode(errors="replace").strip() if response.content_type == "text/plain" else None
            if response.status == 404:
                details = "there is nothing at this address. Does base_url end in /v1?"
        raise error_from_response(response.status, details, response.headers)

    async def _events(self, response: HttpResponse) -> AsyncGenerator[bytes]:
        """The data of each server-sent event."""
        size, unfinished, data = 0, bytearray(), list[bytes]()
        while piece := await response.body.readany():
            size += len(piece)
            self._check_size(size)
            unfinished += piece
            if b"\n" not in piece:
                continue
            *lines, rest = bytes(unfinished).split(b"\n")
            unfinished[:] = rest
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:].strip())
                elif data and not line.strip():
                    if event := b"\n".join(data):
                        yield event
                    data.clear()
        if unfinished.startswith(b"data:"):
            data.append(bytes(unfinished[5:].strip()))
        if data:
            yield b"\n".join(data)

    def _check_size(self, size: int) -> None:
        if size > self._max_reply_bytes:
            limit = f"{self._max_reply_bytes / 1e6:g} MB (limits.max_reply_mb)"
            raise UpstreamError(
                502, f"the reply is larger than {limit}", code="upstream_reply_too_large", may_be_billed=True
            )


def _parse(data: bytes) -> Json:
    try:
        reply = loads(data)
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        raise bad_reply_error("the reply is not a JSON object. Does base_url end in /v1?")
    return reply


def _finishes(chunk: Json) -> bool:
    choices = chunk.get("choices")
    for choice in choices if isinstance(choices, list) else ():
        if isinstance(choice, dict) and choice.get("finish_reason"):
            return True
    return False


def _unreachable(error: Exception) -> UpstreamError:
    if isinstance(error, aiohttp.ClientConnectorError | TimeoutError):
        problem = f"cannot connect ({type(getattr(error, 'os_error', error)).__name__})"
        return UpstreamError(502, problem, code="upstream_unreachable", transient=True)
    return bad_reply_error(f"the connection broke off ({type(error).__name__})")
