"""Says when the results of two queries count as the same, and gives fingerprints to those that agree."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import TypeVar

from sqlglot import exp

from allroads.checks.sql.sandbox import Row, Value
from allroads.confidence.demands import Demands
from allroads.confidence.text.steps import clip

_IMPLIES_ORDER = re.compile(
    r"\b(?:(?:in|de)creasing|asc\b|desc\b|a ?(?:-|to) ?z|over time|timeline|trend|leaderboard|reverse"
    r"|(?:list|show|display)\w*\b[^.?\n]{0,60}(?<!ed )\bby\b|(?:start|begin)\w* (?:with|from) the"
    r"|\w+est last)"
)
_ABOUT_DUPLICATES = re.compile(r"\b(?:distinct|different|unique|duplicat|same|share|repeat|once|common)")
_SIGNIFICANT_DIGITS = 12

T = TypeVar("T")


class ResultRules:
    """What counts in the result of a query, for one request."""

    def __init__(self, prose: str) -> None:
        text = clip(prose).lower()
        self._demands = Demands(text.strip())
        self._identifiers = {word for word in re.findall(r"\w+", text) if "_" in word}
        self._order = self._demands.order or bool(_IMPLIES_ORDER.search(text))
        self.is_about_duplicates = bool(_ABOUT_DUPLICATES.search(text)) or self._demands.is_foreign

    def order_counts(self, tree: exp.Expr) -> bool:
        """Return whether a query sorts its rows, and the request asks for that or a limit depends on it."""
        query = tree if tree.args.get("order") else tree.unnest()
        return bool(query.args.get("order") and (self._order or query.args.get("limit")))

    def column_order(self, rows: Sequence[Row]) -> list[int] | None:
        """Return the order in which to compare a query's columns, or None to keep the order that it has.

        Unless the request is about their order, columns are sorted by their values.
        """
        columns = [sorted(repr(_normal(value)) for value in column) for column in zip(*rows, strict=True)]
        if self._demands.column_order or len(columns) < 2:
            return None
        return sorted(range(len(columns)), key=columns.__getitem__)

    def names_that_count(self, columns: Sequence[str], tree: exp.Expr) -> tuple[str, ...]:
        """Return the names of a query's result columns, with "" for each that is not asked for."""
        given = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
        asked = {name for name in given if self._demands.quotes(name) or name in self._identifiers}
        return tuple(n if self._demands.column_names or n in asked else "" for n in map(str.lower, columns))


def rearranged(values: Sequence[T], order: Sequence[int] | None) -> Sequence[T]:
    """Put a row, or the names of its columns, in the order that `ResultRules.column_order` gave."""
    return values if order is None or len(order) != len(values) else tuple(values[index] for index in order)


def comparable(rows: Iterable[Row], columns: Sequence[int] | None, *, ordered: bool) -> Hashable:
    """Return rows in a form that is equal for the same result."""
    texts = [repr([*map(_normal, rearranged(row, columns))]) for row in rows]
    return ordered and len(texts) > 1, tuple(texts if ordered else sorted(texts))


def _normal(value: Value) -> Value:
    if not isinstance(value, float):
        return value
    # The last digits of a sum depend on the order in which it was added up.
    rounded = value if value.is_integer() else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    return int(rounded) if rounded.is_integer() else rounded


def is_trivial(rows: Iterable[Row]) -> bool:
    """Return whether a result is what any query gives when no row meets its conditions."""
    return not any(any(row) for row in rows)


def fingerprints(evidence: Mapping[str, Hashable | None]) -> dict[str, str]:
    """Give fingerprints to queries, by their text, that all gave the same rows.

    Equal rows are not enough: the queries must also have equal `evidence`, which None never is. The largest
    such group shares a fingerprint. The others get none, since they were not seen to differ. A fingerprint is
    made from the text of a query, so it reveals nothing about any rows.
    """
    groups = defaultdict(list)
    for text, key in evidence.items():
        groups[(text,) if key is None else (None, key)].append(text)
    largest = max(groups.values(), key=len)
    if len(largest) == 1 < len(evidence):
        return {}
    return dict.fromkeys(largest, sha256(min(largest).encode(errors="replace")).hexdigest()[:32])
