"""Reads the user's PostgreSQL database, in a read-only transaction that is never committed."""

import math
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from allroads.checks.sql.connection import CompileError, NotRunError, UnavailableError
from allroads.checks.sql.postgres_guard import names_if_allowed
from allroads.checks.sql.sandbox import Row, Value
from allroads.errors import InputError

_CONNECT_SECONDS = 2
_MAX_VIEW_DEPTH = 8
_MAX_COLUMNS = 200
_NUMBERS = {
    psycopg.postgres.types[name].oid for name in ("int2", "int4", "int8", "float4", "float8", "numeric")
}
_BOOLEAN = psycopg.postgres.types["bool"].oid
# Syntax, grouping, windowing, types, and undefined or ambiguous names. Lack of a privilege is not among them.
_WRONG_QUERY = {"42601", "42803", "42P20", "42804", "42883", "42703", "42702", "42P01", "42P10", "42712"}

_SETTINGS = """
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL statement_timeout = {0}; SET LOCAL idle_in_transaction_session_timeout = 30000;
    SET LOCAL standard_conforming_strings = on; SET LOCAL max_parallel_workers_per_gather = 0;
    SET LOCAL jit = off; SAVEPOINT clean
"""
_IS_USERS = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
_DEFINITIONS = f"""
    SELECT format('CREATE TABLE %%I.%%I (%%s);', n.nspname, c.relname, concat_ws(', ',
        (SELECT string_agg(format('%%I %%s %%s', attname, format_type(atttypid, NULL),
                                  CASE WHEN attnotnull THEN 'NOT NULL' END), ', ' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        (SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY conname)
         FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'u', 'f'))))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE lower(c.relname) = ANY(%s) AND c.relkind IN ('r', 'p', 'v', 'm') AND {_IS_USERS}
    ORDER BY pg_table_is_visible(c.oid), n.nspname, c.relname
"""
_VIEWS = f"""
    SELECT CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = ANY(%s) AND c.relkind IN ('v', 'f') AND {_IS_USERS}
"""
# An allowed name, or an operator, may lead to the user's own function. Extensions such as citext overload
# both with compiled functions that are declared to have no side effects.
_REACHES_OTHER_FUNCTION = f"""
    SELECT EXISTS (
        SELECT FROM pg_proc p
        JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_language l ON l.oid = p.prolang
        WHERE (p.provolatile = 'v' OR ({_IS_USERS} AND l.lanname NOT IN ('c', 'internal')))
        AND p.oid IN (
            SELECT oid FROM pg_proc WHERE proname = ANY(%s)
            UNION ALL SELECT oprcode FROM pg_operator WHERE strpos(%s, oprname) > 0))
"""
_IMPLIED_OPERATORS = " = <> <= >= !~~*"


class UserPostgres:
    dialect = "postgres"

    def __init__(self, url: str, timeout: float) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = {}
        # libpq's own messages would quote the URL, or the part of a password that it took for the host.
        authority, _, path = url.partition("://")[2].partition("/")
        if not given or authority.count("@") > 1 or "@" in path.partition("?")[0]:
            raise InputError(
                "The sql check's url is not valid. Percent-encode any @, / or % in its password."
            )
        self._password, self._timeout = str(given.get("password") or ""), timeout
        self._parameters: dict[str, Any] = {
            "application_name": "allroads",
            "connect_timeout": _CONNECT_SECONDS,
            # These end a connection whose server has gone silent.
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "tcp_user_timeout": 10_000,
            **given,
            "client_encoding": "utf8",
        }

    @contextmanager
    def connect(self) -> Iterator["_Connection"]:
        try:
            # Closing without a commit rolls back.
            with closing(psycopg.connect(prepare_threshold=None, **self._parameters)) as connection:
                connection.execute(_SETTINGS.format(math.ceil(self._timeout * 1000)))
                yield _Connection(connection)
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            cause = cause.replace(self._password, "***") if self._password else cause
            raise UnavailableError(f"The sql check cannot use its database: {cause}") from None


class _Connection:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def definitions(self, names: Collection[str]) -> str:
        return "\n".join(row[0] for row in self._connection.execute(_DEFINITIONS, [[*names]]))

    def rows(self, sql: str, limit: int) -> Iterator[Row]:
        if not self._is_allowed(sql):
            raise NotRunError
        try:
            types = self._compile(sql)
            # Binary results need the protocol that takes only one statement.
            found = self._connection.execute(_as_text(sql, len(types), limit), binary=True).fetchall()
        except psycopg.Error:
            raise NotRunError from None
        finally:
            # If the connection was lost, this raises, and with a message that quotes no row.
            self._connection.execute("ROLLBACK TO clean")
        for row in found:
            yield tuple(map(_value, row, types))

    def _is_allowed(self, sql: str) -> bool:
        """Return whether a query, and the views that it reads, call only functions that are allowed."""
        texts, seen = [sql], set[str]()
        for _ in range(_MAX_VIEW_DEPTH):
            new = set[str]()
            for text in texts:
                # A foreign table has no text.
                if not (names := names_if_allowed(text) if text else None):
                    return False
                reached = [[*names.called | names.dotted], names.operators + _IMPLIED_OPERATORS]
                if self._connection.execute(_REACHES_OTHER_FUNCTION, reached).fetchall()[0][0]:
                    return False
                new |= names.all - seen
            seen |= new
            if not (texts := [row[0] for row in self._connection.execute(_VIEWS, [[*new]])]):
                return True
        return False

    def _compile(self, sql: str) -> list[int]:
        """Have the server analyse a query without planning or running it. Return the types of its columns."""
        result = self._connection.pgconn.prepare(b"", sql.encode(errors="replace"))
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            fields = psycopg.pq.DiagnosticField.SQLSTATE, psycopg.pq.DiagnosticField.MESSAGE_PRIMARY
            code, message = ((result.error_field(each) or b"").decode(errors="replace") for each in fields)
            raise CompileError(message) if code in _WRONG_QUERY else NotRunError
        described = self._connection.pgconn.describe_prepared(b"")
        if not 0 < described.nfields <= _MAX_COLUMNS:
            raise NotRunError
        return [described.ftype(place) for place in range(described.nfields)]


def _as_text(sql: str, width: int, limit: int) -> str:
    """Wrap a query so that the server sends a limited number of rows, with a hash for each long value."""
    columns = [f"c{place}" for place in range(width)]
    values = ", ".join(
        f"CASE WHEN octet_length({c}::text) > 200 THEN sha256(convert_to({c}::text, 'utf8'))::text"
        f" ELSE {c}::text END"
        for c in columns
    )
    return (
        f"SELECT {values} FROM ({sql.strip().removesuffix(';')}\n) AS q({', '.join(columns)}) LIMIT {limit}"
    )


def _value(text: str | None, type_oid: int) -> Value:
    """Read numbers and booleans, so that 2 equals 2.0, and 0 and false count as empty results."""
    if text is not None and type_oid == _BOOLEAN:
        return int(text == "true")
    if text is None or type_oid not in _NUMBERS or text.startswith("\\"):
        return text
    number = Decimal(text)
    return int(number) if number.is_finite() and number == number.to_integral_value() else float(number)
