"""The sample, as a newcomer meets it: in a process that can import only what a plain install has."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path
from urllib.parse import urlencode

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from allroads.offline.demo import RECORDING, SAMPLE
from allroads.offline.recording.format import read_recording
from tests.support import Proxy, user

ROWS = read_recording(RECORDING)
# Each argument is a command, since starting a process for each would take most of the time.
_START = """
import shlex, sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in {!r} else find(name, *where)
from allroads.cli import main
for command in sys.argv[1:]:
    sys.argv[1:] = shlex.split(command)
    try:
        main()
    except SystemExit as ending:
        if ending.code:
            raise
"""


def base_install():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    found, waiting = {("allroads", "")}, [(each, "") for each in project["dependencies"]]
    while waiting:
        text, extra = waiting.pop()
        needed = Requirement(text)
        if not needed.marker or needed.marker.evaluate({"extra": extra}):
            new = {(canonicalize_name(needed.name), each) for each in ("", *needed.extras)} - found
            found |= new
            waiting += [(each, extra) for name, extra in new for each in requires(name) or ()]
    return {name for name, _ in found}


@pytest.fixture(scope="module")
def command():
    base = base_install()
    absent = [
        module
        for module, owners in packages_distributions().items()
        if base.isdisjoint(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]
    assert {"torch", "transformers", "redis", "sklearn"} <= set(absent)
    return [sys.executable, "-c", _START.format(absent)]


@pytest.fixture
def run(command, tmp_path):
    def run(*arguments, status=0):
        ended = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended.stdout + ended.stderr

    return run


@pytest.fixture(scope="module")
def demo(command, tmp_path_factory):
    temporary, log = tmp_path_factory.mktemp("temporary"), tmp_path_factory.mktemp("demo") / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [*command, "demo --port 0"],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            cwd=temporary,
            env=os.environ | {"TMPDIR": str(temporary)},
        ) as process,
    ):
        try:
            said = ""
            while "--copy-to" not in said:
                line = process.stdout.readline()
                assert line, log.read_text()
                said += line
            proxy = Proxy(int(re.search(r":(\d+)/v1", said)[1]))
            proxy.said, [proxy.config] = said, temporary.glob("*/config.yaml")
            with proxy.client:
                yield proxy
        finally:
            process.terminate()
    assert list(temporary.iterdir()) == []


def test_the_recording_holds_every_question_in_order():
    questions = map(json.loads, (SAMPLE / "questions.jsonl").read_text().splitlines())

    assert [(row.request["messages"], row.gold, row.tag) for row in ROWS] == [
        (each["messages"], each.get("gold"), each["tag"]) for each in questions
    ]


def test_the_dashboard_starts_with_the_replayed_requests(demo):
    decisions = demo.logged(20)

    assert "recorded" in demo.said
    assert "prices are examples" in demo.said
    assert {each["route"] for each in decisions} == {"recorded-at-example-prices"}
    assert {"accept", "escalate"} <= {each["action"] for each in decisions}


def test_the_dashboard_has_checked_code_and_queries_and_a_session_of_tool_calls(demo):
    def found(**search):
        return demo.send(f"/dashboard/data/decisions?{urlencode(search)}").json["decisions"]

    assert {name for each in found(tag="code") for name in each["checks"] or ()} == {"python"}
    assert {name for each in found(tag="sql") for name in each["checks"] or ()} == {"sql"}
    assert [each["tag"] for each in found(session="shopper-1")] == ["tools"] * 4
    assert len({each["session"] for each in found(tag="sql")}) == len(found(tag="sql"))


def test_the_suggested_request_gets_a_recorded_reply(demo):
    body = json.loads(shlex.split(demo.said.partition(" -d ")[2].splitlines()[0])[0])
    [row] = [row for row in ROWS if row.question == body["messages"][0]["content"]]

    assert demo.chat(**body).json["choices"][0]["message"]["content"] in [each.text for each in row.replies]


def test_a_question_typed_loosely_streams_the_recorded_reply(demo):
    chunks = demo.ask(f" {ROWS[1].question.lower().rstrip('?')}\n", model="large", stream=True)

    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ROWS[1].large[0].text


def test_any_other_question_is_told_why_it_has_no_answer(demo):
    reply = demo.chat(messages=user("Why is the sea salty?"))

    assert reply.status == 400
    assert "recorded replies only to its own questions" in reply.json["error"]["message"]


def test_the_suggested_commands_evaluate_and_tune(run, tmp_path):
    said = run("demo --copy-to 'my sample'")
    evaluating, tuning = re.findall(r"^  allroads (.*)", said, re.MULTILINE)
    copy = tmp_path / "my sample" / RECORDING.name
    assert copy.read_bytes() == RECORDING.read_bytes()
    copy.write_text("".join(row.to_line() for row in ROWS[:36]))

    assert "example-prices.yaml" in run(evaluating, tuning)
    assert "orders" in (tmp_path / "my sample/report.html").read_text()
    assert "tuned:" in (tmp_path / "my sample/tuned.yaml").read_text()


def test_copying_again_spares_a_file_that_was_changed(run, tmp_path):
    (tmp_path / "README.md").write_text("mine")

    assert "--force" in run("demo --copy-to .", status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_other_main_commands_need_no_extra(run, demo, tmp_path):
    config, row = shlex.join(["--config", str(demo.config)]), ROWS[0]
    (tmp_path / "questions.csv").write_text(f'question\n"{row.question}"\n')
    samples = {"question": row.question, "samples": [each.text for each in row.small]}
    (tmp_path / "samples.json").write_text(json.dumps(samples))

    run(
        "init",
        f"check --offline {config}",
        f"ask {shlex.quote(row.question)} {config}",
        f"record questions.csv --yes --samples 2 {config}",
        "score samples.json",
        f"status {config}",
        f"export --output exported.jsonl {config}",
    )

    assert [each.question for each in read_recording(tmp_path / "recording.jsonl")] == [row.question]
    assert read_recording(tmp_path / "exported.jsonl")


def test_labelled_steps_name_the_extra_that_they_need(run, tmp_path):
    (tmp_path / "steps.jsonl").write_text('{"question": "q", "steps": ["a"], "first_error": 0}')

    assert 'pip install ".[steps]"' in run("eval steps.jsonl", status=1)


@pytest.mark.parametrize("file", ["README.md", "router/allroads/api/dashboard/static/playground.js"])
def test_the_demo_can_answer_the_question_that_a_newcomer_is_offered(file):
    offered = re.search(r'(?:question|EXAMPLE) = "(.*)"', (Path(__file__).parents[3] / file).read_text())
    assert offered[1] in [row.question for row in ROWS]
