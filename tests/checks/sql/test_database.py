import asyncio
import logging
import sqlite3
from contextlib import closing

import pytest

from allroads.checks.sql import DatabaseCheck
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample
from allroads.errors import AllroadsError, InputError

TABLES = """
CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT NOT NULL, age INTEGER, born DATE);
INSERT INTO people VALUES
    (1, 'Secret Ann', 30, '1990-01-05'), (2, 'Secret Bo', 41, '1980-02-05'),
    (3, 'Secret Cy', 52, '1970-03-05');
CREATE VIEW older AS SELECT id, name FROM people WHERE age > 35;
"""
# Ways to reach a function that is not allowed, without naming it in a call.
TRAPS = """
CREATE SEQUENCE counter;
CREATE FUNCTION trap(people) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE FUNCTION initcap(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION both_of(int, int) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE OPERATOR ^ (LEFTARG = int, RIGHTARG = int, FUNCTION = both_of);
CREATE VIEW locking AS SELECT id, pg_try_advisory_lock(7) AS got FROM people;
CREATE VIEW indirect AS SELECT * FROM locking;
"""


@pytest.fixture(scope="module")
def postgres(postgres_url):
    """A superuser's connection to the database that the check uses."""
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(TABLES + TRAPS)
        yield connection


@pytest.fixture
def sqlite_file(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "my #1.db")) as connection:
        connection.executescript(TABLES)
    return path


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "sqlite":
        return f"sqlite:///{request.getfixturevalue('sqlite_file')}"
    request.getfixturevalue("postgres")
    return request.getfixturevalue("postgres_url")


async def run(url, *queries, ask="Write the query.", timeout=30, **limits):  # noqa: ASYNC109
    check = DatabaseCheck(url, timeout=timeout, **limits)
    try:
        return await check.start(RequestView(ask)).run([Sample(f"```sql\n{sql}\n```") for sql in queries])
    finally:
        await check.aclose()


async def test_queries_agree_if_they_do_on_the_real_rows_and_on_made_up_ones(url):
    first, same, by_luck, other = await run(
        url,
        "SELECT name FROM people WHERE age > 35; -- done",
        "SELECT p.name /* it's (fine) */ FROM people p WHERE NOT age <= 35",
        "SELECT name FROM people WHERE age > 40",
        "SELECT name FROM people",
    )
    assert {each.status for each in (first, same, by_luck, other)} == {"passed"}
    assert first.fingerprint == same.fingerprint
    assert by_luck.fingerprint is None
    assert len({first.fingerprint, other.fingerprint, None}) == 3


async def test_without_made_up_rows_it_takes_several_real_ones_and_the_same_conditions(
    postgres, postgres_url
):
    month = "SELECT date_trunc('month', born) FROM people"
    a, b, c, d, e = await run(
        postgres_url,
        f"{month} WHERE age > 1",
        f"{month} AS p WHERE p.age > 1 AND true",
        f"{month} WHERE age > 2",
        "SELECT date_trunc('month', min(born)) FROM people",
        "SELECT min(date_trunc('month', born)) FROM people",
    )
    assert a.fingerprint == b.fingerprint is not None
    assert [c.fingerprint, d.fingerprint, e.fingerprint] == [None] * 3


async def test_empty_cut_or_arbitrary_results_get_no_fingerprint(url):
    results = await run(
        url,
        "SELECT name FROM people WHERE age > 99",
        "SELECT count(*), max(age) FROM people WHERE age > 99",
        "SELECT name FROM people",
        "SELECT name FROM people LIMIT 1",
        "SELECT name FROM older WHERE current_date > '2000-01-01'",
        max_rows=2,
    )
    assert [(each.status, each.fingerprint) for each in results] == [("passed", None)] * 5


async def test_a_query_that_does_not_compile_fails_and_the_next_still_runs(url):
    column, table, fine = await run(
        url, 'SELECT "nme" FROM people', "SELECT 1 FROM people, pets", "SELECT * FROM older"
    )
    assert (column.status, table.status, fine.status) == ("failed", "failed", "passed")
    assert column.feedback in ("no such column: nme", 'column "nme" does not exist')


