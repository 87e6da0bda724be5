import gzip
import json
import tracemalloc

import pytest

from allroads import files
from allroads.errors import InputError
from allroads.recording.logs.logged import Cause
from allroads.recording.rows import read_rows
from tests.recording.support import inputs, save
from tests.support import user


def bodies(count, padding=""):
    return [{"id": str(n), "messages": user(f"Café {n}? 🚢{padding}"), "top_p": 0.125} for n in range(count)]


def ids(found):
    return [int(entry.id) for entry in found.entries]


@pytest.mark.parametrize("form", ["lines", "array", "pretty", "csv"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_piece_may_end_anywhere(tmp_path, monkeypatch, form, encoding):
    text = save(tmp_path / "log", bodies(40), form).read_text().replace("\\u00e9", "é").replace("\n", "\r\n")
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(text.encode(encoding)))
    expected = [{"messages": body["messages"], "top_p": 0.125} for body in bodies(40)]
    for size in range(61, 75):
        monkeypatch.setattr(files, "_MB", size)
        assert [entry.request for entry in inputs(path).entries] == expected


@pytest.mark.parametrize("name", ["log", "log.gz"])
def test_progress_counts_the_bytes_on_disk(tmp_path, name):
    data, read = json.dumps(bodies(300, "x" * 9000)).encode(), []
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert len(list(read_rows(path, read.append))) == 300
    assert (sum(read), len(read)) == (path.stat().st_size, 3)


@pytest.mark.parametrize("form", ["lines", "array", "csv"])
def test_memory_does_not_grow_with_the_log(tmp_path, form):
    path = save(tmp_path / "log", bodies(1500, "x" * 20_000), form)
    tracemalloc.start()
    try:
        assert len(inputs(path, limit=10).entries) == 10
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_the_sample_is_uniform_and_independent_of_order_and_repeats(tmp_path):
    rows = bodies(3000)
    found = inputs(path := save(tmp_path / "log", rows))
    assert "sample of 1,000 distinct requests from 3,000 rows" in found.lines()[-1]
    assert all(290 < sum(n // 1000 == third for n in ids(found)) < 380 for third in range(3))
    assert ids(inputs(save(tmp_path / "other", rows[::-1] + rows[:500]))) == ids(found)[::-1]
    assert set(ids(inputs(path, limit=50))) < set(ids(found))


def test_questions_are_all_asked_unless_a_limit_is_given(tmp_path):
    path = save(tmp_path / "q", [{"question": f"{n}?"} for n in range(1200)])
    assert [len(inputs(path, limit=limit).entries) for limit in (None, 7)] == [1200, 7]


def test_damaged_lines_of_a_log_cost_only_themselves(tmp_path):
    first, second, third = map(json.dumps, bodies(3))
    (path := tmp_path / "log").write_text(
        f'{first}\n{{"messages":\n{second}\nWARNING disk\n{third}\n{first[:30]}'
    )
    found = inputs(path)
    assert (ids(found), found.skipped.counts) == ([0, 1, 2], {Cause.DAMAGED: 3})
    assert found.skipped.places[Cause.DAMAGED].endswith("line 2")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("log", b"PAR1\x15\x04\x15", "is a Parquet file"),
        ("log", gzip.compress(b"{}", mtime=0), "end its name in .gz"),
        ("log.gz", gzip.compress(json.dumps(bodies(9)).encode(), mtime=0)[:-20], "cannot read"),
        ("log", json.dumps(bodies(2)).encode()[:-1], "never closed"),
        ("log", json.dumps(bodies(2)).encode()[:-9], "item 2: not valid JSON"),
        ("log", b'{"a":' * 100_000, "nested too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, name, data, message):
    (path := tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        inputs(path)
