import asyncio
import csv
import io
import json
import time

import pytest
from typer.testing import CliRunner

from allroads.cli import app
from allroads.errors import InputError
from allroads.offline.recording.format import read_recording
from allroads.state import Store
from allroads.state.decision_log.exports import csv_lines
from tests.state.support import decision, give_feedback, log_audit


def fill(url, *records, feedback=()):
    async def run():
        store = Store(url)
        await store.start()
        for record in records:
            record(store) if callable(record) else store.log(record)
        for name, answer in feedback:
            await give_feedback(store, name, answer)
        await store.close()

    asyncio.run(run())


def audit(name, **changes):
    return lambda store: log_audit(store, name, **changes)


def recorded(name, **changes):
    replies = {size: [{"model": size, "text": "The answer is 4."}] for size in ("small", "large")}
    return audit(name, recording={"id": name, "question": "2 + 2?\u2028", **replies}, **changes)


def export(url, *options):
    return CliRunner().invoke(app, ["export", "--state", url, *map(str, options)], catch_exceptions=False)


@pytest.fixture
def file_url(tmp_path):
    return f"sqlite:///{tmp_path}/allroads.db"


def test_audits_become_a_recording_with_feedback_as_gold(url, tmp_path):
    names = [f"{number:03}" for number in range(450)]
    fill(url, *map(recorded, names), audit("textless"), feedback=[("001", "5")])
    left_out, done = export(url, "--output", tmp_path / "live.jsonl.gz").stderr.splitlines()
    assert (left_out.partition(" with")[0], done) == ("Left out 1 audits", "Exported 450 audits.")
    rows = read_recording(tmp_path / "live.jsonl.gz")
    assert [(row.id, row.gold) for row in rows] == [(name, "5" if name == "001" else None) for name in names]


def test_decisions_export_by_route_and_age(url):
    fill(url, decision("old", time=time.time() - 7200), decision("new"), decision("other", route="code"))
    lines = export(url, "--format", "jsonl", "--route", "auto", "--since", "1h").stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["new"]


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([audit("a")], [], r"log: \{text: true\}"),
        ([decision("a")], [], "no audits"),
        ([recorded("a"), recorded("b", route="code")], [], r"auto \(1\), code \(1\).*--route"),
        ([recorded("a")], ["--route", "atuo"], "Did you mean 'auto'"),
        ([recorded("a")], ["--since", "lately"], "12h or 7d"),
    ],
)
def test_a_failed_export_says_why_and_keeps_the_old_file(file_url, tmp_path, records, options, message):
    fill(file_url, *records)
    (output := tmp_path / "live.jsonl").write_text("earlier")
    with pytest.raises(InputError, match=message):
        export(file_url, "--output", output, "--force", *options)
    assert output.read_text() == "earlier"


def test_export_neither_creates_nor_overwrites_the_database(file_url, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        export(file_url)
    assert list(tmp_path.iterdir()) == []
    fill(file_url, recorded("a"))
    with pytest.raises(InputError, match="the database itself"):
        export(file_url, "--output", tmp_path / "allroads.db")


def test_a_csv_name_gets_the_decision_log(file_url, tmp_path):
    text = {"question": 'Größe, "quoted"\nnext', "answer": "18", "reply": "=1+1"}
    fill(file_url, decision("a", cost_usd=None, text=text), feedback=[("a", "-3")])
    export(file_url, "--output", tmp_path / "log.csv")
    with (tmp_path / "log.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    expected = text | {"id": "a", "reply": "'=1+1", "feedback": "'-3", "cost_usd": "", "confidence": "0.9"}
    assert {column: row[column] for column in expected} == expected


@pytest.mark.parametrize(
    ("text", "guarded"),
    [
        (text, True)
        for text in ("=A1", " \t@SUM(1)", "\r+1", "1/2", "007", "1e5", "3:30 pm", "TRUE", "Mar 5", "50%")
    ]
    + [(text, False) for text in ("18", "B", "2 apples", "a = b", "Maybe not")],
)
def test_text_that_a_spreadsheet_would_interpret_is_marked(text, guarded):
    record = {"time": 0, "votes": [], "text": {"answer": text}, "feedback": None}
    (row,) = csv.DictReader(io.StringIO("".join(csv_lines([record])), newline=""))
    assert row["answer"] == "'" * guarded + text


def test_json_lines_hold_nothing_that_a_terminal_would_obey(url):
    text = {"question": "a\x1b[2J\x7f\x80\x9b\x9f\r\0é"}
    fill(url, decision("a", text=text))
    line = export(url, "--format", "jsonl").stdout
    assert line.removesuffix("\n").isprintable()
    assert json.loads(line)["text"] == text