@pytest.mark.parametrize(
    ("ask", "sql"),
    [
        ("How do I count?", "SELECT count(*) FROM your_table"),
        ("What is the time?", "SELECT 1"),
        ("In MySQL, please.", "SELECT nme FROM people"),
        ("CREATE TABLE people (height INT)", "SELECT height FROM people"),
        ("List the tables.", "SELECT * FROM information_schema.tables"),
    ],
)
async def test_a_query_for_another_database_is_left_alone(url, ask, sql):
    assert await run(url, sql, ask=ask) == [None]


async def test_rows_reach_no_feedback_log_or_fingerprint(url, caplog):
    caplog.set_level(logging.DEBUG)
    quoting = "json_extract('1', name)" if url.startswith("sqlite") else "CAST(name AS int)"
    error, _ = await run(url, f"SELECT {quoting} FROM people", "SELECT name FROM people")
    assert (error.status, error.feedback, "Secret" in caplog.text) == ("unknown", "", False)


async def test_a_fingerprint_does_not_depend_on_the_rows(sqlite_file):
    before = await run(f"sqlite:///{sqlite_file}", "SELECT name FROM people")
    with closing(sqlite3.connect(sqlite_file)) as connection:
        connection.executescript("UPDATE people SET name = 'x'")
    assert await run(f"sqlite:///{sqlite_file}", "SELECT name FROM people") == before


async def test_an_endless_query_is_stopped(url):
    endless = "WITH RECURSIVE r AS (SELECT id FROM people UNION ALL SELECT id FROM r) SELECT count(*) FROM r"
    [result] = await run(url, endless, timeout=0.3)
    assert (result.status, result.fingerprint) == ("unknown", None)


WRITES = [
    "DELETE FROM people",
    "DROP TABLE people",
    "SELECT id FROM people; DELETE FROM people",
    "SELECT id FROM people; COMMIT; DELETE FROM people",
    "WITH gone AS (DELETE FROM people RETURNING id) SELECT * FROM gone, people",
    "SELECT * INTO copied FROM people",
    "SELECT * FROM people FOR UPDATE",
]


async def test_nothing_changes_a_sqlite_file(sqlite_file):
    before, new = sqlite_file.read_bytes(), sqlite_file.with_name("new.db")
    others = [f"VACUUM INTO '{new}'", f"ATTACH '{new}' AS x", "PRAGMA user_version = 7"]
    others += ["SELECT load_extension('x') FROM people", "SELECT zeroblob(900000000) FROM people"]
    results = await run(f"sqlite:///{sqlite_file}", *WRITES, *others)
    assert {each.status for each in results} == {"unknown"}
    assert (sqlite_file.read_bytes(), [*sqlite_file.parent.iterdir()]) == (before, [sqlite_file])


async def test_a_superuser_runs_nothing_but_plain_queries(postgres, postgres_url, monkeypatch):
    from allroads.checks.sql import postgres_database

    sent = []
    monkeypatch.setattr(postgres_database._Connection, "_compile", lambda _, sql: sent.append(sql))
    pid = postgres.info.backend_pid
    calls = [
        "nextval('counter')", "setval('counter', 9)", "set_config('transaction_read_only', 'off', false)",
        "pg_sleep(1)", '"pg_sleep"(1)', "pg_catalog.pg_sleep/**/(1)", r'U&"pg\005fsleep"(1)',
        f"pg_terminate_backend({pid})", f"({pid}).pg_terminate_backend", "pg_read_file('PG_VERSION')",
        "lo_create(0)", "lo_import('PG_VERSION')", "dblink_exec('unnamed', 'DELETE FROM people')",
        "pg_advisory_lock(1)", "query_to_xml('SELECT 1', true, true, '')", "repeat('x', 900000000)",
        "trap(people)", "people.trap", "initcap(id)", "id ^ id", "name::regclass",
        r"E'\'', pg_sleep(1), '\''", "$$'$$, pg_sleep(1), $$'$$", "1 /* /* */ ' */, pg_sleep(1), ''",
        "(SELECT max(id) FROM locking)", "(SELECT max(id) FROM indirect)",
        "(SELECT g.pg_sleep FROM abs(1) g)", "(SELECT max(rolname) FROM pg_roles)",
        "(WITH pg_roles AS (SELECT 1) SELECT max(rolname) FROM pg_catalog.pg_roles)",
    ]  # fmt: skip
    others = [*WRITES, "COPY people TO STDOUT", "SET transaction_read_only = off", "DO 'BEGIN END'"]
    results = await run(postgres_url, *others)
    results += await run(postgres_url, *(f"SELECT {call} FROM people" for call in calls))
    assert ({each.status for each in results}, sent) == ({"unknown"}, [])
    assert postgres.execute("SELECT count(*) FROM people").fetchone() == (3,)


