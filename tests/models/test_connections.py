"""What the HTTP client puts on the wire and takes from it, against a server that sends given bytes."""

import asyncio
import contextlib
import gzip
import re

import pytest

from allroads.config.models import ModelSettings
from allroads.models import UpstreamError
from allroads.models.clients.http import Connections, HttpBackend

BODY = b'{"a": 1}'


def response(body=BODY, *headers, status=b"200 OK"):
    return b"\r\n".join([b"HTTP/1.1 " + status, b"Content-Length: %d" % len(body), *headers, b"", body])


class Server:
    """Sends the same bytes for every request, and notes each request's head and connection."""

    def __init__(self, answer, *, reads_body=True, closes=False):
        self.answer, self.reads_body, self.closes = answer, reads_body, closes
        self.heads, self.writers = [], []

    async def _serve(self, reader, writer):
        self.writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode().lower())
                if not self.reads_body:
                    writer.write(self.answer)
                    return
                await reader.readexactly(int(re.search(r"content-length: (\d+)", head)[1]))
                writer.write(self.answer)
                if self.closes:
                    writer.close()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        self._connections = Connections()
        return self

    async def __aexit__(self, *_):
        for writer in self.writers:
            writer.transport.abort()
        await self._connections.close()
        self._listener.close()

    def backend(self, **settings):
        settings = {"model": "m", "base_url": f"http://{self.address}/v1", **settings}
        return HttpBackend(ModelSettings(**settings), 1000, self._connections)


async def test_calls_share_a_connection_and_the_models_headers_win():
    async with Server(response()) as server:
        backend = server.backend(api_key="ours")
        assert await backend.complete({}, {"authorization": "theirs", "traceparent": "t"}) == {"a": 1}
        assert await backend.complete({}, {}) == {"a": 1}

    first, second = server.heads
    assert len(server.writers) == 1
    assert first.startswith(f"post /v1/chat/completions http/1.1\r\nhost: {server.address}\r\n")
    assert sorted(re.findall("(?:authorization|user-agent): (.*)\r", first)) == ["allroads", "bearer ours"]
    assert ("traceparent" in first, "traceparent" in second) == (True, False)


@pytest.mark.parametrize(
    "answer",
    [
        response(gzip.compress(BODY), b"Content-Encoding: gzip"),
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + response(),
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
    ],
    ids=["compressed", "after an interim response", "ended by closing"],
)
async def test_other_forms_of_a_response_are_read(answer):
    async with Server(answer, closes=True) as server:
        assert await server.backend().complete({}, {}) == {"a": 1}


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (b"", "bad_upstream_reply"),
        (b"not HTTP\r\n\r\n", "bad_upstream_reply"),
        (response()[:-2], "bad_upstream_reply"),
        (response(b"junk", b"Content-Encoding: gzip"), "bad_upstream_reply"),
        (response(gzip.compress(b" " * 10**5), b"Content-Encoding: gzip"), "upstream_reply_too_large"),
        (response(b"", b"Location: /elsewhere", status=b"307 Moved"), None),
    ],
    ids=["none", "not HTTP", "cut", "bad compression", "large once unpacked", "redirect"],
)
async def test_a_bad_response_is_an_upstream_error(answer, code):
    async with Server(answer, closes=True) as server:
        with pytest.raises(UpstreamError) as raised:
            await server.backend().complete({}, {})
    assert (raised.value.status, raised.value.code, len(server.heads)) == (502, code, 1)


async def test_a_connection_with_part_of_a_request_unsent_is_not_used_again():
    async with Server(response(b"{}", status=b"413 Too Large"), reads_body=False) as server:
        backend = server.backend()
        for body in ({"text": "x" * 30_000_000}, {}):
            with pytest.raises(UpstreamError) as raised:
                await asyncio.wait_for(backend.complete(body, {}), 60)
            assert raised.value.status == 413
    assert len(server.writers) == 2


async def test_a_header_cannot_add_lines_to_the_request():
    async with Server(response()) as server:
        with pytest.raises(ValueError, match="header"):
            await server.backend().complete({}, {"traceparent": "t\r\nx-other: 1"})
    assert not server.heads


@pytest.mark.parametrize(
    ("scheme", "line"),
    [("http", "post http://model.test/v1/chat/completions "), ("https", "connect model.test:443 ")],
)
async def test_the_environments_proxy_is_used(monkeypatch, scheme, line):
    async with Server(response(b"{}", status=b"407 Denied"), reads_body=False) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", f"http://ann:pw@{proxy.address}")
        monkeypatch.setenv("no_proxy", "other.test")
        with pytest.raises(UpstreamError):
            await proxy.backend(base_url=f"{scheme}://model.test/v1").complete({}, {})

    (head,) = proxy.heads
    assert head.startswith(line)
    assert "proxy-authorization: basic yw5uonb3" in head
