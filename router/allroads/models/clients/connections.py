"""POST requests over aiohttp's connection pool.

aiohttp does the pooling, DNS, TLS, proxies, parsing and decompression. Only its `ClientSession` is left out:
the request and response objects that it builds for each call, with support for cookies, redirects and
middleware, cost more CPU than the rest of the call, and one routed request makes ten calls.

A redirect is never followed, since it would carry the prompt to an address that the config does not name.
"""

import asyncio
import functools
from collections.abc import Mapping
from typing import NamedTuple, Self

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

TRANSPORT_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
"""What `PostTarget.post` and reading a response's body can raise."""

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
# Below uvicorn's five seconds, so that vLLM never closes a connection just as we reuse it.
_IDLE_SECONDS = 4


class Connections:
    """One pool for all models, so that a model which a reload replaces leaves nothing to close."""

    @functools.cached_property
    def connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS)

    async def close(self) -> None:
        await self.connector.close()


class HttpResponse(NamedTuple):
    """A response whose body is still to be read. Use it in a `with` block, which frees the connection."""

    status: int
    headers: Mapping[str, str]
    body: aiohttp.StreamReader
    connection: Connection

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A server may answer before it has read the whole request, whose rest would start the next one.
        if (transport := self.connection.transport) and transport.get_write_buffer_size():
            self.connection.close()
        else:
            # This too closes the connection, unless the whole response has arrived.
            self.connection.release()


class PostTarget:
    """One URL, with the headers that every request to it carries."""

    def __init__(self, url: URL, headers: Mapping[str, str], connections: Connections) -> None:
        self._url = url
        self._headers = headers
        self._connections = connections
        self._proxy = _proxy_for(url)
        # Plain HTTP through a proxy names the whole URL. HTTPS goes through a tunnel.
        path = url.with_user(None) if self._proxy and url.scheme == "http" else url.raw_path_qs
        self._request_line = f"POST {path} HTTP/1.1"

    @functools.cached_property
    def _template(self) -> aiohttp.ClientRequest:
        """Tells the pool where to connect, and holds the standard headers, such as `Host`."""
        proxy = URL(self._proxy) if self._proxy else None
        return aiohttp.ClientRequest("POST", self._url, proxy=proxy, loop=asyncio.get_running_loop())

    async def post(self, data: bytes, headers: Mapping[str, str]) -> HttpResponse:
        """Send the request, and return once the response's headers have arrived."""
        connection = await self._connections.connector.connect(self._template, [], _TIMEOUT)
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True)
            fields = self._template.headers.copy()
            fields.update(headers)
            fields.update(self._headers)
            fields["Content-Length"] = str(len(data))
            writer = StreamWriter(protocol, self._template.loop)
            await writer.write_headers(self._request_line, fields)
            await writer.write(data, drain=False)
            head, body = await protocol.read()
            while 100 <= head.code < 200 and head.code != 101:
                head, body = await protocol.read()
        except BaseException:
            connection.close()
            raise
        return HttpResponse(head.code, head.headers, body, connection)


def _proxy_for(url: URL) -> str | None:
    """The proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose for this URL."""
    from urllib.request import getproxies, proxy_bypass

    is_local = url.host in {"localhost", "127.0.0.1", "::1"}
    return None if is_local or proxy_bypass(url.host or "") else getproxies().get(url.scheme)
