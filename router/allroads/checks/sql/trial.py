"""Runs the queries of one request on made-up databases, and finds which of them agree."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain

from allroads.checks.sql.mutants import Mutant, mutants
from allroads.checks.sql.parsing import unknown_on_error
from allroads.checks.sql.query import Query
from allroads.checks.sql.results import ResultRules, comparable, fingerprints, is_trivial, rearranged
from allroads.checks.sql.rows import make_databases
from allroads.checks.sql.sandbox import MemoryDatabase, Row, TableRows
from allroads.checks.sql.schema import Schema
from allroads.checks.sql.seeds import Seeds

_MIN_TELLING_DATABASES = 3
_ALSO_REVERSED = (1, 7, 10)
"""The databases that are also built with their rows in reverse order."""
_MAX_FILLED_COLUMNS = 400
_MAX_TICKS = 10_000
"""The work for all queries together, in thousands of SQLite's steps."""
_MAX_RESULT_CHARS = 10_000_000
"""The size of all results together."""
_MAX_MUTATED_NODES = 50_000
"""The size of all mutants together, since each must be copied and written out."""
_LIKE_MAY_IGNORE_CASE = ("", "mysql", "tsql")


@dataclass(frozen=True, slots=True)
class Counterexample:
    """A made-up database on which two queries differ, and what each gave."""

    tables: dict[str, TableRows]
    first: list[Row]
    second: list[Row]


