"""Finds the SQL in a reply, and compares queries by their parsed clauses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from propcache.api import cached_property

from allroads.confidence.compare.base import (
    BrokenReplyError,
    Comparer,
    ParsedReply,
    Parts,
    Reading,
    Structure,
    jaccard,
)
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind
from allroads.confidence.text.steps import clip

_DIALECTS = {
    "postgresql": "postgres", "postgres": "postgres", "psql": "postgres", "pgsql": "postgres",
    "plpgsql": "postgres", "supabase": "postgres", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite",
    "tsql": "tsql", "t-sql": "tsql", "mssql": "tsql", "sql server": "tsql", "sqlserver": "tsql",
    "bigquery": "bigquery", "googlesql": "bigquery", "snowflake": "snowflake", "oracle": "oracle",
    "plsql": "oracle", "duckdb": "duckdb", "clickhouse": "clickhouse", "redshift": "redshift",
    "spark": "spark", "sparksql": "spark", "databricks": "databricks", "trino": "trino", "presto": "presto",
    "athena": "trino", "hive": "hive", "hiveql": "hive", "ansi_quotes": "postgres",
}  # fmt: skip
_NAMES_A_DIALECT = re.compile(rf"(?<![\w-])({'|'.join(_DIALECTS)})(?![a-z_])")
_LIKELY_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery")
_START = (
    r"SELECT\s|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:\([\w\s,]{1,200}\)\s*)?AS\s*\(|INSERT\s+INTO\s|UPDATE\s+[\w.\"]+\s+"
    r"(?:\w+\s+){0,2}SET\s|DELETE\s+FROM\s|(?:CREATE|ALTER|DROP)\s+(?:UNIQUE\s+|OR\s+REPLACE\s+)?(?:TABLE|VIEW|INDEX)\s"
)
_STATEMENT = re.compile(rf"^[ \t]{{0,8}}`?(?=(?:{_START}))", re.MULTILINE)
# "Select the file from the menu" is valid SQL, so text that is not in capitals needs more evidence.
_IN_ANY_CASE = re.compile(rf"\A(?=(?:{_START}))", re.IGNORECASE)
_END = re.compile(rf";(?![^\n]*['\"])(?!\s*(?:{_START}|--))|\n\s*\n(?=[A-Z][a-z]+ )")
_MORE_SQL = re.compile(r"^ *[A-Z]{3,}(?:;| [A-Z]{2})|; *$", re.MULTILINE)
_MAX_CHARS = 12_000
"""A longer script is compared line for line."""


@dataclass(frozen=True, slots=True, eq=False)
class SqlQuery:
    """The text of a query, and how it parses in each dialect."""

    text: str
    dialects: tuple[str, ...]
    """The dialects in which it may be run. It parses in the first."""
    readings: dict[str, tuple[Structure, Parts] | None] = field(default_factory=dict)
    """Its normal form in each dialect that has been needed so far. None where it does not parse."""


class SqlComparer(Comparer[SqlQuery]):
    """The comparer for SQL."""

    kind = Kind.SQL

    def __init__(self, request: RequestView) -> None:
        self._request = request

    def read(self, reply: ParsedReply) -> Reading[SqlQuery] | None:
        if not (found := self.find(reply)) or len(found[0]) > _MAX_CHARS:
            return None
        text, remarks = found
        named = [*dialects_in(" ".join(block.language for block in reply.blocks)), *self._dialects_in_prompt]
        unplaced = SqlQuery(text, ())
        for dialects in (named, _LIKELY_DIALECTS):
            for dialect in dialects:
                if read := self._parse_in_dialect(unplaced, dialect):
                    query = SqlQuery(text, tuple(dict.fromkeys([dialect, *dialects])), unplaced.readings)
                    return Reading(self.kind, text, query, read[1], remarks=remarks)
        # Unfenced text that does not parse and ends in a full stop is prose: "SELECT retrieves rows."
        if text.endswith(".") and not reply.blocks:
            return None
        raise BrokenReplyError

    def difference(self, a: SqlQuery, b: SqlQuery) -> str | None:
        """Two queries agree only if they do in every dialect that either may be run in."""
        for dialect in dict.fromkeys(a.dialects + b.dialects) if a.text != b.text else ():
            ours, theirs = self._parse_in_dialect(a, dialect), self._parse_in_dialect(b, dialect)
            if (ours or theirs) and not (ours and theirs and ours[0].matches(theirs[0])):
                return ""
        return None

    def similarity(self, a: SqlQuery, b: SqlQuery) -> float:
        ours, theirs = a.readings[a.dialects[0]], b.readings[b.dialects[0]]
        assert ours and theirs
        return jaccard(ours[0].features, theirs[0].features)

    def _parse_in_dialect(self, query: SqlQuery, dialect: str) -> tuple[Structure, Parts] | None:
        from allroads.confidence.compare.kinds.sql_clauses import read_query

        if dialect not in query.readings:
            query.readings[dialect] = read_query(query.text, dialect, self._request.question)
        return query.readings[dialect]

    def find(self, reply: ParsedReply) -> tuple[str, str] | None:
        """Return the statements, and the text around them."""
        if reply.blocks:
            is_sql = all(
                block.language.endswith("sql")
                or block.language.startswith(tuple(_DIALECTS))
                or (not block.language and _IN_ANY_CASE.match(block.body.lstrip()))
                for block in reply.blocks
            )
            return ("\n;".join(block.body for block in reply.blocks), reply.outside) if is_sql else None
        text = reply.text
        start = _STATEMENT.search(text)
        if not start and (re.search(r"[*=(_]|;$", text) or "sql" in self._lowered_prompt):
            start = _IN_ANY_CASE.match(text)
        if not start:
            return None
        end = found.end() if (found := _END.search(text, start.end())) else len(text)
        before, query, after = text[: start.start()], text[start.end() : end].strip(), text[end:]
        if _MORE_SQL.search(f"{before}\n{after}"):
            return text, ""
        return query.removesuffix("`" * ("`" in start[0])), before + after

    @cached_property
    def _lowered_prompt(self) -> str:
        return clip(self._request.text).lower()

    @cached_property
    def _dialects_in_prompt(self) -> list[str]:
        return [*dialects_in(self._lowered_prompt)]


def dialects_in(text: str) -> Iterable[str]:
    return dict.fromkeys(_DIALECTS[name] for name in _NAMES_A_DIALECT.findall(text))
