"""One client cannot see, starve or stall the others."""

import asyncio
import json
import socket

import pytest

from allroads.api.middleware import Admission
from allroads.config import load_config
from allroads.errors import RequestError
from allroads.models.limits import ConcurrencyLimit
from tests.support import chain, config_for, fail, user, wait_for

KEYS = {"api_keys": ["one", "two"], "admin_key": "admin"}


def connect(proxy, data):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", proxy.port))
    connection.sendall(data)
    return connection


def head(length):
    return b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % length


def test_spend_and_the_details_of_ready_need_the_admin_key(upstream, serve):
    upstream.script("small", fail(401)).script("large", chain(18))
    proxy = serve(server=KEYS)
    proxy.chat("one")
    assert [proxy.send("/metrics", key=key).status for key in (None, "one", "admin")] == [401, 401, 200]
    assert proxy.send("/ready", key="one").json == {"status": "degraded"}
    assert proxy.send("/ready", key="admin").json["failing_models"] == ["small"]


@pytest.mark.parametrize("server", [{}, {"allow_unauthenticated": True}])
def test_a_keyless_proxy_serves_no_other_sites_page(upstream, serve, server):
    proxy, rebound = serve(server=server), {"Host": "site.example", "Origin": "http://site.example"}
    for headers in rebound, {"Origin": "http://site.example"}:
        assert proxy.chat(headers=headers).status == 403
        assert [proxy.send(path, headers=headers).status for path in ("/v1/models", "/metrics")] == [403] * 2
    assert not upstream.received
    assert proxy.send("/v1/models", headers={"Host": "gateway.example"}).status == (200 if server else 403)


def test_allow_unauthenticated_does_not_open_stored_prompts(serve):
    proxy = serve(server={"allow_unauthenticated": True})
    proxy.app.state.host = "0.0.0.0"
    assert proxy.send("/dashboard/data/decisions", headers={"Host": "proxy.example"}).status == 403
    assert proxy.send("/dashboard/data/decisions").status == 200


def test_a_key_has_its_own_rate_and_models(upstream, serve):
    upstream.script("small", chain(18)).script("large", chain(18))
    limited = {"key": "one", "requests_per_minute": 2, "models": ["auto"]}
    proxy = serve(server={"api_keys": [limited, "two"]})
    assert [model["id"] for model in proxy.send("/v1/models", key="one").json["data"]] == ["auto"]
    replies = [proxy.chat("one", model=model) for model in ("large", "auto", "auto")]
    assert [reply.status for reply in replies] == [403, 200, 429]
    assert 0 < int(replies[-1].headers["retry-after"]) <= 60
    assert proxy.chat("two", model="large").status == 200


def test_one_key_cannot_pause_a_model_for_all(upstream, serve):
    upstream.script("large", lambda body: fail(429) if "spam" in str(body) else "Hello.")
    proxy = serve(server=KEYS, limits={"retries": 0, "breaker_failures": 2, "breaker_seconds": 600})
    codes = [proxy.chat("one", model="large", messages=user("spam")).json["error"]["code"] for _ in range(3)]
    assert codes[-1] == "circuit_open"
    assert proxy.chat("two", model="large").status == 200


def test_one_key_cannot_take_every_place(upstream, tmp_path):
    config = load_config(config_for(upstream, tmp_path, server=KEYS, limits={"max_requests": 20}))
    (one, two), admission = config.server.api_keys, Admission()
    with pytest.raises(RequestError, match="Too many"):
        [admission.enter(config, one) for _ in range(17)]
    admission.enter(config, two)


async def test_a_free_slot_goes_to_the_key_that_holds_fewest():
    slots = ConcurrencyLimit(2)
    assert [slots.take_if_free("busy") for _ in range(3)] == [True, True, False]
    gone, busy, quiet = (asyncio.create_task(slots.wait(client)) for client in ("quiet", "busy", "quiet"))
    await asyncio.sleep(0)
    gone.cancel()
    slots.release("busy")
    await quiet
    assert not busy.done()
    slots.release("quiet")
    await busy
    assert not slots.take_if_free("busy")


def test_huge_headers_are_refused_before_they_end(serve):
    with connect(serve(), b"GET /health HTTP/1.1\r\nx: " + b"a" * 5_000_000) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 431")


def test_a_body_of_millions_of_values_is_refused_unparsed(serve):
    assert serve().send("/v1/chat/completions", b'{"messages": [' + b"{}," * 1_100_000).status == 413


def test_a_stalled_upload_gives_up_its_place(upstream, serve):
    upstream.script("small", chain(18))
    proxy = serve(limits={"timeout_seconds": 2, "max_requests": 1})
    with connect(proxy, head(100) + b"{") as upload, connect(proxy, b"POST /v1/ch") as unfinished:
        assert upload.recv(100).startswith(b"HTTP/1.1 408")
        assert unfinished.recv(100) == b""
    assert proxy.chat(model="small").status == 200


def test_a_stalled_reader_gives_up_its_slot(upstream, serve):
    upstream.script("large", lambda body: ("x" * 20_000 + " ") * 1000 if body.get("stream") else "Hello.")
    proxy = serve(limits={"timeout_seconds": 3}, models={"large": {"max_concurrency": 1}})
    body = json.dumps({"model": "large", "stream": True, "messages": user()}).encode()
    with connect(proxy, head(len(body)) + body):
        wait_for(lambda: upstream.received)
        wait_for(lambda: proxy.chat(model="large").status == 200)
