import gzip
import json
import tracemalloc

import pytest

from allroads import files
from allroads.errors import InputError
from allroads.offline.recording.logs.logged import SkipReason
from allroads.offline.recording.rows import TooLargeError, read_rows
from tests.offline.recording.support import inputs, save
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
    # A tiny megabyte would otherwise put the route's policy over its limit.
    monkeypatch.setattr(files, "_MOST_YAML_MB", 1000)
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
def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch, form):
    monkeypatch.setattr(files, "_MB", 100_000)
    inputs(save(tmp_path / "warm-up", bodies(1), form))
    path = save(tmp_path / "log", bodies(250, "x" * 20_000), form)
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
    assert (ids(found), found.skipped.counts) == ([0, 1, 2], {SkipReason.DAMAGED: 3})
    assert found.skipped.places[SkipReason.DAMAGED].endswith("line 2")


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


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr("allroads.offline.recording.rows.MOST_ROW_CHARS", 20_000)
    monkeypatch.setattr("allroads.offline.recording.rows.MOST_ROW_VALUES", 1000)
    monkeypatch.setattr(files, "_MB", 997)


LARGE_MESSAGES = {
    "long text": lambda size: user('}]"\\\n🚢' * (size // 20)),
    "image": lambda size: user([{"type": "image_url", "image_url": {"url": "data:," + "A" * size}}]),
    "small objects": lambda size: [{}] * (size // 20),
    "JSON in a string": lambda size: json.dumps([{}] * (size // 20)),
}


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("form", ["lines", "array", "pretty", "csv"])
@pytest.mark.parametrize("shape", LARGE_MESSAGES)
@pytest.mark.parametrize(("place", "size"), [(0, 20_500), (1, 1_000_000), (2, 50_000)])
def test_a_row_over_the_limit_costs_only_itself_and_is_never_held(tmp_path, form, shape, place, size):
    rows = bodies(2)
    rows.insert(place, {"id": "9", "messages": LARGE_MESSAGES[shape](size), "top_p": 1})
    inputs(save(tmp_path / "warm-up", bodies(1), form))
    path = save(tmp_path / "log", rows, form)
    tracemalloc.start()
    try:
        found = inputs(path)
        assert tracemalloc.get_traced_memory()[1] < 600_000
    finally:
        tracemalloc.stop()
    assert (ids(found), found.skipped.counts) == ([0, 1], {str(TooLargeError()): 1})


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('{{"question": "a"}}\n{{"question": "{}"}}\n{{"question": "b"}}', 2),
        ('question\na\n"{}\n""more"""\nb', 3),
        ("question;gold\na;1\n{}\nb;2", 3),
    ],
)
@pytest.mark.parametrize("filling", ["x" * 16_000_001, "{;" * 1_000_001], ids=["characters", "values"])
def test_a_question_over_the_limit_is_named_by_its_line(tmp_path, text, line, filling):
    (path := tmp_path / "q.gz").write_bytes(gzip.compress(text.format(filling).encode(), 1))
    found = inputs(path)
    assert [entry.question for entry in found.entries] == ["a", "b"]
    assert found.lines()[1] == (
        "Skipped 1: a row of over 16,000,000 characters, or 1,000,000 separators and brackets "
        f"({path}, line {line})."
    )


@pytest.mark.usefixtures("small_limits")
def test_a_cut_line_before_one_over_the_limit_does_not_swallow_the_rest(tmp_path):
    first, second = map(json.dumps, bodies(2))
    large = json.dumps(bodies(1, "x" * 50_000)[0])
    (path := tmp_path / "log").write_text(f'{first}\n{{"messages":\n{large}\n{second}')
    found = inputs(path)
    assert (ids(found), found.skipped.counts.total()) == ([0, 1], 2)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('question\na\n"b\n' + "c\n" * 20_000, "line 3: a quotation mark is never closed"),
        ('[{"question": "a"}, {"b": [' + "1,\n" * 20_000, "item 2: not valid JSON"),
        (json.dumps({"data": bodies(900)}), "line 1: a row of over 20,000 characters"),
    ],
    ids=["open quotation", "open bracket", "one row"],
)
def test_a_file_is_refused_where_no_row_can_be_found_after_a_large_one(tmp_path, text, message):
    (path := tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=message):
        inputs(path)


def test_many_values_on_one_line_are_each_read_once(tmp_path, monkeypatch):
    (path := tmp_path / "log").write_text("".join(map(json.dumps, bodies(200))))
    parsed = []
    monkeypatch.setattr(
        "allroads.offline.recording.rows.loads", lambda data: parsed.append(data) or json.loads(data)
    )
    assert (len(inputs(path).entries), len(parsed)) == (200, 1)


def test_the_work_on_a_damaged_line_does_not_grow_with_the_lines_before_it(tmp_path, monkeypatch):
    (path := tmp_path / "log").write_text(json.dumps(bodies(1)[0]) + "\nWARNING disk" * 500)
    counted, fault = [], json.JSONDecodeError.__init__

    def counting(error, message, text, position):
        counted.append(position)
        fault(error, message, text, position)

    monkeypatch.setattr(json.JSONDecodeError, "__init__", counting)
    assert inputs(path).skipped.counts == {SkipReason.DAMAGED: 500}
    assert sum(counted) < path.stat().st_size


def test_a_long_value_is_read_whole_and_a_fault_after_it_is_placed(tmp_path):
    [body] = bodies(1, "x" * 300_000)
    assert inputs(save(tmp_path / "log", [body], "array")).entries[0].request["messages"] == body["messages"]
    (path := tmp_path / "log").write_text(f'[{json.dumps(body)},\n  {{"a" 1}}]')
    with pytest.raises(InputError, match=r"item 2: not valid JSON \(.* at line 2, column 8\)"):
        inputs(path)
