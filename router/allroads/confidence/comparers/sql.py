"""SQL, by its parsed clauses."""

import logging
import re

from propcache.api import cached_property

from allroads.confidence.asked import Asked
from allroads.confidence.cancellation import stop_if_abandoned
from allroads.confidence.comparers.base import BrokenError, Reading, Structure, StructureComparer
from allroads.confidence.comparers.reply import Reply
from allroads.confidence.samples import Kind
from allroads.confidence.steps import clip

_DIALECTS = {
    "postgres": "postgres", "psql": "postgres", "pgsql": "postgres", "mysql": "mysql", "mariadb": "mysql",
    "sqlite": "sqlite", "tsql": "tsql", "t-sql": "tsql", "sql server": "tsql", "bigquery": "bigquery",
    "snowflake": "snowflake", "oracle": "oracle", "duckdb": "duckdb", "clickhouse": "clickhouse",
    "redshift": "redshift", "spark": "spark", "databricks": "databricks", "trino": "trino",
}  # fmt: skip
_FALLBACKS = ("sqlite", "postgres", "mysql", "tsql", "bigquery")
_START = (
    r"SELECT\s|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:\([\w\s,]{1,200}\)\s*)?AS\s*\(|INSERT\s+INTO\s|UPDATE\s+[\w.\"]+\s+"
    r"(?:\w+\s+){0,2}SET\s|DELETE\s+FROM\s|(?:CREATE|ALTER|DROP)\s+(?:UNIQUE\s+|OR\s+REPLACE\s+)?(?:TABLE|VIEW|INDEX)\s"
)
_STATEMENT = re.compile(rf"^[ \t]{{0,8}}`?(?=(?:{_START}))", re.MULTILINE)
# "Select the file from the menu" parses, so lower case takes more evidence.
_IN_ANY_CASE = re.compile(rf"\A(?=(?:{_START}))", re.IGNORECASE)
_END = re.compile(rf";(?![^\n]*['\"])(?!\s*(?:{_START}|--))|\n\s*\n(?=[A-Z][a-z]+ )")
_MORE_SQL = re.compile(r"^ *[A-Z]{3,}(?:;| [A-Z]{2})|; *$", re.MULTILINE)
_MAX_CHARS = 12_000
"""A longer script is compared line for line."""

# Its warnings quote the query.
logging.getLogger("sqlglot").disabled = True


class SqlComparer(StructureComparer):
    kind = Kind.SQL

    def __init__(self, asked: Asked) -> None:
        self._asked = asked

    def read(self, reply: Reply) -> Reading[Structure] | None:
        if not (found := self._find(reply)) or len(found[0]) > _MAX_CHARS:
            return None
        from allroads.confidence.comparers.sql_clauses import read_query

        query, remarks = found
        named = (dialect for name, dialect in _DIALECTS.items() if name in self._prompt)
        for dialect in dict.fromkeys([next(named, _FALLBACKS[0]), *_FALLBACKS]):
            stop_if_abandoned()
            if read := read_query(query, dialect):
                return Reading(self.kind, query, *read, remarks=remarks)
        # "SELECT retrieves rows." only starts like a query.
        if query.endswith(".") and not reply.blocks:
            return None
        raise BrokenError

    def _find(self, reply: Reply) -> tuple[str, str] | None:
        """The statements, and the text around them."""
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
        if not start and (re.search(r"[*=(_]|;$", text) or "sql" in self._prompt):
            start = _IN_ANY_CASE.match(text)
        if not start:
            return None
        end = found.end() if (found := _END.search(text, start.end())) else len(text)
        before, query, after = text[: start.start()], text[start.end() : end].strip(), text[end:]
        if _MORE_SQL.search(f"{before}\n{after}"):
            return text, ""
        return query.removesuffix("`" * ("`" in start[0])), before + after

    @cached_property
    def _prompt(self) -> str:
        return clip(self._asked.text).lower()
