"""The user's own checks, the examples of them, and how a config names checks."""

import asyncio
import json
import runpy
import sys
import threading
from pathlib import Path

import pytest
import uvicorn

from allroads.config import load_config
from allroads.errors import InputError
from allroads.offline.recording.check_results import with_check_results
from allroads.offline.recording.format import RecordedRequest
from allroads.promise.plan import promise_id
from tests.support import Say, chain, config_for, fail, free_port, tool_call, user, wait_for

EXAMPLES = Path(__file__).parents[2] / "examples" / "checks"
TWO = {"samples": {"min": 2, "max": 2}, "escalate": {"below": 0.75}}


@pytest.fixture
def function(monkeypatch):
    """Makes a function importable, and returns the route that checks with it."""

    def install(check, **options):
        monkeypatch.setitem(sys.modules, "team_checks", type(sys)("team_checks"))
        sys.modules["team_checks"].check = check
        return {"checks": [{"function": {"path": "team_checks:check", **options}}]}

    return install


@pytest.fixture
def endpoint():
    """Serves a FastAPI application, and returns its check's address."""
    servers = []

    def start(app):
        server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None))
        servers.append((server, thread := threading.Thread(target=server.run, daemon=True)))
        thread.start()
        wait_for(lambda: server.started)
        return f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/check"

    yield start
    for server, thread in servers:
        server.should_exit = True
        thread.join()


def test_a_function_is_asked_once_about_each_distinct_reply(upstream, serve, function):
    asked = []

    def check(given):
        asked.append(json.dumps(given))
        given["request"]["messages"].clear()
        return {"passed": "17" not in given["reply"]["content"]}

    upstream.script("small", chain(17)).script("large", chain(18))
    report = serve(route=function(check)).ask().allroads
    assert (report["action"], report["checks"]) == ("escalate", {"function": "passed"})
    assert [*map(json.loads, asked)] == [
        {"request": {"messages": user()}, "reply": {"role": "assistant", "content": chain(n)}}
        for n in (17, 18)
    ]
    assert upstream.bodies("large")[0]["messages"] == user()


@pytest.mark.parametrize(
    ("replies", "results", "action"),
    [
        (["It is a lamp.", chain(3)], [{"a": 1, "b": 2}, {"b": 2, "a": 1}], "accept"),
        ([chain(18), "The answer is 18."], [1, 2], "escalate"),
        ([chain(18), "The answer is 18."], [1, None], "accept"),
        ([chain(17), chain(18)], [None, None], "escalate"),
    ],
)
def test_results_outrank_reading(upstream, serve, function, replies, results, action):
    async def check(given):
        return {
            "passed": True,
            "result": dict(zip(replies, results, strict=True)).get(given["reply"]["content"]),
        }

    upstream.script("small", *replies).script("large", chain(5))
    assert serve(TWO, route=function(check, name="tests")).ask().allroads["action"] == action


def test_a_check_sees_tool_calls_and_no_thinking(upstream, serve, function):
    seen = []
    call = Say("<think>Hm.</think>Looking.", "tool_calls", {"tool_calls": [tool_call("find", '{"id": 1}')]})
    upstream.script("small", call)
    tools = [{"type": "function", "function": {"name": "find"}}]
    report = serve(TWO, route=function(lambda given: seen.append(given["reply"]))).ask(tools=tools).allroads
    assert (report["action"], report["checks"], report["degraded"]) == (
        "accept",
        {"function": "unknown"},
        False,
    )
    assert [(reply["content"], reply["tool_calls"][0]["function"]) for reply in seen] == [
        ("Looking.", {"name": "find", "arguments": '{"id": 1}'})
    ]


def raises(given):
    raise ValueError(given["reply"]["content"])


async def hangs(_):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "broken", [raises, hangs, lambda _: "yes", lambda _: {"ok": 1}, lambda _: sys.exit()]
)
def test_a_check_that_is_down_degrades_the_reply_until_it_is_back(upstream, serve, function, capfd, broken):
    checks = [broken]
    upstream.script("small", chain(18))
    timeout = 0.05 if broken is hangs else 30
    proxy = serve(route=function(lambda given: checks[-1](given), timeout_seconds=timeout))
    report = proxy.ask().allroads
    assert (report["action"], report["degraded"], report["checks"]) == (
        "accept",
        True,
        {"function": "unknown"},
    )
    assert proxy.send("/ready").json == {"status": "degraded", "failing_checks": ["function"]}
    assert "eggs" not in "".join(capfd.readouterr())

    checks.append(lambda _: True)
    wait_for(lambda: not proxy.ask().allroads["degraded"])
    assert proxy.send("/ready").json == {"status": "ok"}


def test_a_middle_models_reply_is_degraded_if_the_check_was_down_for_it(upstream, serve, function):
    def check(given):
        return raises(given) if given["reply"]["content"] == "The answer is 18." else True

    upstream.script("small", chain(17), chain(18)).script("middle", "The answer is 18.")
    route = function(check) | {"ladder": ["middle"]}
    report = serve(TWO, route=route, models={"middle": {"price": {"input": 2, "output": 2}}}).ask().allroads
    assert (report["action"], report["degraded"]) == ("accept", True)


