import sqlite3
from contextlib import closing

import pytest

from allroads.errors import InputError
from allroads.state import StoreError, local
from allroads.state.sqlite import SqliteDatabase
from tests.state.support import decision, give_feedback, recent


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "allroads.db"


async def test_a_relative_path_is_made_with_its_folder_and_kept_private(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await started("sqlite:///my data/log?.db")
    assert (tmp_path / "my data/log?.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("notes\n" * 500), "not a SQLite database"),
        (lambda path: path.write_text("x"), "not a SQLite database"),
        (lambda path: run_sql(path, "CREATE TABLE orders (id)"), "another program's database"),
        (lambda path: run_sql(path, "PRAGMA user_version = 4"), "format version 4.*Upgrade allroads"),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_and_left_alone(started, path, make, message):
    make(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        await started(f"sqlite:///{path}")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("url", ["sqlite:///", "sqlite://allroads.db", "postgres://host/db"])
async def test_a_url_that_names_no_file_is_refused(started, url):
    with pytest.raises(InputError, match=r"`state`|state: should be"):
        await started(url)


async def test_a_schema_upgraded_by_another_process_is_not_written_to(started, path):
    store = await started(f"sqlite:///{path}")
    run_sql(path, "PRAGMA user_version = 4")
    store.log(decision("a"))
    await store.flush()
    assert "format version 4" in store.problem
    with pytest.raises(StoreError, match="format version 4"):
        await store.add_feedback(vars(decision("a")), "4", None)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT * FROM decisions").fetchall() == []


async def test_a_folder_that_cannot_be_made_yet_is_only_a_problem(started, tmp_path):
    (tmp_path / "mount").write_text("in the way")
    store = await started(f"sqlite:///{tmp_path}/mount/allroads.db")
    store.log(decision("a"))
    assert "mount/allroads.db" in store.problem
    (tmp_path / "mount").unlink()
    await store.flush()
    assert store.problem is None
    assert await store.decision("a")


async def test_a_full_disk_keeps_a_bounded_backlog_and_catches_up(started, path, monkeypatch):
    pages = {"most": 1}
    begin = SqliteDatabase._transaction

    def on_a_small_disk(database):
        # SQLite's own page limit fails a write just as a full disk does.
        database._query_value(f"PRAGMA max_page_count = {pages['most']}")
        return begin(database)

    store = await started(f"sqlite:///{path}")
    store.log(decision("early"))
    await store.flush()
    monkeypatch.setattr(SqliteDatabase, "_transaction", on_a_small_disk)
    monkeypatch.setattr(local, "TEXT_BYTES", 25_000)
    monkeypatch.setattr(local, "BARE_BYTES", 0)
    for number in range(50):
        store.log(decision(number, text={"question": "x" * 10_000}))
        store.spend.add("route:auto", 1)
        await store.flush()
    assert "disk is full" in store.problem
    assert store.spend.total("route:auto", "day") == 50
    with pytest.raises(StoreError, match="disk is full"):
        await give_feedback(store, "early", "y" * 10_000)

    pages["most"] = 10**6
    await store.flush()
    assert store.problem is None
    kept, summary = [found["id"] for found in await recent(store)], await store.summary()
    assert 10 < len(kept) < 50
    assert kept == [*map(str, range(49, 51 - len(kept), -1)), "0", "early"]
    assert (summary.requests, store.spend.total("route:auto", "day")) == (51, 50)
    assert summary.shed["record"] == 51 - len(kept)
