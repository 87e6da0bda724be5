import asyncio
import logging
import subprocess
import sys
import threading

import pytest

from allroads.checks.sql import SqlCheck, sandbox
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample, ToolCall

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT, age INTEGER, vip BOOLEAN);
CREATE TABLE sales (
    id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES customers (id),
    total DECIMAL(8, 2), items INTEGER, day DATE, paid_at TIMESTAMP
);
CREATE VIEW adults AS SELECT id, name FROM customers WHERE age >= 18;
"""
JOINED = "FROM customers c JOIN sales s ON s.customer_id = c.id"


async def run(*replies, ask="Write a SQLite query.", schema=SHOP):
    return await SqlCheck().start(RequestView(f"{schema}\n{ask}")).run([*map(Sample, replies)])


async def agree(first, second, **request):
    """True or False, or None if either has no fingerprint."""
    a, b = await run(first, second, **request)
    assert a.status == b.status == "passed"
    return a.fingerprint == b.fingerprint if a.fingerprint and b.fingerprint else None


@pytest.mark.parametrize("ask", ["For SQLite.", "For PostgreSQL.", "For MySQL.", "Write the SQL."])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            f"SELECT DISTINCT c.id {JOINED} WHERE total > 99.5",
            "Here:\n```sql\nSELECT id FROM customers WHERE id IN\n"
            "(SELECT customer_id FROM sales WHERE 99.5 < total);\n```",
        ),
        ("SELECT name FROM customers WHERE age > 17", "SELECT name AS who FROM adults ORDER BY id"),
        (
            "SELECT count(*) FROM customers WHERE country IN ('Peru', 'Chad') AND age BETWEEN 20 AND 30",
            "SELECT count(id) FROM customers WHERE (country = 'Chad' OR country = 'Peru')"
            " AND age >= 20 AND age < 31",
        ),
        (
            "SELECT c.id FROM customers c LEFT JOIN sales s ON s.customer_id = c.id WHERE s.id IS NULL",
            "SELECT id FROM customers EXCEPT SELECT customer_id FROM sales",
        ),
        (
            f"SELECT c.id {JOINED} GROUP BY c.id HAVING count(*) > 5",
            "WITH n AS (SELECT customer_id, count(*) AS k FROM sales GROUP BY 1)"
            " SELECT customer_id FROM n WHERE k > 5",
        ),
        (
            "SELECT id FROM sales WHERE day >= '2024-03-01' AND day < '2024-04-01' ORDER BY id LIMIT 100",
            "SELECT id FROM sales WHERE day BETWEEN '2024-03-01' AND '2024-03-31' ORDER BY 1 LIMIT 100",
        ),
    ],
)
async def test_queries_that_give_the_same_rows_agree(first, second, ask):
    assert await agree(first, second, ask=ask)


@pytest.mark.parametrize(
    ("query", "first", "second"),
    [
        ("SELECT id FROM customers WHERE country = {}", "'France'", "'france'"),
        ("SELECT id FROM customers WHERE country {}", "= 'France'", "LIKE '%France%'"),
        ("SELECT id FROM customers WHERE name LIKE {}", "'A%'", "'%A%'"),
        ("SELECT id FROM customers WHERE age {} 65", ">", ">="),
        ("SELECT id FROM sales WHERE total {}", "> 100", ">= 101"),
        ("SELECT id FROM sales WHERE paid_at {}", "<= '2024-01-31'", "< '2024-02-01'"),
        ("SELECT id FROM sales WHERE day {} '2024-01-31'", "<", "<="),
        ("SELECT {} country FROM customers", "", "DISTINCT"),
        ("SELECT {} name FROM customers", "", "DISTINCT"),
        ("SELECT count({}) FROM customers", "*", "age"),
        ("SELECT {} FROM customers", "name", "trim(name)"),
        ("SELECT round(avg(total), {}) FROM sales", "1", "2"),
        ("SELECT c.id FROM customers c {} JOIN sales s ON s.customer_id = c.id", "", "LEFT"),
        ("SELECT c.name FROM customers c JOIN sales s ON s.{} = c.id", "id", "customer_id"),
        (f"SELECT c.name, count(*) {JOINED} GROUP BY {{}}", "c.id", "c.name"),
        ("SELECT id FROM customers WHERE vip {} age > 30", "AND", "OR"),
        ("SELECT age FROM customers UNION {} SELECT items FROM sales", "", "ALL"),
        ("SELECT id FROM sales ORDER BY {} LIMIT 100", "total", "items"),
        ("SELECT id FROM sales ORDER BY id LIMIT {}", "3", "4"),
    ],
)
async def test_queries_that_give_other_rows_disagree(query, first, second):
    assert await agree(query.format(first), query.format(second)) is False


@pytest.mark.parametrize(("ask", "agrees"), [("List them.", True), ("Put the name before the age.", False)])
async def test_the_order_of_columns_counts_where_the_request_is_about_it(ask, agrees):
    assert (
        await agree("SELECT name, age FROM customers", "SELECT age, name FROM customers", ask=ask) is agrees
    )


@pytest.mark.parametrize(
    ("query", "first", "second"),
    [
        ("SELECT id FROM sales ORDER BY id {}", "LIMIT 100", "LIMIT 1000"),
        ("SELECT count(*) FROM sales {}", "LIMIT 100", ""),
        ("SELECT sum(items) OVER (ORDER BY id ROWS {} PRECEDING) FROM sales", "30", "60"),
        ("SELECT items FROM sales ORDER BY id, total {} LIMIT 3", "", "DESC"),
        ("SELECT count(*) FROM (SELECT id FROM sales ORDER BY {} LIMIT 500) WHERE id > 3", "total", "items"),
        ("SELECT customer_id FROM sales GROUP BY 1 HAVING count(*) {}", "< 500", "<= 500"),
        ("SELECT customer_id FROM sales GROUP BY 1 HAVING count(*) > 500 {}", "", "AND sum(total) > 0"),
        ("SELECT CASE WHEN count(*) > 500 THEN {}(age) ELSE count(*) END FROM customers", "min", "max"),
        ("SELECT substr(name, 1, {}) FROM customers", "50", "80"),
        ("SELECT id FROM sales WHERE day < {}", "date('now')", "date('now', '-1 day')"),
        ("SELECT count(*) FROM customers WHERE age > 5 AND age < {}", "2", "3"),
        ("SELECT max(age) FROM customers WHERE id <> id {}", "", "AND vip"),
        ("SELECT id FROM sales {}", "LIMIT 2", "ORDER BY random()"),
        ("SELECT name, {} FROM customers GROUP BY country", "count(*)", "count(id)"),
        ("SELECT id FROM sales; SELECT {} FROM customers", "age", "name"),
        ("```sql\nSELECT id FROM sales\n```\n```sql\nDELETE FROM {}\n```", "sales", "customers"),
        ("SELECT id, date({}) FROM customers", "name", "country"),
        ("SELECT a.id FROM customers a, customers b WHERE length({}.name) < 90", "a", "b"),
        ("UPDATE sales SET total = {}", "0", "0.0"),
    ],
)
async def test_what_the_rows_do_not_show_gives_no_fingerprint(query, first, second):
    assert await agree(query.format(first), query.format(second)) is None


@pytest.mark.parametrize(
    ("query", "first", "second", "expected"),
    [
        ("SELECT day FROM sales GROUP BY 1 HAVING count({}) BETWEEN 1 AND 2", "*", "id", True),
        ("SELECT day FROM sales GROUP BY 1 HAVING count({}) < 500", "*", "customer_id", True),
        ("SELECT day FROM sales GROUP BY 1 HAVING count({}) < 500", "*", "items", None),
        (f"SELECT c.id, count({{}}) {JOINED.replace('JOIN', 'LEFT JOIN')} GROUP BY 1", "*", "s.id", False),
        ("WITH sales AS (SELECT age AS id FROM customers) SELECT count({}) FROM sales", "*", "id", False),
        ("SELECT id FROM sales WHERE items > 5000 AND items > {}", "'2009'", "2009", True),
        ("SELECT id FROM sales WHERE items > 5000 AND items > {}", "'2009'", "2010", None),
        ("SELECT id FROM customers WHERE country = {}", "'007'", "7", False),
    ],
)
async def test_counts_and_constants_are_alike_only_where_the_schema_shows_it(query, first, second, expected):
    assert await agree(query.format(first), query.format(second)) is expected


@pytest.mark.parametrize(
    "schema",
    [
        "Table: staff\n| Column | Type |\n|---|---|\n| name | text |\n| age | int |\n",
        "## staff\n\n| Field | Type | Note |\n|-|-|-|\n| `name` | text | unique |\n| age | int | |\n",
        "Table: staff\n\n+--+\n| Column Name | Type |\n+--+\n| name | text |\n| age | int |\n+--+\n",
        "**Table: staff**\nColumns:\n- name\n- age: in years\n",
        "**Table: shops**\n- id (int)\n- city (text)\n**Table: staff**\n- name (text)\n- age (int)\n",
        "Table staff:\n  * name (text)\n  * age INT\n",
        "Table: staff\nColumns: id,\n  name, age\n",
        "I have a table called staff with columns id, name and age. ",
        "Table staff, columns: name, age. ",
    ],
)
async def test_a_schema_is_read_however_it_is_laid_out_and_the_question_after_it_is_kept(schema):
    queries = ["name FROM staff ORDER BY age", "s.name FROM staff s ORDER BY s.age", "name FROM staff"]
    replies = [Sample(f"SELECT {query}") for query in (*queries, "salary FROM staff")]
    first, same, unsorted, wrong = await SqlCheck().start(RequestView(f"{schema}Sort by age.")).run(replies)
    assert first.fingerprint == same.fingerprint != unsorted.fingerprint
    assert wrong.feedback == "no such column: salary"


@pytest.mark.parametrize(
    "text",
    [
        "## Output\n- total: integer\n- name: string",
        "## Rules\n- Use SQL\n- Be brief",
        "Table: staff\n| name | age |\n|---|---|\n| Ann | 41 |",
        "Table: staff\nColumns:\n- first name\n- age",
    ],
)
async def test_other_lists_are_no_schema(text):
    assert await run("SELECT name FROM staff", schema=text) == [None]


async def test_row_order_and_column_names_count_only_where_they_are_asked_for():
    plain, by_name = "SELECT name FROM customers", "SELECT name FROM customers ORDER BY name"
    by_age = "SELECT name FROM customers ORDER BY age"
    assert await agree(plain, by_name)
    assert await agree(plain, by_name, ask="Sort them.") is False
    assert await agree(by_age, f"{by_age}, name", ask="List customers by age, then name.") is False
    assert await agree(by_age, "SELECT name FROM customers c ORDER BY c.age ASC", ask="Sort them.")
    counts = "SELECT count(*) AS n FROM sales", "SELECT count(id) AS k FROM sales"
    assert await agree(*counts)
    assert await agree(*counts, ask="Call the column n.") is False


async def test_a_schema_without_constraints_has_unique_names_unless_duplicates_are_the_point():
    schema = "customers(id, name)\nsales(id, customer_id -> customers.id)"
    queries = [f"SELECT c.name, count(*) {JOINED} GROUP BY {key}" for key in ("c.id", "c.name")]
    assert await agree(*queries, schema=schema)
    assert await agree(*queries, schema=schema, ask="Some have the same name.") is False


@pytest.mark.parametrize(
    ("dialect", "query", "first", "second", "expected"),
    [
        ("SQLite", "SELECT id FROM customers WHERE name LIKE {}", "'a%'", "'A%'", True),
        ("Postgres", "SELECT id FROM customers WHERE name {} 'a%'", "LIKE", "ILIKE", False),
        ("Postgres", "SELECT id FROM customers WHERE {} 'a%'", "lower(name) LIKE", "name ILIKE", True),
        ("SQLite", "SELECT id FROM customers WHERE country = {}", '"Peru"', "'Peru'", True),
        ("SQLite", "SELECT age FROM customers ORDER BY age DESC {}", "LIMIT 2", "NULLS LAST LIMIT 2", True),
        (
            "Postgres",
            "SELECT age FROM customers ORDER BY age DESC {}",
            "LIMIT 2",
            "NULLS LAST LIMIT 2",
            False,
        ),
        ("MySQL", "SELECT items / {} FROM sales", "2", "(1 + 1)", None),
        ("Postgres", "SELECT {} FROM sales", "items / 2.0", "items * 0.5", True),
        ("Postgres", "SELECT {} FROM sales", "day + 1", "1 + day", None),
        ("Postgres", "SELECT {}(items, 0) FROM sales", "coalesce", "ifnull", None),
        ("Postgres", "SELECT id FROM {}sales", "public.", "", True),
        ("Postgres", "SELECT id FROM {}sales", "archive.", "", None),
        ("Postgres", f"SELECT name, count(*) {JOINED} GROUP BY {{}}", "c.id", "c.id, name", True),
        (
            "Postgres",
            "SELECT id FROM sales WHERE paid_at > {}",
            "DATE '2024-01-01'",
            "'2024-01-01 00:00:00'",
            True,
        ),
        (
            "MySQL",
            "SELECT id FROM sales WHERE {}",
            "year(day) = 2020",
            "day BETWEEN '2020-01-01' AND '2020-12-31'",
            True,
        ),
        ("SQL Server", "SELECT TOP {} id FROM sales ORDER BY id", "2", "(2)", True),
    ],
)
async def test_a_query_is_read_in_its_own_dialect(dialect, query, first, second, expected):
    assert await agree(query.format(first), query.format(second), ask=f"For {dialect}.") is expected


@pytest.mark.parametrize("ask", ["For SQLite.", "For Postgres.", "Write the SQL."])
@pytest.mark.parametrize(
    ("query", "feedback"),
    [
        ("SELECT nme FROM customers", "no such column: nme"),
        ('SELECT "nme" FROM customers', "no such column: nme"),
        ("""SELECT id FROM customers WHERE "nation" = 'Peru'""", "no such column: nation"),
        (f"SELECT c.total {JOINED}", "no such column: c.total"),
        (f"SELECT id {JOINED}", "ambiguous column name: id"),
        ("SELECT * FROM clients", "no such table: clients"),
        ("UPDATE sales SET price = 1", "no such column: price"),
    ],
)
async def test_a_query_that_does_not_compile_fails(query, feedback, ask):
    [result] = await run(query, ask=ask)
    assert (result.status, result.feedback, result.fingerprint) == ("failed", feedback, None)


async def test_a_syntax_error_fails_only_in_sqlite():
    [ours], [other] = await run("SELECT id FROM sales WHERE"), await run("SELECT id FROM sales WHERE", ask="")
    assert (ours.status, ours.feedback, other.status) == ("failed", "incomplete input", "unknown")


@pytest.mark.parametrize(
    ("ask", "query"),
    [
        ("CREATE TABLE t (a INT, ...)", "SELECT b FROM t"),
        ("CREATE TABLE t (a INT -- and more columns\n)", "SELECT b FROM t"),
        ("CREATE TABLE t (a INT\n b INT)", "SELECT b FROM t"),
        ("CREATE TABLE t AS SELECT 1", "SELECT b FROM t"),
        ("CREATE TABLE t (a INT REFERENCES u (b))", "SELECT b FROM u"),
        ("CREATE TABLE x.t (a INT); CREATE TABLE y.t (b INT)", "SELECT a FROM x.t"),
        ("CREATE VIEW v AS SELECT gone FROM sales;", "SELECT * FROM v"),
        ("ALTER TABLE sales RENAME COLUMN total TO amount;", "SELECT amount FROM sales"),
        ("...", "SELECT * FROM refunds"),
        ("Refunds are kept too.", "SELECT * FROM refunds"),
        ("Sales have a discount column.", "SELECT discount FROM sales"),
        ("SQLite", "SELECT my_function(id) FROM sales"),
        ("SQLite", "SELECT id FROM sales WHERE id = ?"),
        ("SQLite", "SELECT id FROM sales WHERE id = <your id>"),
        ("SQLite", "SELECT name FROM sqlite_master"),
        ("SQLite", "```mysql\nSELECT nme FROM sales\n```"),
        ("SQLite", "CREATE TABLE t (a INT); SELECT a FROM t"),
        ("Postgres", "SELECT id FROM sales WHERE id = $1"),
        ("Postgres", "SELECT * FROM information_schema.tables"),
        ("Postgres", "SELECT g FROM generate_series(1, 3) AS g"),
        ("Postgres", "SELECT count(s) FROM sales s"),
        ("Postgres", f"SELECT c.id {JOINED} ORDER BY id + 1"),
        ("", "SELECT TIMESTAMPDIFF(YEAR, day, paid_at) FROM sales"),
        ("Postgres", 'SELECT "Items" FROM sales'),
        ("Postgres", "SELECT id FROM customers WHERE vip = 1"),
        ("Postgres", "SELECT id FROM customers WHERE country IN (5, 6)"),
        ("Postgres", "SELECT id FROM customers WHERE age = true"),
        ("I have a table called t with columns a and b.", "SELECT * FROM refunds"),
        ("## Result\n| Column | Type |\n| n | int |", "SELECT * FROM refunds"),
        ("Each table has the usual timestamps.", "SELECT created_at FROM sales"),
        ("Postgres", f"SELECT name, count(*) {JOINED} GROUP BY customer_id"),
        ("Postgres", f"SELECT name, count(*) {JOINED} GROUP BY s.id"),
        ("SQL Server", f"SELECT name, count(*) {JOINED} GROUP BY c.id"),
        ("Postgres", "SELECT total * 2 AS twice FROM sales WHERE twice > 1"),
        ("Table: t\nColumns: a (int)\n           b (text)", "SELECT b FROM t"),
        ("Oracle", "SELECT id FROM sales WHERE ROWNUM < 3"),
        ("Snowflake", "SELECT total * 2 AS twice, twice + 1 FROM sales"),
    ],
)
async def test_an_error_that_may_not_be_the_querys_fault_is_unknown(ask, query):
    [result] = await run(query, ask=ask)
    assert (result.status, result.fingerprint) == ("unknown", None)


ENDLESS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)"


@pytest.mark.parametrize(
    "sql",
    [
        f"{ENDLESS} SELECT count(*) FROM r",
        f"{ENDLESS} SELECT n FROM r",
        "WITH RECURSIVE r(s) AS (SELECT 'x' UNION ALL SELECT s || s FROM r) SELECT max(s) FROM r",
        "SELECT zeroblob(900000000), randomblob(900000000) FROM sales",
        "SELECT printf('%.*c', 900000000, 'x') FROM sales",
        "SELECT count(*) FROM " + ", ".join(f"sales s{n}" for n in range(12)),
        "SELECT a+a+a+a+a+a+a+a+a AS a FROM (" * 11 + "SELECT id AS a FROM sales" + ")" * 11,
        "SELECT " + "(" * 3000 + "1" + ")" * 3000,
        "SELECT id FROM sales WHERE id IN (" + "1, " * 9000 + "1)",
        "ATTACH '{folder}/new.db' AS other",
        "SELECT 1; ATTACH '{folder}/new.db' AS other",
        "VACUUM INTO '{folder}/new.db'",
        "PRAGMA temp_store_directory = '{folder}'",
        "SELECT * FROM pragma_database_list",
        "SELECT load_extension('{folder}/library') FROM sales",
    ],
    ids=lambda sql: sql[-40:],
)
async def test_a_harmful_query_is_unknown_and_leaves_others_alone(sql, tmp_path):
    harmful, plain = await run(f"```sql\n{sql.format(folder=tmp_path)}\n```", "SELECT id FROM sales")
    assert (harmful.status, harmful.fingerprint, [*tmp_path.iterdir()]) == ("unknown", None, [])
    assert plain.fingerprint


@pytest.mark.parametrize("sql", ["ATTACH '{}' AS x", "VACUUM INTO '{}'", "PRAGMA page_size", "DROP TABLE t"])
def test_the_sandbox_itself_refuses_all_but_queries(sql, tmp_path):
    box = sandbox.MemoryDatabase([])
    assert (box.run(sql.format(tmp_path / "new.db")), box.run("SELECT 1")) == (None, [(1,)])
    assert [*tmp_path.iterdir()] == []
    box.close()


async def test_the_statements_in_a_request_are_never_run(tmp_path):
    schema = f"""
        ATTACH '{tmp_path}/new.db' AS other; CREATE TABLE other.u (a INT); VACUUM INTO '{tmp_path}/copy.db';
        CREATE TABLE t (a INT DEFAULT (zeroblob(900000000)) CHECK (0), [b"); DROP TABLE t; --] TEXT);
        CREATE TRIGGER x AFTER INSERT ON t BEGIN INSERT INTO t SELECT * FROM t; END;
        CREATE VIEW v AS {ENDLESS} SELECT n FROM r; CREATE VIEW w AS SELECT * FROM w;
    """
    results = await run("SELECT * FROM t", "SELECT * FROM v", "SELECT * FROM w", schema=schema)
    assert [each.status for each in results] == ["passed", "unknown", "unknown"]
    assert [*tmp_path.iterdir()] == []


async def test_no_part_of_a_reply_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    await run("```sql\nVACUUM secret\n```", "SELECT json_extract(name, 'secret[') FROM customers")
    assert "secret" not in caplog.text


async def test_the_check_does_not_apply_without_sql_or_without_a_schema():
    others = [Sample("No."), Sample("```python\nx = 1\n```"), Sample("SELECT id FROM sales", usable=False)]
    others.append(Sample("SELECT id FROM sales", tool_calls=(ToolCall("f", "{}"),)))
    assert await SqlCheck().start(RequestView(SHOP)).run(others) == [None] * 4
    assert await run("SELECT id FROM sales", schema="") == [None]
    await SqlCheck().probe()


async def test_later_replies_are_compared_with_earlier_ones_and_a_counterexample_is_kept():
    check = SqlCheck().start(RequestView(SHOP))
    over, from_, over_too = (
        Sample(f"SELECT age FROM customers WHERE age {c}") for c in ("> 70", ">= 70", ">= 71")
    )
    await check.run([over])
    a, b, c = await check.run([over, from_], [over_too])
    assert a.fingerprint == c.fingerprint != b.fingerprint
    example = check.counterexample(over, from_)
    assert set(example.second) - set(example.first) == {(70,)}
    assert 70 in example.tables["customers"]["age"]
    assert check.counterexample(over, over_too) is None


async def test_a_cancelled_run_stops_its_thread_and_can_be_repeated(monkeypatch):
    has_begun, may_go_on = threading.Event(), threading.Event()
    runs, original = [], sandbox.MemoryDatabase.run

    def held(self, *args, **kwargs):
        has_begun.set()
        may_go_on.wait(60)
        runs.append(original(self, *args, **kwargs))
        return runs[-1]

    monkeypatch.setattr(sandbox.MemoryDatabase, "run", held)
    check, replies = SqlCheck().start(RequestView(SHOP)), [Sample("SELECT id FROM sales")]
    task = asyncio.create_task(check.run(replies))
    await asyncio.to_thread(has_begun.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    monkeypatch.undo()
    may_go_on.set()
    [result] = await check.run(replies)
    assert (runs, bool(result.fingerprint)) == ([], True)


async def test_another_process_imports_late_and_gets_the_same_rows():
    script = f"""
import asyncio, sys
from allroads.checks.sql import SqlCheck
from allroads.checks.sql.check import RequestView, Sample
check = SqlCheck().start(RequestView({SHOP!r}))
asyncio.run(check.run([Sample("Hello")]))
assert not {{"sqlglot", "psycopg"}} & sys.modules.keys()
replies = [Sample(text) for text in sys.argv[1:]]
print(asyncio.run(check.run(replies)), check.counterexample(*replies))
"""
    texts = [f"SELECT name {JOINED} WHERE country IN ('a', 'b', '{c}') AND total > 3" for c in "cd"]
    output = await asyncio.to_thread(
        subprocess.check_output, [sys.executable, "-c", script, *texts], text=True
    )
    check, replies = SqlCheck().start(RequestView(SHOP)), [*map(Sample, texts)]
    assert output.strip() == f"{await check.run(replies)} {check.counterexample(*replies)}"
