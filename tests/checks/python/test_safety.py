import asyncio
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from allroads.checks.python import PythonCheck
from allroads.checks.python.sandbox import Sandbox
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import CheckResult, CheckStatus, Sample
from allroads.errors import AllroadsError

PROMPT = "assert f(3) == 6"
RIGHT = "def f(n):\n    return n * 2"
UNKNOWN = CheckResult(CheckStatus.UNKNOWN)


def before_returning(statements):
    return "def f(n):\n    " + statements.replace("\n", "\n    ") + "\n    return n * 2"


def workers():
    return {each for each in psutil.Process().children() if each.name() == "monty"}


@pytest.fixture
async def own_check():
    check = PythonCheck(workers=1, timeout_seconds=120)
    yield check
    await check.aclose()


@pytest.mark.parametrize(
    "statements",
    [
        "while True:\n    pass",
        "while True:\n    try:\n        f(n)\n    except BaseException:\n        pass",
        "sum(range(10 ** 12))",
        "x = 'a' * 10 ** 10",
        "x = [0]\nwhile True:\n    x = x + x",
        "f(n + 1)",
        "while True:\n    print('a' * 10 ** 6)",
        "import time\ntime.sleep(1000)",
    ],
)
async def test_a_program_past_a_limit_is_unknown_and_the_next_runs(run, capfd, statements):
    hostile, right = await run(PROMPT, before_returning(statements), RIGHT)
    assert hostile == UNKNOWN
    assert right.fingerprint
    assert capfd.readouterr() == ("", "")


async def test_huge_values_are_cut_in_feedback(run):
    [result] = await run(PROMPT, "def f(n):\n    print('a' * 10 ** 6)\n    return 'b' * 10 ** 6")
    assert result.status == "failed"
    assert len(result.feedback) < 1000


async def test_files_cannot_be_read_or_written(run, tmp_path):
    (tmp_path / "old").write_text("6")
    reads = f"def f(n):\n    return int(open({str(tmp_path / 'old')!r}).read())"
    writes = before_returning(f"import pathlib\npathlib.Path({str(tmp_path / 'new')!r}).write_text('x')")
    assert await run(PROMPT, reads, writes) == [UNKNOWN, UNKNOWN]
    assert [each.name for each in tmp_path.iterdir()] == ["old"]


async def test_the_network_cannot_be_reached(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connects = before_returning(f"import socket\nsocket.create_connection({server.getsockname()})")
        assert await run(PROMPT, connects) == [UNKNOWN]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_the_worker_has_none_of_our_environment(own_check, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "6")
    others = workers()
    reply = Sample("import os\ndef f(n):\n    return int(os.getenv('TEST_KEY'))")
    assert await own_check.start(RequestView(PROMPT)).run([reply]) == [UNKNOWN]
    [worker] = workers() - others
    assert worker.environ() == {}


async def test_a_killed_worker_costs_one_unknown(own_check, monkeypatch):
    others = workers()
    await own_check.probe()
    [worker] = workers() - others

    def kill_while_it_runs(**_):
        worker.kill()
        worker_is_dead.set()

    worker_is_dead = threading.Event()
    monkeypatch.setattr("allroads.checks.python.sandbox.answer_os_call", kill_while_it_runs)
    replies = [Sample(before_returning("import heapq")), Sample(RIGHT)]
    lost, right = await own_check.start(RequestView(PROMPT)).run(replies)
    assert worker_is_dead.is_set()
    assert lost == UNKNOWN
    assert right.fingerprint


async def test_one_replys_state_does_not_reach_another(own_check):
    sets = Sample(f"import string\nstring.digits = 'x'\nleft = 2\n{RIGHT}")
    reads = Sample("import string\nz = 0\ndef f(n):\n    return n * left")
    _, result = await own_check.start(RequestView(PROMPT)).run([sets, reads])
    assert "name 'left' is not defined" in result.feedback


def test_nothing_starts_for_replies_with_no_python():
    script = """
import asyncio, sys, threading
from allroads.checks.python import PythonCheck
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
replies = [Sample("Paris."), Sample("```sql\\\\nSELECT 1\\\\n```"), Sample("def f(): pass", usable=False)]
print(asyncio.run(PythonCheck().start(RequestView("Hi")).run(replies)))
print(threading.active_count(), "pydantic_monty" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "[None, None, None]\n1 False\n"
    )


async def test_closing_ends_the_workers(own_check):
    others = workers()
    await own_check.probe()
    started = workers() - others
    await own_check.aclose()
    assert started
    assert psutil.wait_procs(started, timeout=30)[1] == []


async def test_a_cancelled_run_starts_no_more_programs(own_check, monkeypatch):
    runs, entered, release = [], threading.Event(), threading.Event()
    monkeypatch.setattr(
        Sandbox, "run", lambda *_: runs.append(1) or entered.set() or (release.wait(60) and None)
    )
    task = asyncio.create_task(
        own_check.start(RequestView(PROMPT)).run([Sample(RIGHT), Sample(RIGHT + "+0")])
    )
    await asyncio.to_thread(entered.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    release.set()
    await own_check.aclose()
    assert len(runs) == 1


async def test_past_the_timeout_replies_are_unknown(own_check):
    own_check.timeout_seconds = 0
    assert await own_check.start(RequestView(PROMPT)).run([Sample(RIGHT), Sample("No.")]) == [UNKNOWN, None]


async def test_a_sandbox_that_does_not_start_is_unavailable(own_check, monkeypatch, tmp_path):
    monkeypatch.setenv("MONTY_BIN", str(tmp_path / "missing"))
    with pytest.raises(AllroadsError, match="sandbox for Python"):
        await own_check.probe()
    results = await own_check.start(RequestView(PROMPT)).run([Sample(RIGHT)])
    assert results == [CheckResult(CheckStatus.UNKNOWN, unavailable=True)]


async def test_concurrent_requests_get_their_own_results(statuses):
    results = await asyncio.gather(*(statuses(f"assert f(3) == {n}", RIGHT) for n in range(4, 9)))
    assert results == [["failed"], ["failed"], ["passed"], ["failed"], ["failed"]]


@pytest.mark.parametrize(
    "text",
    ["f(" * 20_000, "1+" * 5_000 + "1", "assert f(0x" + "f" * 5_000 + ")", "\0\ud800", "Input:" * 9_000],
    ids=["brackets", "deep", "huge number", "not text", "labels"],
)
async def test_malformed_requests_and_replies_fail_nothing(statuses, text):
    assert "failed" not in await statuses(text, RIGHT)
    assert "failed" not in await statuses(PROMPT, f"{RIGHT}\n{text}")
