"""Runs queries in SQLite with an authorizer and limits, on tables that exist only in memory."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence

from allroads.checks.sql.schema import TableSchema
from allroads.confidence.work_limit import stop_if_abandoned

Value = int | float | str | bytes | None
Row = tuple[Value, ...]
TableRows = Mapping[str, Sequence[Value]]
"""The values of each column that was filled. The other columns are NULL."""

_STEPS_PER_TICK = 1000
_MAX_TICKS_PER_QUERY = 200
_MAX_VALUE_BYTES = 4000
_MAX_ROWS = 2000
_MAX_CELLS = 20_000

# All are free of side effects, and quick on values of limited size.
_FUNCTION_NAMES = """
    -> ->> abs acos asin atan atan2 avg ceil ceiling char coalesce concat concat_ws cos count cume_dist
    current_date current_time current_timestamp date datetime degrees dense_rank exp first_value floor glob
    group_concat hex ifnull iif instr json json_array json_array_length json_extract json_group_array
    json_group_object json_object json_type json_valid julianday lag last_value lead length like ln log log10
    log2 lower ltrim max min mod nth_value ntile nullif percent_rank pi pow power radians random rank replace
    round row_number rtrim sign sin sqrt strftime string_agg substr substring sum tan time total trim trunc
    typeof unicode unixepoch upper
"""
_FUNCTIONS = frozenset(_FUNCTION_NAMES.split())
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


def allow_reading(action: int, table: str | None, name: str | None, *_: str | None) -> int:
    """An authorizer that allows only reading ordinary tables and calling harmless functions."""
    if action == sqlite3.SQLITE_FUNCTION:
        is_allowed = str(name).lower() in _FUNCTIONS
    elif action == sqlite3.SQLITE_READ:
        is_allowed = not str(table).lower().startswith(("sqlite_", "pragma_", "dbstat"))
    else:
        is_allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def syntax_error(sql: str) -> str | None:
    """Return SQLite's message if it cannot parse a statement. Nothing is compiled or run."""
    connection = sqlite3.connect(":memory:")
    connection.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
    try:
        connection.execute(f"EXPLAIN {sql}")
    except (sqlite3.Error, ValueError) as error:
        return str(error) if str(error).endswith(("syntax error", "incomplete input")) else None
    finally:
        connection.close()
    return None


class MemoryDatabase:
    """One database in memory. It is built from the tables' names and types, never from the request's SQL."""

    def __init__(self, tables: Iterable[TableSchema], rows: Mapping[str, TableRows] | None = None) -> None:
        self.ticks = 0
        """The work done so far, in thousands of SQLite's steps."""
        self._last_tick = 0
        self._like_minds_case = False
        self._connection = connection = sqlite3.connect(":memory:", isolation_level=None)
        try:
            connection.execute("PRAGMA temp_store = MEMORY")
            for table in tables:
                self._create(table, (rows or {}).get(table.name.lower(), {}))
        except BaseException:
            connection.close()
            raise
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 200)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        connection.set_progress_handler(self._tick, _STEPS_PER_TICK)
        connection.set_authorizer(allow_reading)

    def close(self) -> None:
        self._connection.close()

    def compile(self, sql: str) -> None:
        """Compile a query or a write without running it. Raises `sqlite3.Error` if that fails."""
        self._connection.set_authorizer(
            lambda action, *rest: sqlite3.SQLITE_OK if action in _WRITES else allow_reading(action, *rest)
        )
        try:
            self._execute(f"EXPLAIN {sql}").close()
        finally:
            self._connection.set_authorizer(allow_reading)

    def column_names(self, sql: str) -> list[str]:
        """Return the names of a query's result columns. Raises `sqlite3.Error` if it cannot be run."""
        return [column[0] for column in self._execute(sql).description]

    def run(self, sql: str, *, like_minds_case: bool = False) -> list[Row] | None:
        """Return a query's rows, or None on an error or at a limit."""
        stop_if_abandoned()
        if self._like_minds_case != like_minds_case:
            self._like_minds_case = like_minds_case
            self._connection.set_authorizer(None)
            self._connection.execute(f"PRAGMA case_sensitive_like = {like_minds_case}")
            self._connection.set_authorizer(allow_reading)
        try:
            cursor = self._execute(sql)
            limit = min(_MAX_ROWS, _MAX_CELLS // len(cursor.description))
            rows = cursor.fetchmany(limit)
            cursor.close()
        except sqlite3.Error:
            return None
        return rows if len(rows) < limit else None

    def _execute(self, sql: str) -> sqlite3.Cursor:
        self._last_tick = self.ticks + _MAX_TICKS_PER_QUERY
        return self._connection.execute(sql)

    def _tick(self) -> bool:
        self.ticks += 1
        return self.ticks > self._last_tick

    def _create(self, table: TableSchema, values: TableRows) -> None:
        columns = ", ".join(f"{quoted(column.name)} {column.type.value}" for column in table.columns.values())
        self._connection.execute(f"CREATE TABLE {quoted(table.name)} ({columns})")
        if rows := [*zip(*values.values(), strict=True)]:
            filled = ", ".join(quoted(table.columns[name].name) for name in values)
            marks = ", ".join([f"({', '.join('?' * len(values))})"] * len(rows))
            self._connection.execute(
                f"INSERT INTO {quoted(table.name)} ({filled}) VALUES {marks}",
                [v for row in rows for v in row],
            )


def quoted(name: str) -> str:
    """Return a name in double quotes, so that it cannot be read as SQL."""
    return '"{}"'.format(name.replace('"', '""'))
