"""Bodies in, JSON and server-sent events out, and noticing when a client hangs up."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from urllib.parse import quote

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from allroads.api.access import engine_of
from allroads.backends import UpstreamError
from allroads.errors import RequestError
from allroads.logs import log
from allroads.schema import Json
from allroads.wire import dumps, loads

# One newline: some clients take a comment that ends in a blank line for an empty event.
_KEEP_ALIVE = b": keep-alive\n"
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_IN_HEADERS = (
    "id",
    "action",
    "confidence",
    "answer",
    "samples",
    "served_by",
    "cost_usd",
    "degraded",
    "reason",
)
_HEADER_CHARS = 200
_HEADER_SAFE = " !\"#$&'()*+,/:;<=>?@[\\]^`{|}"


async def read_json(request: Request) -> Json:
    limit_mb = engine_of(request).config.limits.max_body_mb
    declared, body = request.headers.get("content-length", ""), bytearray()
    is_too_large = declared.isdigit() and int(declared) > limit_mb * 1e6
    if not is_too_large:
        async for piece in request.stream():
            body += piece
            if is_too_large := len(body) > limit_mb * 1e6:
                break
    if is_too_large:
        raise RequestError(413, f"The request is larger than {limit_mb:g} MB (limits.max_body_mb).")
    try:
        parsed = loads(bytes(body))
    except ValueError as error:
        raise RequestError(400, f"The request is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RequestError(400, "The request should be a JSON object.")
    return parsed


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(body), status, headers, "application/json")


def error_response(error: RequestError) -> Response:
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else {}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    # OpenAI's SDKs would repeat the whole fan-out twice more, after our own retries.
    if (isinstance(error, UpstreamError) and error.retry_after is None) or error.code in (
        "insufficient_quota",
        "loop_detected",
    ):
        headers["x-should-retry"] = "false"
    return json_response(error.body, error.status, headers)


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    log.error("request failed", exc_info=error)
    return RequestError(
        500, "allroads failed on this request. Its log has the cause, under the x-request-id."
    )


def report_headers(report: Json | None) -> dict[str, str]:
    """The `allroads` object as headers. An answer is a model's text, so it is percent-encoded."""
    headers = {}
    for key in _IN_HEADERS if report else ():
        if report and (value := report[key]) is not None:
            text = str(value).lower() if isinstance(value, bool) else str(value)[:_HEADER_CHARS].strip()
            if key in ("answer", "served_by", "reason"):
                text = quote(text, _HEADER_SAFE if key == "answer" else _HEADER_SAFE + "%")
            headers[f"x-allroads-{key.replace('_', '-')}"] = text
    return headers


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block and raise `ClientDisconnect` if the client hangs up. Read the body first."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        connection.reschedule(0)

    try:
        async with asyncio.timeout(None) as connection:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if connection.expired():
            raise ClientDisconnect from None
        raise


def event(data: Json) -> bytes:
    return b"data: %b\n\n" % dumps(data)


class EventStream(Response):
    """The status waits for the first event or keep-alive, so that a quick failure is an ordinary error."""

    def __init__(
        self,
        events: AsyncGenerator[bytes],
        headers: Callable[[], Mapping[str, str]],
        on_error: Callable[[RequestError], bytes],
        keep_alive_seconds: float,
    ) -> None:
        self.background = None
        self._events = events
        self._late_headers = headers
        self._on_error = on_error
        self._keep_alive_seconds = keep_alive_seconds
        self._has_begun = False
        self._last_write = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ending, pinger = b"", asyncio.create_task(self._keep_alive(send))
        try:
            async with while_connected(receive), aclosing(self._events) as events:
                async for data in events:
                    await self._write(send, data)
        except Exception as error:
            if isinstance(error, ClientDisconnect) or not self._has_begun:
                raise
            ending = self._on_error(as_request_error(error))
        finally:
            pinger.cancel()
        await send({"type": "http.response.body", "body": ending})

    async def _keep_alive(self, send: Send) -> None:
        while True:
            quiet = time.monotonic() - self._last_write
            if quiet >= self._keep_alive_seconds:
                await self._write(send, _KEEP_ALIVE)
            else:
                await asyncio.sleep(self._keep_alive_seconds - quiet)

    async def _write(self, send: Send, data: bytes) -> None:
        """Each write is whole events, so a keep-alive cannot land inside one."""
        self._last_write = time.monotonic()
        if not self._has_begun:
            self._has_begun = True
            headers = [
                (k.encode(), v.encode()) for k, v in {**_STREAM_HEADERS, **self._late_headers()}.items()
            ]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": data, "more_body": True})
