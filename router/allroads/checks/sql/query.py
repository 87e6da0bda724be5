"""Compiles the SQL of one reply against the schema, and prepares a query for being run and compared."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass

from sqlglot import exp

from allroads.checks.sql import translation
from allroads.checks.sql.blame import PLACEHOLDER, is_fault_of_query
from allroads.checks.sql.parsing import (
    MAX_QUERY_CHARS,
    is_read_only,
    is_too_complex,
    parse,
    table_names,
    to_sqlite,
    unknown_on_error,
)
from allroads.checks.sql.replies import SqlReply
from allroads.checks.sql.sandbox import MemoryDatabase, syntax_error
from allroads.checks.sql.schema import Schema
from allroads.confidence.samples import CheckResult, CheckStatus

PASSED, UNKNOWN = CheckResult(CheckStatus.PASSED), CheckResult(CheckStatus.UNKNOWN)
_MAX_STATEMENTS = 8
_MAX_TABLES = 16
_NOT_IN_EVERY_DIALECT = re.compile(
    r"\b(?:ifnull|isnull|nvl|iif|if|year|month|day|extract|filter|ucase|lcase)(?=\s*\()"
    r"|\b(?:limit|top|fetch|ilike|minus|nulls|true|false|full)\b|==|<=>|`|\[",
    re.IGNORECASE,
)
_KNOWN_SYNTAX = {
    "postgres": {"limit", "fetch", "extract", "filter", "ilike", "nulls", "true", "false", "full"},
    "mysql": {"limit", "extract", "ifnull", "if", "year", "month", "day", "true", "false", "`", "<=>"},
    "tsql": {"top", "fetch", "isnull", "iif", "year", "month", "day", "full", "["},
    "oracle": {"fetch", "extract", "nvl", "minus", "nulls", "full"},
}


@dataclass(frozen=True, eq=False)
class Query:
    """A single query that compiles, and means in the sandbox what it does in its own dialect."""

    text: str
    """As the reply has it."""
    tree: exp.Expr
    """As it is run."""
    columns: tuple[str, ...]
    """The names of its result columns."""
    dialect: str

    @property
    def special_syntax(self) -> frozenset[str]:
        """The words in it that sqlglot accepts in any dialect, but that the user's database may refuse."""
        if self.dialect == "sqlite":
            return frozenset()
        words = {word.lower() for word in _NOT_IN_EVERY_DIALECT.findall(self.text)}
        return frozenset(words - _KNOWN_SYNTAX.get(self.dialect, {"limit"}))

    def sql(self, *, alternate: bool, tree: exp.Expr | None = None) -> str | None:
        """Write the query, or a changed copy of its `tree`, with what SQL leaves open decided one way.

        Ties are broken by the result columns, so that the order of rows does not depend on the plan. If
        `alternate`, they are broken in reverse, and in an unknown dialect NULL sorts as the largest value.
        """
        tree = tree or self.tree.copy()
        if not self.dialect and not re.search(r"(?i)\bnulls\s", self.text):
            for term in tree.find_all(exp.Ordered):
                term.set("nulls_first", bool(term.args.get("desc")) == alternate)
        for order in [*tree.find_all(exp.Order)]:
            if isinstance(query := order.parent, exp.Query):
                width = len(self.columns) if query is tree else 0 if query.is_star else len(query.selects)
                for place in range(1, width + 1):
                    term = exp.Ordered(
                        this=exp.Literal.number(place), desc=alternate, nulls_first=not alternate
                    )
                    order.append("expressions", term)
        # Queries that differ only in letter case then share one run.
        for name in tree.find_all(exp.Identifier):
            name.args["this"] = name.name.lower() if name.name.isascii() else name.name
        return to_sqlite(tree)


def compile_reply(reply: SqlReply, schema: Schema) -> tuple[CheckResult, Query | None]:
    """Return whether a reply's SQL compiles, and the query if it can also be run and compared."""
    with unknown_on_error():
        return _compile_text(reply, schema)
    return UNKNOWN, None


def _compile_text(reply: SqlReply, schema: Schema) -> tuple[CheckResult, Query | None]:
    is_other_dialect = reply.dialect and schema.dialect and reply.dialect != schema.dialect
    if is_other_dialect or len(reply.text) > MAX_QUERY_CHARS:
        return UNKNOWN, None
    trees = parse(reply.text, schema.dialect or reply.dialect)
    if not trees:
        is_plain = schema.dialect == "sqlite" and reply.is_delimited and not PLACEHOLDER.search(reply.text)
        error = syntax_error(reply.text) if is_plain and ";" not in reply.text.rstrip(";") else None
        return (CheckResult(CheckStatus.FAILED, feedback=error) if error else UNKNOWN), None
    if len(trees) == 1:
        return _compile(trees[0], reply.text, schema)
    # One statement may make a table for the next, or be quoted as an example of what is wrong.
    is_fine = len(trees) <= _MAX_STATEMENTS and all(
        _compile(tree, reply.text, schema, is_whole=False)[0] == PASSED for tree in trees
    )
    return (PASSED if is_fine else UNKNOWN), None


def _compile(
    tree: exp.Expr, text: str, schema: Schema, *, is_whole: bool = True
) -> tuple[CheckResult, Query | None]:
    is_query = is_read_only(tree)
    if not is_query and not isinstance(tree, exp.Insert | exp.Update | exp.Delete):
        return UNKNOWN, None
    views = translation.add_views(tree, schema)
    tables = [schema.tables[name] for name in sorted(table_names(tree) & schema.tables.keys())]
    if is_too_complex(tree) or len(tables) > _MAX_TABLES or tree.find(exp.Placeholder, exp.Parameter):
        return UNKNOWN, None
    translation.read_quoted_strings(tree, text + views, schema)
    as_written = tree.copy()
    is_sure = translation.rewrite(tree, schema)
    if not (sql := to_sqlite(tree.copy())):
        return UNKNOWN, None
    try:
        with closing(MemoryDatabase(tables)) as sandbox:
            # sqlglot mends some mistakes that SQLite would refuse.
            is_as_written = schema.dialect == "sqlite" and is_whole and not views
            if is_as_written and not any(table.db for table in as_written.find_all(exp.Table)):
                sandbox.compile(text)
            sandbox.compile(sql)
            if translation.may_be_refused(as_written, schema):
                return UNKNOWN, None
            if not is_query or not is_sure or translation.depends_on_clock_or_chance(text + views):
                return PASSED, None
            return PASSED, Query(text, tree, tuple(sandbox.column_names(sql)), schema.dialect)
    except (sqlite3.Error, ValueError) as error:
        message = str(error)
        is_in_view = views and message.rpartition(" ")[2].rpartition(".")[2].lower() not in text.lower()
        if is_in_view or not is_fault_of_query(message, as_written, schema):
            return UNKNOWN, None
        return CheckResult(CheckStatus.FAILED, feedback=message), None
