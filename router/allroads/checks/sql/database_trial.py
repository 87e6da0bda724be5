"""Runs the queries of one request on the user's database, and finds which of them agree.

Two wrong queries can easily give the same rows on one database. So they must also agree on made-up rows for
the same tables. Where those cannot be used, they must give several rows and have the same conditions.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from hashlib import sha256

from sqlglot import exp

from allroads.checks.sql.blame import PLACEHOLDER, is_fault_of_query, is_surely_no_table
from allroads.checks.sql.connection import CompileError, Connection, NotRunError
from allroads.checks.sql.mutants import mutants
from allroads.checks.sql.parsing import is_read_only, is_too_complex, parse, table_names, unknown_on_error
from allroads.checks.sql.query import PASSED, UNKNOWN, compile_reply
from allroads.checks.sql.replies import SqlReply, named_dialects
from allroads.checks.sql.results import ResultRules, comparable, fingerprints, is_trivial, rearranged
from allroads.checks.sql.schema import Schema
from allroads.checks.sql.schema_reader import read_schema
from allroads.checks.sql.translation import depends_on_clock_or_chance
from allroads.checks.sql.trial import QueryTrial
from allroads.confidence.samples import CheckResult, CheckStatus
from allroads.confidence.work_limit import stop_if_abandoned

_MIN_TELLING_ROWS = 3
# Casts to other types can run the user's functions, or look up names.
_PLAIN_TYPES: tuple[exp.DType | str, ...] = (
    *exp.DataType.NUMERIC_TYPES, *exp.DataType.TEXT_TYPES, *exp.DataType.TEMPORAL_TYPES,
    "boolean", "interval", "uuid", "json", "jsonb", "array", "blob",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class _Outcome:
    """What one reply gave. Its rows are not kept."""

    result: CheckResult | None
    digest: Hashable = None
    """Equal for equal results, or None if the result cannot be compared."""
    conditions: Hashable = None
    """Its conditions and constants, if it gave enough different rows for those to be evidence."""


class DatabaseTrial:
    """The results of one request's queries on the user's database."""

    def __init__(self, request_text: str, dialect: str, max_rows: int) -> None:
        self._described = read_schema(request_text)
        self._rules = ResultRules(self._described.prose)
        self._dialect, self._max_rows = dialect, max_rows
        self._is_for_this_dialect = dialect in (named_dialects(self._described.prose) or [dialect])
        self._lock = threading.Lock()
        self._schema = Schema()
        self._names: set[str] = set()
        self._outcomes: dict[SqlReply, _Outcome] = {}

    def results(
        self, replies: list[SqlReply], connect: Callable[[], AbstractContextManager[Connection]]
    ) -> dict[SqlReply, CheckResult | None]:
        """Run the replies that are new, and return a result for each of all. This blocks."""
        # The thread of a cancelled call may still be here.
        with self._lock:
            new = {reply: self._query_in(reply) for reply in replies if reply not in self._outcomes}
            if trees := {reply: tree for reply, tree in new.items() if tree}:
                with connect() as connection:
                    self._run(trees, connection)
            outcomes = {reply: self._outcomes[reply] for reply in replies}
            found = self._fingerprints(outcomes)
            return {
                reply: replace(PASSED, fingerprint=found.get(reply.text)) if each.digest else each.result
                for reply, each in outcomes.items()
            }

    def _query_in(self, reply: SqlReply) -> exp.Expr | None:
        """Return a reply's query if it may be sent to the database. Otherwise record its outcome."""
        if self._is_for_this_dialect and reply.dialect in ("", self._dialect):
            with unknown_on_error():
                trees = parse(reply.text, self._dialect)
                if len(trees) == 1 and _is_plain_query(trees[0]):
                    return trees[0]
            self._outcomes[reply] = _Outcome(UNKNOWN)
        else:
            self._outcomes[reply] = _Outcome(None)
        return None

    def _run(self, trees: dict[SqlReply, exp.Expr], connection: Connection) -> None:
        self._names.update(*map(table_names, trees.values()))
        self._schema = replace(read_schema(connection.definitions(self._names)), dialect=self._dialect)
        for reply, tree in trees.items():
            outcome = self._outcome(reply.text, tree, connection)
            stop_if_abandoned()
            self._outcomes[reply] = outcome

    def _outcome(self, sql: str, tree: exp.Expr, connection: Connection) -> _Outcome:
        names, described = table_names(tree), self._described
        own = names & {*self._schema.tables, *self._schema.views}
        if not own or any(self._is_described_otherwise(name) for name in names):
            return _Outcome(None)
        known = replace(described, tables=self._schema.tables, is_partial=False, may_lack_tables=False)
        if not all(is_surely_no_table(name, tree, known) for name in names - own):
            return _Outcome(UNKNOWN)
        if self._dialect == "sqlite" and '"' in sql:
            # The database itself would read an unknown "name" as a string.
            compiled = compile_reply(SqlReply(sql), replace(self._schema, prose=described.prose))[0]
            if compiled.status is CheckStatus.FAILED:
                return _Outcome(compiled)
        try:
            rows = [*connection.rows(_without_ending(sql), self._max_rows + 1)]
        except NotRunError:
            return _Outcome(UNKNOWN)
        except CompileError as error:
            is_fault = self._dialect != "sqlite" or is_fault_of_query(
                str(error), tree, replace(known, dialect="sqlite", views=self._schema.views)
            )
            is_fault &= not PLACEHOLDER.search(re.sub(r"'[^']*'", "", sql))
            return _Outcome(CheckResult(CheckStatus.FAILED, feedback=str(error)) if is_fault else UNKNOWN)
        if len(rows) > self._max_rows or is_trivial(rows) or _is_arbitrary(sql, tree):
            return _Outcome(PASSED)
        order = self._rules.column_order(rows)
        result = comparable(rows, order, ordered=self._rules.order_counts(tree))
        columns = [each.output_name for each in tree.selects] if isinstance(tree, exp.Query) else []
        digest = (
            sha256(repr(result).encode()).digest(),
            frozenset(self._named(rearranged(columns, order), tree)),
        )
        conditions = frozenset(mutant.part for mutant in mutants(tree))
        return _Outcome(PASSED, digest, conditions if len(set(rows)) >= _MIN_TELLING_ROWS else None)

    def _named(self, columns: Sequence[str], tree: exp.Expr) -> list[tuple[int, str]]:
        return [each for each in enumerate(self._rules.names_that_count(columns, tree)) if each[1]]

    def _is_described_otherwise(self, name: str) -> bool:
        """Return whether the request defines a table that the database does not have in that form."""
        theirs, ours = self._described.tables.get(name), self._schema.tables.get(name)
        if not theirs or name in self._schema.views:
            return False
        return not ours or not theirs.columns.keys() <= ours.columns.keys()

    def _fingerprints(self, outcomes: dict[SqlReply, _Outcome]) -> dict[str, str]:
        groups = defaultdict(list)
        for reply, outcome in outcomes.items():
            if outcome.digest:
                groups[outcome.digest].append(reply)
        found: dict[str, str] = {}
        for group in groups.values():
            queries = [compile_reply(reply, self._schema)[1] for reply in group] if len(group) > 1 else [None]
            if all(queries):
                made_up = QueryTrial([*filter(None, queries)], self._schema, self._rules).fingerprints
                found |= fingerprints({reply.text: made_up.get(reply.text) for reply in group})
            else:
                found |= fingerprints({reply.text: outcomes[reply].conditions for reply in group})
        return found


def _is_plain_query(tree: exp.Expr) -> bool:
    """Return whether a statement only reads, from named tables, and has no parameter or unusual type."""
    return (
        is_read_only(tree)
        and not is_too_complex(tree)
        and not tree.find(exp.Placeholder, exp.Parameter, exp.Unnest, exp.ObjectIdentifier, exp.PseudoType)
        and all(isinstance(table.this, exp.Identifier) for table in tree.find_all(exp.Table))
        and all(isinstance(lateral.this, exp.Subquery) for lateral in tree.find_all(exp.Lateral))
        and all(kind.is_type(*_PLAIN_TYPES) for kind in tree.find_all(exp.DataType))
    )


def _is_arbitrary(sql: str, tree: exp.Expr) -> bool:
    """Return whether a query may give other rows when it is run again."""
    limited = [limit.parent for limit in tree.find_all(exp.Limit, exp.Fetch, exp.Offset) if limit.parent]
    return depends_on_clock_or_chance(sql) or any(not query.args.get("order") for query in limited)


def _without_ending(sql: str) -> str:
    """Remove the final semicolon, and any comments after it."""
    return re.sub(r";\s*+(?:--[^\n']*+\s*+)*+\Z", "", sql)
