"""Who may read the dashboard's data."""

import pytest

from allroads.api.dashboard import endpoints
from tests.support import chain

KEYS = {"api_keys": ["client-secret"], "admin_key": "admin-secret"}
ASK = {"route": "auto", "question": "What is 6 times 3?"}


@pytest.fixture(autouse=True)
def _scripted(upstream):
    upstream.script("small", chain(18))


def every_data_route(proxy, decision_id="none", **options):
    """Taken from the table of routes, so that a new one cannot be forgotten."""
    bodies = {"/ask": ASK, "/feedback": {"id": decision_id, "correct": True}}
    return [
        proxy.send(
            "/dashboard/data" + route.path.format(name=decision_id),
            bodies[route.path] if "POST" in route.methods else None,
            **options,
        )
        for route in endpoints._data.routes
    ]


def outcomes(replies):
    return {(reply.status, reply.json["error"]["code"] if reply.status != 200 else None) for reply in replies}


@pytest.mark.parametrize("server", [KEYS, {"admin_key": "admin-secret"}])
def test_only_the_admin_key_opens_the_data(serve, upstream, server):
    proxy = serve(server=server)
    own = proxy.chat(key="client-secret").json["allroads"]["id"]
    calls = len(upstream.received)

    for key in (None, "client-secret", "admin-secre", "admin-secret2"):
        assert outcomes(every_data_route(proxy, own, key=key)) == {(401, "admin_key_needed")}
    assert proxy.send("/dashboard/data/overview?key=admin-secret").status == 401
    assert len(upstream.received) == calls
    replies = every_data_route(proxy, own, key="admin-secret", headers={"Host": "proxy.example"})
    assert outcomes(replies) == {(200, None)}
    assert not any("-secret" in reply.text for reply in replies)
    assert {reply.headers["cache-control"] for reply in replies} == {"no-store"}


def test_client_keys_without_an_admin_key_say_what_to_set(serve):
    replies = every_data_route(serve(server={"api_keys": ["client-secret"]}), key="client-secret")

    assert outcomes(replies) == {(403, "admin_key_not_set")}
    assert "server.admin_key" in replies[0].text


def test_with_no_keys_the_host_must_name_this_machine(serve):
    proxy = serve()

    for host in ("rebound.example", "localhost.rebound.example:80", "127.0.0.1.example", "[::1", ""):
        assert outcomes(every_data_route(proxy, headers={"Host": host})) == {(403, "admin_key_not_set")}
    for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"):
        assert proxy.send("/dashboard/data/overview", headers={"Host": host}).status == 200


def test_opening_chat_to_a_network_does_not_open_stored_prompts(serve):
    proxy = serve(server={"allow_unauthenticated": True})

    assert outcomes(every_data_route(proxy, headers={"Host": "proxy.example"})) == {
        (403, "admin_key_not_set")
    }


def test_with_no_keys_other_sites_can_neither_read_nor_spend(serve, upstream):
    proxy = serve()

    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
    ):
        assert outcomes(every_data_route(proxy, headers=headers)) == {(403, "cross_site")}
    assert proxy.send("/dashboard/data/ask", ASK, headers={"Content-Type": "text/plain"}).status == 403
    assert not upstream.received
    assert proxy.send("/dashboard/data/ask", ASK, headers={"Origin": proxy.url}).status == 200


def test_the_shell_needs_no_key_and_serves_only_its_own_files(serve):
    proxy = serve(server=KEYS)

    shell = proxy.send("/dashboard")
    assert shell.status == 200
    assert "default-src 'none'" in shell.headers["content-security-policy"]
    assert "unsafe" not in shell.headers["content-security-policy"]
    assert proxy.send("/dashboard/").text == shell.text
    assert proxy.send("/dashboard/static/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("missing.js", "../guard.py", "..%2Fguard.py", "%00", "katex/../../data.py"):
        assert proxy.send(f"/dashboard/static/{name}").status == 404