def test_the_example_endpoint(upstream, serve, endpoint):
    url = endpoint(runpy.run_path(str(EXAMPLES / "yaml_endpoint.py"))["app"])
    proxy = serve(TWO, route={"checks": [{"http": url}]})
    block, flow, broken = (f"```yaml\n{text}\n```" for text in ("a: 1\nb:\n- 2", "{b: [2], a: 1}", "a: [1"))
    upstream.script("small", block, flow, broken).script("large", block)
    reports = [proxy.ask("Write the config.").allroads for _ in range(2)]
    assert [(each["action"], each["checks"]) for each in reports] == [
        ("accept", {"http": "passed"}),
        ("escalate", {"http": "passed"}),
    ]


def test_the_example_function_is_found_beside_its_config(upstream, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder := tmp_path / "team").mkdir()
    (folder / "json_total.py").write_text((EXAMPLES / "json_total.py").read_text())
    config = config_for(upstream, tmp_path, TWO, route={"checks": [{"function": "json_total:check"}]})
    (folder / "config.yaml").write_text(json.dumps(config))
    wrong, right = (json.dumps({"lines": [{"amount": 2}, {"amount": 3}], "total": n}) for n in (6, 5))
    upstream.script("small", wrong).script("large", right)
    status, printed = run("ask", "Extract the invoice as JSON.", "--config", "team/config.yaml")
    assert (status, right in printed, "a check failed" in printed) == (0, True, True)


def test_an_endpoint_gets_its_headers_and_is_not_followed_elsewhere(upstream, serve, endpoint):
    from fastapi import FastAPI, Request
    from fastapi.responses import RedirectResponse

    app, keys = FastAPI(), []

    @app.post("/check")
    def moved(request: Request):
        keys.append(request.headers["x-key"])
        return RedirectResponse(f"{upstream.url}/chat/completions")

    upstream.script("small", chain(18))
    proxy = serve(route={"checks": [{"http": {"url": endpoint(app), "headers": {"X-Key": "k"}}}]})
    assert proxy.ask().allroads["degraded"]
    assert (keys, len(upstream.received)) == (["k"], 3)


def test_the_check_command_tries_each_check(upstream, run, tmp_path, function):
    upstream.script("small", "a", "b", "c").script("large", "d")
    down = {"http": f"http://127.0.0.1:{free_port()}/check"}
    route = {"checks": ["python", "sql", down, *function(lambda _: None)["checks"]]}
    status, printed = run("check", config=config_for(upstream, tmp_path, route=route))
    assert status == 1
    assert "FAILED  auto: the check 'http' does not work: it cannot be reached" in printed
    assert all(f"ok      auto: the check '{name}' works" in printed for name in ("python", "sql", "function"))


def route_with(checks, **route):
    models = {name: {"model": name, "base_url": "http://a.invalid"} for name in ("small", "large")}
    auto = {"sample": "small", "escalate_to": "large", "checks": checks, **route}
    return load_config({"models": models, "routes": {"auto": auto}})


def test_eval_refuses_to_go_on_without_a_check_that_is_down():
    route = route_with([{"http": f"http://127.0.0.1:{free_port()}/check"}]).routes["auto"]
    replies = [{"model": "m", "text": "4"}]
    with pytest.raises(InputError, match="'http' has no results in the recording, and cannot be run"):
        with_check_results([RecordedRequest(question="2 + 2?", small=replies, large=replies)], route)


@pytest.mark.parametrize(
    ("written", "names"),
    [
        (None, ["python", "sql"]),
        ([], []),
        (False, []),
        ("Python", ["python"]),
        ([" SQL ", {"python": None}], ["sql", "python"]),
        ({"sql": "sqlite:///shop.db"}, ["sql"]),
        (
            [{"http": "http://a.invalid"}, {"http": {"url": "http://b.invalid", "name": "lint"}}],
            ["http", "lint"],
        ),
    ],
)
def test_the_ways_to_write_checks(written, names):
    assert [entry.settings.name for entry in route_with(written).routes["auto"].checks] == names


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["pyton"], "Did you mean 'python'"),
        (["postgresql://me:hunter2@host/shop"], "is not a known check"),
        ([{"python": None, "sql": None}], "should be one check"),
        (["sql", {"sql": "sqlite:///shop.db"}], "two checks are called 'sql'"),
        ([{"http": {}}], "url: is required"),
        ([{"http": "http://me:hunter2@a.invalid"}], "no user or password"),
        ([{"function": "checks.py"}], "mypackage.checks:is_valid"),
        ([{"sql": {"uri": "x"}}], "Did you mean 'url'"),
    ],
)
def test_a_mistake_in_checks_is_named(written, message):
    with pytest.raises(InputError, match=message) as raised:
        route_with(written)
    assert "hunter2" not in str(raised.value)


def test_a_function_that_cannot_be_imported_stops_the_start(upstream, run, tmp_path):
    config = config_for(upstream, tmp_path, route={"checks": [{"function": "no_such_module:check"}]})
    status, printed = run("check", "--offline", config=config)
    assert (status != 0, "no_such_module:check cannot be imported" in printed) == (True, True)


def test_a_request_cannot_name_checks(upstream, serve):
    upstream.script("small", fail(500))
    reply = serve().chat(allroads={"checks": [{"function": "os:getcwd"}]})
    assert (reply.status, upstream.received) == (400, [])


def test_a_promise_starts_anew_when_its_checks_change():
    def id_with(checks):
        return promise_id(route_with(checks, promise={"max_worse_percent": 5}), "auto")

    assert id_with(["python"]) != id_with([])
    assert id_with(["python"]) == id_with([{"python": {"workers": 4}}])
