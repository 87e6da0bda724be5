"""No prompt or reply gets into a header, or into what a process prints."""

import json
import subprocess
import sys

import pytest

from tests.support import config_for, proxy_in_process, user

SQL = "```sql\nCREATE USER bot WITH PASSWORD 'canary';\n```"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_asked_for", [False, True])
def test_reply_text_goes_in_a_header_only_if_the_config_asks(upstream, serve, stream, is_asked_for):
    upstream.script("small", '{"canary": 2}', '{"canary": 1}')
    proxy = serve(server={"answer_header": True} if is_asked_for else {})
    reply = proxy.chat(stream=stream, response_format={"type": "json_object"})
    holding = [name for name, value in reply.headers.items() if "canary" in value]
    assert "differing in canary" in reply.text
    assert holding == ["x-allroads-answer"] * is_asked_for


def test_serve_prints_no_reply_and_its_own_lines_still_come(upstream, tmp_path):
    upstream.script("small", SQL)
    with proxy_in_process(config_for(upstream, tmp_path), tmp_path) as proxy:
        assert "canary" in proxy.chat(messages=user("Write the SQL for an account.")).text
    output = proxy.log.read_text()
    assert ("canary" in output, "allroads is serving" in output, '"decided"' in output) == (False, True, True)


def test_no_way_of_printing_gets_past_the_servers_log():
    script = """
import asyncio, logging, os, subprocess, sys, threading, warnings
from allroads.logs import discard_other_output, log, log_to_stderr

text = sys.argv[1]
library = logging.getLogger("library")
library.addHandler(logging.StreamHandler())
log_to_stderr("debug")
discard_other_output()

def fail(*_):
    raise ValueError(text)

async def lose_a_failure():
    asyncio.get_running_loop().call_soon(fail)
    await asyncio.sleep(0)

library.warning(text)
warnings.warn(text)
print(text)
os.write(2, text.encode())
subprocess.run([sys.executable, "-c", f"raise SystemExit({text!r})"])
(thread := threading.Thread(target=fail)).start()
thread.join()
type("Dying", (), {"__del__": fail})()
asyncio.run(lose_a_failure())
log.error("request failed", exc_info=ExceptionGroup(text, [KeyError(text)]))
fail()
"""
    done = subprocess.run([sys.executable, "-c", script, "canary"], capture_output=True, text=True)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert "canary" not in done.stdout + done.stderr
    assert [
        (line["event"], line.get("logger"), line.get("exception", "").split("\n")[-1]) for line in lines
    ] == [
        ("a library logged", "library", ""),
        ("a library warned", None, ""),
        ("uncaught exception", None, "ValueError"),
        ("uncaught exception", None, "ValueError"),
        ("a library logged", "asyncio", "ValueError"),
        ("request failed", None, "ExceptionGroup"),
        ("uncaught exception", None, "ValueError"),
    ]


def test_a_program_that_embeds_us_gets_its_own_messages_and_no_reply(upstream, tmp_path):
    upstream.script("small", SQL)
    script = f"""
import logging, sys, warnings
import allroads
from allroads.confidence import request_view

def talkative(text, split=request_view.split_thinking):
    logging.getLogger("library").warning("cannot read %s", text)
    warnings.warn(text)
    return split(text)

request_view.split_thinking = talkative
with allroads.Router({config_for(upstream, tmp_path)!r}) as router:
    router.complete("Write the SQL for an account.")
allroads.score("Write the SQL for an account.", [sys.argv[1]] * 2)
logging.warning("the host's record")
warnings.warn("the host's warning")
"""
    done = subprocess.run([sys.executable, "-c", script, SQL], capture_output=True, text=True, check=True)
    assert "canary" not in done.stderr
    assert all(words in done.stderr for words in ("withheld", "the host's record", "the host's warning"))
