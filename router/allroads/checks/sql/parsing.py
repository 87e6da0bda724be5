"""Parses and writes SQL with sqlglot, with limits on the work and without its log messages."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from math import prod

# sqlglot imports these when it first needs them, which would count as work on one reply.
import sqlglot.optimizer.annotate_types
import sqlglot.optimizer.simplify  # noqa: F401
from sqlglot import Dialect, ErrorLevel, exp

from allroads.confidence.work_limit import WorkLimit, count_calls, stop_if_abandoned

MAX_QUERY_CHARS = 12_000
_MAX_EXPANDED_NODES = 1_000_000
_MAX_NODES = 1500
_MAX_DEPTH = 60
_SHALLOW_DEPTH = 10
_LIKELY_DIALECTS = ("sqlite", "postgres", "mysql", "tsql")

# sqlglot's warnings quote the query.
_is_quiet: ContextVar[bool] = ContextVar("sqlglot_is_quiet", default=False)
logging.getLogger("sqlglot").addFilter(lambda _: not _is_quiet.get())


@contextmanager
def _limited(characters: int) -> Iterator[None]:
    with WorkLimit(characters), count_calls():
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def unknown_on_error() -> Iterator[None]:
    """Skip the rest of a block that fails, since sqlglot's trees of odd SQL break code in many ways."""
    with suppress(Exception):
        yield
    stop_if_abandoned()


def parse(text: str, dialect: str) -> list[exp.Expr]:
    """Return the statements of a text, or none if it does not parse. With no dialect, try the usual ones."""
    for name in [dialect] if dialect else _LIKELY_DIALECTS:
        stop_if_abandoned()
        grammar = Dialect.get_or_raise(name)
        try:
            with _quiet(), _limited(len(text)):
                trees = grammar.parse(text) if len(text) <= MAX_QUERY_CHARS else []
        except Exception:  # noqa: BLE001 - on a function with too few arguments, sqlglot fails in many ways
            continue
        return [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]
    return []


def to_sqlite(tree: exp.Expr) -> str | None:
    """Write a statement for SQLite, or return None if that cannot be done. This changes the tree."""
    nodes = [*tree.bfs()]
    for name in nodes:
        # SQLite reads an unknown name as a string if it is in double quotes, but not in backticks.
        if isinstance(name, exp.Identifier) and name.quoted:
            name.args.update(this="`{}`".format(name.name.replace("`", "``")), quoted=False)
    grammar = Dialect.get_or_raise("sqlite")
    try:
        # Counting the work is slow, and only a deep tree can need much.
        with _quiet(), _limited(0) if nodes[-1].depth > _SHALLOW_DEPTH else nullcontext():
            return grammar.generate(tree, copy=False, comments=False, unsupported_level=ErrorLevel.RAISE)
    except Exception:  # noqa: BLE001 - as in `parse`
        return None


def is_too_complex(tree: exp.Expr) -> bool:
    """Return whether compiling a statement could take too much memory.

    SQLite copies a subquery or an expression into each place that names it, so a short query can grow
    exponentially, before the limit on steps applies.
    """
    nodes = [*tree.walk()]
    if len(nodes) > _MAX_NODES or any(node.depth > _MAX_DEPTH for node in nodes):
        return True
    uses: dict[int, Counter[str]] = {}
    own = {node.alias.lower() for node in nodes if isinstance(node, exp.Alias | exp.CTE)}
    own |= names(column for node in nodes if isinstance(node, exp.TableAlias) for column in node.columns)
    for node in nodes:
        if isinstance(node, exp.Column | exp.Table) and node.name.lower() in own:
            uses.setdefault(id(node.parent_select), Counter())[node.key] += 1
    copies = prod(count for counts in uses.values() for count in counts.values())
    return copies * len(nodes) > _MAX_EXPANDED_NODES


def is_read_only(tree: exp.Expr) -> bool:
    """Return whether a statement is a query with no part that writes or locks."""
    return isinstance(tree, exp.Query) and not tree.find(exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command)


def table_names(tree: exp.Expr) -> set[str]:
    """Return the lower-case names of the tables and views that a statement uses, without its own CTEs."""
    nodes = [*tree.find_all(exp.Table, exp.CTE)]
    ctes = {node.alias.lower() for node in nodes if isinstance(node, exp.CTE)}
    return names(node for node in nodes if isinstance(node, exp.Table)) - ctes - {""}


def names(nodes: Iterable[exp.Expr]) -> set[str]:
    return {node.name.lower() for node in nodes}


def aliases(tree: exp.Expr) -> set[str]:
    """Return the lower-case names that a statement itself gives to columns and tables."""
    tables = [*tree.find_all(exp.TableAlias)]
    columns = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    return columns | names(tables) | names(column for table in tables for column in table.columns)