@pytest.mark.parametrize("sql", [*WRITES, "SELECT nextval('counter')"])
def test_the_transaction_stops_writes_even_without_the_allow_list(postgres, postgres_url, monkeypatch, sql):
    from allroads.checks.sql import postgres_database as module

    monkeypatch.setattr(module._Connection, "_is_allowed", lambda *_: True)
    refused = pytest.raises((module.NotRunError, module.CompileError))
    with module.UserPostgres(postgres_url, 30).connect() as connection, refused:
        next(connection.rows(sql, 10))
    state = "SELECT count(*), to_regclass('copied'), (SELECT is_called FROM counter) FROM people"
    assert postgres.execute(state).fetchone() == (3, None, False)


async def test_many_requests_share_few_connections(postgres, postgres_url):
    # The server takes a moment to notice that a connection was closed.
    postgres.execute("CREATE ROLE reader LOGIN CONNECTION LIMIT 6; GRANT SELECT ON people TO reader")
    check = DatabaseCheck(postgres_url.replace("boss", "reader"), timeout=60, max_connections=2)
    replies = [Sample("SELECT name FROM people")]
    results = await asyncio.gather(*(check.start(RequestView("Who?")).run(replies) for _ in range(16)))
    await check.probe()
    await check.aclose()
    assert {result.status for [result] in results} == {"passed"}


@pytest.mark.parametrize(
    ("where", "cause"),
    [("sqlite:///{}/no.db", "unable to open"), ("postgresql://me:hunter2@/shop?host={}", "No such file")],
)
async def test_a_database_that_is_down_is_unavailable(where, cause, tmp_path):
    pytest.importorskip("psycopg")
    check = DatabaseCheck(where.format(tmp_path))
    query, prose = await check.start(RequestView("Who?")).run(
        [Sample("SELECT id FROM people"), Sample("No.")]
    )
    assert (query.status, query.unavailable, prose) == ("unknown", True, None)
    with pytest.raises(AllroadsError, match=cause) as raised:
        await check.probe()
    await check.aclose()
    assert ("hunter2" in str(raised.value), [*tmp_path.iterdir()]) == (False, [])


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@h/d",
        "postgresql://me:hunter2%zz@h/d",
        "postgresql://me:x@hunter2@h/d",
        "sqlite:///",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    pytest.importorskip("psycopg")
    with pytest.raises(InputError) as raised:
        DatabaseCheck(url)
    assert "hunter2" not in str(raised.value)


async def test_a_lost_connection_is_unavailable_until_the_database_is_back(postgres, postgres_url):
    postgres.execute("CREATE ROLE brief LOGIN; GRANT SELECT ON people TO brief")
    check = DatabaseCheck(postgres_url.replace("boss", "brief"), timeout=60)
    request, replies = check.start(RequestView("Who?")), [Sample("SELECT name FROM people")]
    with postgres.transaction():
        postgres.execute("LOCK people")
        task = asyncio.create_task(request.run(replies))
        waiting = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted"
        while not postgres.execute(waiting).fetchall():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        [lost] = await task
    await check.probe()
    [back] = await request.run(replies)
    await check.aclose()
    assert (lost.status, lost.unavailable, back.status) == ("unknown", True, "passed")


async def test_postgres_runs_everyday_analysis(postgres, postgres_url):
    results = await run(
        postgres_url,
        "SELECT extract(year FROM born)::int, round(avg(age)::numeric(9, 2), 1)"
        " FROM public.people GROUP BY 1",
        "SELECT name || '!', rank() OVER (ORDER BY age), born + INTERVAL '1 day'"
        " FROM people WHERE name ILIKE 's%'",
        'SELECT p.name AS "Name (full)", p.age > 40, ARRAY[p.id] FROM people p'
        " ORDER BY p.age FETCH FIRST 2 ROWS ONLY",
        "SELECT count(*) FILTER (WHERE age IN (30, 41)), string_agg(name, ', ' ORDER BY id) FROM people",
    )
    assert len({each.fingerprint for each in results} - {None}) == 4
