"""Checks as a client and an operator see them: replies, the decision page, the log and the commands."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from allroads.checks.sql import database
from allroads.engine import promise
from allroads.promise import rules
from allroads.promise.credit import LocalCredit
from tests.support import Say, config_for, proxy_in_process, user, wait_for

QUESTION = "CREATE TABLE staff (id INTEGER PRIMARY KEY, name TEXT, age INTEGER);\nWho is over 40?"
RIGHT = "SELECT name FROM staff WHERE age > 40"
ALSO_RIGHT = "SELECT s.name FROM staff s WHERE NOT s.age <= 40"
BROKEN = "SELECT name FROM staff WHERE years > 40"
TWO = {"samples": {"min": 2, "max": 2}, "escalate": {"below": 0.75}}
REFLECTS = TWO | {"escalate": {"below": 0.3}, "reflect": {"below": 0.75}}


def decision_page(proxy):
    return proxy.send(f"/dashboard/data/decisions/{proxy.logged()[0]['id']}").json


def streamed(proxy):
    events = proxy.chat(messages=user(QUESTION), stream=True).events
    text = "".join(choice["delta"].get("content") or "" for each in events for choice in each["choices"])
    return text, events[-1]["allroads"]


def test_the_page_shows_a_large_reply_that_was_replaced(upstream, serve):
    upstream.script("small", BROKEN, RIGHT).script("large", BROKEN)
    proxy = serve(TWO, log={"text": True})
    assert proxy.ask(QUESTION).choices[0].message.content == RIGHT
    page = decision_page(proxy)
    assert (page["is_cheap"], page["checks"]) == (True, {"sql": "passed"})
    assert page["detail"]["large"]["failure"] == {"check": "sql", "why": "no such column: years"}
    assert page["why"].endswith("So the reply of “small” was served.")
    assert "unchecked" not in page["flags"]


@pytest.mark.parametrize(
    ("policy", "route", "outcome"),
    [(TWO, {}, "large"), ({"samples": TWO["samples"]}, {"escalate_to": []}, "The route has no large model")],
)
def test_a_failed_reply_is_degraded_whichever_model_wrote_it(upstream, serve, policy, route, outcome):
    upstream.script("small", BROKEN).script("large", BROKEN)
    proxy = serve(policy, route=route)
    report = proxy.ask(QUESTION).allroads
    assert (report["degraded"], report["checks"]) == (True, {"sql": "failed"})
    assert "degraded, because the reply that was served failed a check" in decision_page(proxy)["why"]
    assert outcome in decision_page(proxy)["why"]


def test_the_page_tells_of_a_promises_check_that_the_large_reply_failed(upstream, serve, monkeypatch):
    monkeypatch.setattr(LocalCredit, "least_chance", 0.1)
    monkeypatch.setattr(rules, "case_chance", lambda *_: 0)
    monkeypatch.setattr(promise._coins, "random", lambda: 0)
    upstream.script("small", RIGHT).script("large", BROKEN)
    proxy = serve(TWO, route={"promise": {"max_worse_percent": 5}})
    assert proxy.ask(QUESTION).allroads["served_by"] == "small"
    assert "and it was not" not in decision_page(proxy)["why"]
    wait_for(lambda: "found the cheap reply no worse" in decision_page(proxy)["why"])


@pytest.mark.parametrize("route", [{}, {"first_token_seconds": 60}])
@pytest.mark.parametrize(("small", "action"), [((RIGHT, ALSO_RIGHT), "accept"), ((BROKEN,), "escalate")])
def test_a_stream_is_checked(upstream, serve, route, small, action):
    upstream.script("small", *small).script("large", RIGHT)
    text, report = streamed(serve(TWO, route=route))
    assert text in (RIGHT, ALSO_RIGHT)
    assert (report["action"], report["checks"], report["degraded"]) == (action, {"sql": "passed"}, False)


def test_a_large_reply_that_streams_before_any_sample_is_checked(upstream, serve):
    upstream.script("small", Say(RIGHT, delay=120)).script("large", BROKEN)
    text, report = streamed(proxy := serve(TWO, route={"first_token_seconds": 0.05}))
    assert (text, report["checks"], report["degraded"]) == (BROKEN, {"sql": "failed"}, True)
    assert not decision_page(proxy)["is_cheap"]


@pytest.mark.parametrize("small", [(RIGHT, ALSO_RIGHT, BROKEN), (RIGHT, RIGHT, BROKEN, BROKEN)])
def test_no_further_choice_is_one_that_fails(upstream, serve, small):
    upstream.script("small", *small)
    reply = serve(TWO).ask(QUESTION, n=4)
    assert reply.allroads["checks"] == {"sql": "passed"}
    assert [choice.message.content in (RIGHT, ALSO_RIGHT) for choice in reply.choices] == [True] * 4


def test_every_choice_of_the_large_model_is_checked(upstream, serve):
    choices = [
        {"index": index, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        for index, text in enumerate((RIGHT, BROKEN))
    ]
    upstream.script("small", BROKEN).script("large", Say(body={"choices": choices}))
    reply = serve(TWO).ask(QUESTION, n=2)
    assert [choice.message.content for choice in reply.choices] == [RIGHT, BROKEN]
    assert (reply.allroads["checks"], reply.allroads["degraded"]) == ({"sql": "failed"}, True)


def test_a_database_that_is_down_is_logged_and_shows_in_ready(upstream, serve, tmp_path, monkeypatch):
    warned = []
    monkeypatch.setattr(database, "log", SimpleNamespace(warning=lambda _, **fields: warned.append(fields)))
    upstream.script("small", RIGHT)
    proxy = serve(TWO, route={"checks": [{"sql": f"sqlite:///{tmp_path}/gone.db"}]})
    report = proxy.ask(QUESTION).allroads
    assert (report["checks"], report["degraded"]) == ({"sql": "unknown"}, True)
    assert proxy.send("/ready").json["failing_checks"] == ["sql"]
    assert "gone.db" in warned[0]["problem"]


def test_a_function_that_hangs_does_not_keep_the_process_from_ending(upstream, tmp_path):
    (tmp_path / "stuck.py").write_text("import threading\ndef check(_): threading.Event().wait()")
    checks = [{"function": {"path": "stuck:check", "timeout_seconds": 0.05}}]
    (tmp_path / "config.yaml").write_text(
        json.dumps(config_for(upstream, tmp_path, route={"checks": checks}))
    )
    upstream.script("small", RIGHT)
    command = [sys.executable, "-m", "allroads", "ask", QUESTION, "--config", "config.yaml"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200, check=True)
    assert RIGHT in ended.stdout


def test_a_reload_changes_the_checks_and_keeps_them_if_the_new_ones_are_bad(upstream, tmp_path):
    def reload(checks):
        config = config_for(upstream, tmp_path, route={"checks": checks})
        (tmp_path / "config.yaml").write_text(json.dumps(config))

    upstream.script("small", RIGHT)
    down = {"checks": [{"sql": "sqlite:///gone.db"}]}
    with proxy_in_process(config_for(upstream, tmp_path, route=down), tmp_path) as proxy:
        assert proxy.ask(QUESTION).allroads["degraded"]
        (tmp_path / "team.py").write_text("def check(_): return True")
        reload(["sql", {"function": "team:check"}])
        passed = {"sql": "passed", "function": "passed"}
        wait_for(lambda: proxy.ask(QUESTION).allroads["checks"] == passed)
        assert proxy.send("/ready").json == {"status": "ok"}

        reload([{"function": "gone:check"}])
        assert "cannot be imported" in wait_for(lambda: proxy.send("/ready").json.get("config"))
        assert proxy.ask(QUESTION).allroads["checks"] == passed


@pytest.mark.parametrize("prompt", ["as_is", "steps"])
def test_eval_replays_a_recorded_reflection_on_a_failed_check(upstream, run, tmp_path, prompt):
    def written(query):
        return f"1. Filter on the age.\nFinal answer: {query}" if prompt == "steps" else query

    upstream.script("small", written(BROKEN), written(BROKEN), written(ALSO_RIGHT)).script("large", RIGHT)
    config = config_for(upstream, tmp_path, REFLECTS | {"prompt": prompt})
    (tmp_path / "asked.jsonl").write_text(json.dumps({"messages": user(QUESTION)}))
    status, printed = run("record", "asked.jsonl", "--samples=2", "--reflect=step", "--yes", config=config)
    assert status == 0, printed
    assert "no such column: years" in upstream.bodies("small")[2]["messages"][-1]["content"]
    status, printed = run("eval", "recording.jsonl", config=config)
    assert status == 0
    assert re.search(r"Route's policy +85\.0 \S+ \S+ +0\.0 ", printed), printed
