"""Reads the user's SQLite file, which is opened read-only and with an authorizer."""

import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import islice
from pathlib import Path

from allroads.checks.sql.connection import CompileError, NotRunError, UnavailableError
from allroads.checks.sql.sandbox import Row, allow_reading
from allroads.confidence.work_limit import abandoned

_MAX_VALUE_BYTES = 100_000
_MAX_KEPT_CHARS = 200
_STEPS_BETWEEN_CHECKS = 200


class UserSqlite:
    dialect = "sqlite"

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._timeout = path.absolute(), timeout

    @contextmanager
    def connect(self) -> Iterator["_Connection"]:
        try:
            uri = f"{self._path.as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=self._timeout)) as connection:
                yield _Connection(connection, self._timeout)
        except sqlite3.Error as error:
            raise UnavailableError(f"The sql check cannot read {self._path}: {error}") from None


class _Connection:
    def __init__(self, connection: sqlite3.Connection, timeout: float) -> None:
        self._connection, self._timeout = connection, timeout
        connection.execute("PRAGMA query_only = ON")
        connection.execute("PRAGMA trusted_schema = OFF")
        self._statements: list[tuple[str, str]] = connection.execute(
            "SELECT lower(tbl_name), sql FROM sqlite_master WHERE type <> 'trigger' AND sql IS NOT NULL"
        ).fetchall()
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 200)
        connection.set_authorizer(allow_reading)

    def definitions(self, names: Collection[str]) -> str:
        own = [sql for name, sql in self._statements if name in names]
        # A view needs the tables that it reads.
        has_view = any(sql.startswith("CREATE VIEW") for sql in own)
        return ";\n".join([sql for _, sql in self._statements] if has_view else own)

    def rows(self, sql: str, limit: int) -> Iterator[Row]:
        deadline, event = time.monotonic() + self._timeout, abandoned.get()
        self._connection.set_progress_handler(
            lambda: time.monotonic() > deadline or bool(event and event.is_set()), _STEPS_BETWEEN_CHECKS
        )
        try:
            self._connection.execute(f"EXPLAIN {sql}").close()
        except (sqlite3.Error, ValueError) as error:
            raise CompileError(str(error)) from None
        try:
            with closing(self._connection.execute(sql)) as cursor:
                for row in islice(cursor, limit):
                    yield tuple(_shortened(v) if isinstance(v, str | bytes) else v for v in row)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
            raise NotRunError from None


def _shortened(value: str | bytes) -> str | bytes:
    return value if len(value) <= _MAX_KEPT_CHARS else sha256(repr(value).encode()).digest()