class QueryTrial:
    """The results of some queries on databases that were made up for them. Queries go by their text."""

    def __init__(self, queries: Sequence[Query], schema: Schema, rules: ResultRules) -> None:
        """Run the queries, which blocks."""
        self.fingerprints: dict[str, str] = {}
        self.unfinished: set[str] = set()
        """The queries that hit a limit or an error."""
        self._rules, self._dialect = rules, schema.dialect
        self._rows: dict[str, list[list[Row]]] = {}
        self._results: dict[str, tuple[Hashable, ...]] = {}
        self._column_orders: dict[str, list[int] | None] = {}
        self._sql: dict[tuple[Query, bool], str | None] = {}
        self._mutated_nodes = self._characters = 0
        self._runs: dict[tuple[str, MemoryDatabase], list[Row] | None] = {}
        with unknown_on_error(), ExitStack() as stack:
            seeds = Seeds([query.tree for query in sorted(queries, key=lambda query: query.text)], schema)
            if len(seeds.domains) > _MAX_FILLED_COLUMNS:
                return

            def opened(rows: dict[str, TableRows]) -> MemoryDatabase:
                return stack.enter_context(closing(MemoryDatabase(seeds.tables.values(), rows)))

            self._databases = make_databases(seeds, schema, repeat_names=rules.is_about_duplicates)
            self._sandboxes = [*map(opened, self._databases)]
            self._reversed = {number: opened(_reversed(self._databases[number])) for number in _ALSO_REVERSED}
            self._compare(queries)
        self._runs.clear()

    def counterexample(self, first: str, second: str) -> Counterexample | None:
        """Return the smallest database on which two queries differ. None if they were not seen to."""
        pairs = zip(self._results.get(first, ()), self._results.get(second, ()), strict=False)
        found = [
            Counterexample(self._databases[number], self._rows[first][number], self._rows[second][number])
            for number, (ours, theirs) in enumerate(pairs)
            if ours != theirs
        ]
        return min(found, key=_size, default=None)

    def _compare(self, queries: Sequence[Query]) -> None:
        telling = [query for query in queries if self._run_everywhere(query) and self._is_telling(query)]
        groups = defaultdict(list)
        for query in filter(self._is_deterministic, telling):
            names = self._rules.names_that_count(query.columns, query.tree)
            groups[rearranged(names, self._column_orders[query.text]), self._results[query.text]].append(
                query
            )
        for group in groups.values():
            changes = {query: [*mutants(query.tree)] if len(group) > 1 else [] for query in group}
            shared = set.intersection(*({each.part for each in own} for own in changes.values()))
            self.fingerprints |= fingerprints(
                {query.text: self._untested_parts(query, own, shared) for query, own in changes.items()}
            )

    def _run_everywhere(self, query: Query) -> bool:
        found = []
        for number in range(len(self._sandboxes)):
            if (rows := self._run(self._written(query, number), number)) is None:
                self.unfinished.add(query.text)
                return False
            found.append(rows)
        ordered = self._rules.order_counts(query.tree)
        self._rows[query.text] = found
        columns = self._column_orders[query.text] = self._rules.column_order([*chain(*found)])
        self._results[query.text] = tuple(comparable(rows, columns, ordered=ordered) for rows in found)
        return True

    def _is_telling(self, query: Query) -> bool:
        """Return whether a query's results vary, are often not empty, and have a value in every column."""
        found = self._rows[query.text]
        return (
            sum(not is_trivial(rows) for rows in found) >= _MIN_TELLING_DATABASES
            and len(set(self._results[query.text])) > 1
            and all(map(any, zip(*chain(*found), strict=True)))
        )

    def _is_deterministic(self, query: Query) -> bool:
        """Return False if a result depends on the order in which rows are stored, as a bare LIMIT does."""
        return all(
            self._is_same(query, self._run(self._written(query, number), number, backwards=True), number)
            for number in self._reversed
        )

    def _untested_parts(self, query: Query, changes: list[Mutant], shared: set[Hashable]) -> Hashable | None:
        """Return the parts of a query that the rows did not test, which another query must have too.

        Parts that all queries with these rows have are left out. None if too little was tested to tell.
        """
        untested: set[Hashable] = set(query.special_syntax)
        size = sum(1 for _ in query.tree.walk())
        for mutant in changes:
            if mutant.is_essential or (mutant.part not in shared and mutant.part not in untested):
                self._mutated_nodes += size
                if self._mutated_nodes > _MAX_MUTATED_NODES:
                    return None
                if not self._makes_a_difference(query, mutant):
                    if mutant.is_essential:
                        return None
                    untested.add(mutant.part)
        return frozenset(untested)

    def _makes_a_difference(self, query: Query, mutant: Mutant) -> bool:
        for alternate in (False, True):
            sql = query.sql(alternate=alternate, tree=mutant.apply(query.tree))
            for number in range(alternate, len(self._sandboxes), 2):
                if (rows := self._run(sql, number)) is None:
                    return False
                if not self._is_same(query, rows, number):
                    return True
        return False

    def _is_same(self, query: Query, rows: list[Row] | None, number: int) -> bool:
        if rows is None or rows == self._rows[query.text][number]:
            return rows is not None
        result = comparable(
            rows, self._column_orders[query.text], ordered=self._rules.order_counts(query.tree)
        )
        return result == self._results[query.text][number]

    def _written(self, query: Query, number: int) -> str | None:
        """Return a query's SQL for a database. Every second one settles ties and NULL the other way."""
        alternate = bool(number % 2) and (not self._dialect or "order" in query.text.lower())
        if (query, alternate) not in self._sql:
            self._sql[query, alternate] = query.sql(alternate=alternate)
        return self._sql[query, alternate]

    def _run(self, sql: str | None, number: int, *, backwards: bool = False) -> list[Row] | None:
        ticks = sum(sandbox.ticks for sandbox in self._sandboxes)
        if not sql or ticks > _MAX_TICKS or self._characters > _MAX_RESULT_CHARS:
            return None
        minds_case = bool(number % 2) if self._dialect in _LIKE_MAY_IGNORE_CASE else self._dialect != "sqlite"
        sandbox = self._reversed[number] if backwards else self._sandboxes[number]
        if (sql, sandbox) not in self._runs:
            rows = self._runs[sql, sandbox] = sandbox.run(sql, like_minds_case=minds_case)
            self._characters += len(repr(rows))
        return self._runs[sql, sandbox]


def _reversed(tables: dict[str, TableRows]) -> dict[str, TableRows]:
    return {name: {column: values[::-1] for column, values in rows.items()} for name, rows in tables.items()}


def _size(example: Counterexample) -> int:
    return sum(len(values) for table in example.tables.values() for values in table.values())
