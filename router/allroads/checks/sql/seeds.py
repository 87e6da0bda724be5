"""Works out from the queries which columns to fill, and with which values, to reach their conditions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlglot import exp

from allroads.checks.sql.parsing import names, table_names
from allroads.checks.sql.schema import MAX_KEYS, ColumnType, ForeignKey, Schema, TableSchema
from allroads.checks.sql.translation import COMPARISONS, ISO_DATE

Constant = int | float | str
ColumnId = tuple[str, str]
"""The names of a table and of a column in it."""

_MAX_GROUP_SIZE = 20
_MAX_CONSTANT_CHARS = 200
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(\.\d{1,15})?")
_ARITHMETIC = (exp.Sum, exp.Avg, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Abs, exp.Round, exp.Cast)
_DATE_NAME = re.compile(r"date|_at$|_on$|time")
_TEXT_NAME = re.compile(r"name|title|desc|mail|city|country|status|type|category")
_NUMERIC = (ColumnType.INTEGER, ColumnType.REAL)
_DATES = (ColumnType.DATE, ColumnType.TIMESTAMP)


@dataclass(eq=False)
class ColumnDomain:
    """The values for a set of columns that are joined to each other."""

    type: ColumnType
    hits: set[Constant] = field(default_factory=set)
    """Values that meet some condition."""
    misses: set[Constant] = field(default_factory=set)
    """Values that nearly do."""


class Seeds:
    """What the made-up rows for some queries must have."""

    def __init__(self, trees: Sequence[exp.Expr], schema: Schema) -> None:
        used = set[str]().union(*map(table_names, trees)) & schema.tables.keys()
        self.tables: dict[str, TableSchema] = {name: schema.tables[name] for name in sorted(used)}
        self.foreign_keys = {name: [*self._usable_keys(table)] for name, table in self.tables.items()}
        self.domains: dict[ColumnId, ColumnDomain] = {}
        """An entry for each column to be filled."""
        self.group_size = 0
        """The largest number of rows that a query counts up to, within reason."""
        self.tested_for_null: set[ColumnId] = set()
        self.tested_for_duplicates: set[ColumnId] = set()
        self._constants: dict[ColumnId, list[tuple[exp.Expr, Constant]]] = defaultdict(list)
        self._numeric: set[ColumnId] = set()
        self._links: list[tuple[ColumnId, ColumnId]] = []
        self._sources: dict[str, set[str]] = {}
        self._aliases: dict[str, exp.Expr] = {}
        for tree in trees:
            self._read(tree)
        self._make_domains(trees)
        self.implied_keys = {name: [*self._implied_keys(name)] for name in self.tables}
        """The foreign keys that no table declares, but that a query joins on."""

    def _usable_keys(self, table: TableSchema) -> Iterable[ForeignKey]:
        for key in table.foreign_keys[:MAX_KEYS]:
            if (parent := self.tables.get(key.parent)) and set(key.columns) <= table.columns.keys():
                targets = key.parent_columns or parent.primary_key
                if len(targets) == len(key.columns) and set(targets) <= parent.columns.keys():
                    yield key._replace(parent_columns=targets)

    def _implied_keys(self, name: str) -> Iterable[ForeignKey]:
        table = self.tables[name]
        taken = {column for key in table.foreign_keys for column in key.columns}
        for link in self._links:
            for (child, column), (parent, target) in (link, link[::-1]):
                is_free = child == name != parent and column not in taken and (column,) not in table.keys
                if is_free and self.tables[parent].primary_key == (target,):
                    taken.add(column)
                    yield ForeignKey((column,), parent, (target,))

    def _read(self, tree: exp.Expr) -> None:
        self._sources = defaultdict(set)
        for table in tree.find_all(exp.Table):
            if table.name.lower() in self.tables:
                self._sources[table.alias_or_name.lower()].add(table.name.lower())
                self._sources[""].add(table.name.lower())
        self._aliases = {alias.alias.lower(): alias.this for alias in tree.find_all(exp.Alias)}
        for node in tree.walk():
            if isinstance(node, COMPARISONS):
                for other in [*node.iter_expressions()]:
                    if other is not node.this:
                        self._compare(node, node.this, other)
            elif isinstance(node, exp.Case) and node.this:
                for branch in node.args["ifs"]:
                    self._compare(node, node.this, branch.this)
            elif isinstance(node, exp.Nullif):
                self._compare(node, node.this, node.expression)
            elif isinstance(node, exp.SetOperation):
                for ours, theirs in zip(node.left.selects, node.right.selects, strict=False):
                    self._compare(node, ours.unalias(), theirs.unalias())
            elif isinstance(node, exp.Limit | exp.Offset):
                self._count_to(_constant(node.expression))
            elif isinstance(node, _ARITHMETIC):
                self._numeric.update(*map(self._resolve, node.iter_expressions()))
            elif isinstance(node, exp.Is | exp.Coalesce):
                self.tested_for_null.update(self._resolve(node.this))
            elif isinstance(node, exp.Distinct):
                terms = node.parent.selects if isinstance(node.parent, exp.Select) else [node]
                self.tested_for_duplicates.update(*map(self._within, terms))

    def _compare(self, condition: exp.Expr, left: exp.Expr, right: exp.Expr) -> None:
        for side, other in ((left, right), (right, left)):
            if (value := _constant(other)) is not None:
                side = side if self._resolve(side) else self._aliases.get(side.name.lower(), side)
                if side.find(exp.Count, exp.Window):
                    self._count_to(value)
                elif not side.find(exp.Length, exp.StrPosition):
                    for column in self._within(side):
                        self._constants[column].append((condition, value))
                return
        if isinstance(condition, exp.EQ | exp.NEQ | exp.In | exp.SetOperation):
            self._links += [(a, b) for a in self._resolve(left) for b in self._resolve(right)]

    def _count_to(self, value: Constant | None) -> None:
        if isinstance(value, int) and value <= _MAX_GROUP_SIZE:
            self.group_size = max(self.group_size, value)

    def _resolve(self, node: exp.Expr) -> list[ColumnId]:
        """Return the columns that a name, or a subquery of one name, may stand for. Scopes are ignored."""
        node = node.unnest()
        if isinstance(node, exp.Query) and node.selects:
            node = node.selects[0].unalias()
        if not isinstance(node, exp.Column):
            return []
        name, tables = node.name.lower(), self._sources.get(node.table.lower()) or self._sources[""]
        return [(table, name) for table in sorted(tables) if name in self.tables[table].columns]

    def _within(self, node: exp.Expr) -> list[ColumnId]:
        return [each for column in node.find_all(exp.Column) for each in self._resolve(column)]

    def _make_domains(self, trees: Sequence[exp.Expr]) -> None:
        named = set[str]().union(*(names(tree.find_all(exp.Identifier)) for tree in trees))
        joins = [join for tree in trees for join in tree.find_all(exp.Join)]
        shared = names(name for join in joins for name in join.args.get("using") or ())
        needs_all = any(join.method for join in joins) or any(
            not isinstance(star.parent, exp.Count) for tree in trees for star in tree.find_all(exp.Star)
        )
        for name, table in self.tables.items():
            for key in self.foreign_keys[name]:
                pairs = zip(key.columns, key.parent_columns, strict=True)
                self._links += [((key.parent, theirs), (name, ours)) for ours, theirs in pairs]
            for column in sorted(shared & table.columns.keys()):
                others = [other for other in self.tables if column in self.tables[other].columns]
                self._links.append(((others[0], column), (name, column)))
        linked = {column for link in self._links for column in link}
        for name, table in self.tables.items():
            needed = named.union([next(iter(table.columns))], *table.keys)
            for column in table.columns:
                if needs_all or column in needed or (name, column) in linked:
                    self.domains[name, column] = ColumnDomain(self._type((name, column)))
        for a, b in self._links:
            kept, merged = self.domains[a], self.domains[b]
            types = {kept.type, merged.type}
            if kept is not merged and (len(types) == 1 or types <= {*_NUMERIC, ColumnType.TEXT}):
                kept.type = kept.type if len(types) == 1 else ColumnType.INTEGER
                self.domains = {c: kept if each is merged else each for c, each in self.domains.items()}
        for column_id, constants in self._constants.items():
            for condition, value in constants:
                _add(self.domains[column_id], condition, value)

    def _type(self, column: ColumnId) -> ColumnType:
        """Return a column's type. If it is text or not given, go by how the queries use it."""
        declared = self.tables[column[0]].columns[column[1]].type
        if declared not in (ColumnType.TEXT, ColumnType.UNKNOWN):
            return declared
        values = [value for _, value in self._constants.get(column, ())]
        is_unused = not values and column not in self._numeric
        is_date = _DATE_NAME.search(column[1]) and (is_unused or any(_time_span(str(v)) for v in values))
        if is_date or any(ISO_DATE.fullmatch(str(value)) for value in values):
            return ColumnType.TIMESTAMP
        if any(isinstance(value, str) for value in values):
            return ColumnType.TEXT
        is_text = declared is ColumnType.TEXT or _TEXT_NAME.search(column[1])
        if is_text and is_unused:
            return ColumnType.TEXT
        return ColumnType.INTEGER if is_text or column[1].endswith("id") else ColumnType.REAL


def _constant(node: exp.Expr | None) -> Constant | None:
    """Return the value of a literal. A string of digits counts as a number."""
    if isinstance(node, exp.Lower | exp.Upper | exp.Paren | exp.Date):
        return _constant(node.this)
    if isinstance(node, exp.Boolean):
        return int(node.this)
    if isinstance(node, exp.Neg) and isinstance(value := _constant(node.this), int | float):
        return -value
    if not isinstance(node, exp.Literal) or len(node.name) > _MAX_CONSTANT_CHARS:
        return None
    if number := _NUMBER.fullmatch(node.name):
        return float(node.name) if number[1] else int(node.name)
    return node.name if node.is_string else float(node.name)


def _add(domain: ColumnDomain, condition: exp.Expr, value: Constant) -> None:
    """Add a constant and its neighbours to a domain."""
    if isinstance(condition, exp.Like | exp.ILike):
        pattern = str(value).replace("_", "x")
        core = pattern.replace("%", "")
        domain.hits |= {core, pattern.replace("%", "q z")}
        domain.misses |= {core.swapcase(), f"{core} z", f"A {core}", core[:-1]}
        return
    if domain.type is ColumnType.BOOLEAN and value in (0, 1):
        domain.hits.add(int(value))
        return
    below, equal, above = _neighbours(value, domain.type)
    if domain.type is ColumnType.INTEGER and isinstance(value, float):
        below, equal, above = [int(value // 1)], [], [int(value // 1) + 1]
    domain.misses.update(below, equal, above)
    if isinstance(condition, exp.GT | exp.GTE | exp.Between):
        domain.hits.update(above)
    if isinstance(condition, exp.LT | exp.LTE | exp.Between):
        domain.hits.update(below)
    if not isinstance(condition, exp.GT | exp.LT):
        domain.hits.update(equal)


def _neighbours(value: Constant, kind: ColumnType) -> tuple[list[Constant], list[Constant], list[Constant]]:
    """Return values just below a constant, equal to it, and just above it."""
    if kind in _DATES and (span := _time_span(str(value))):
        first, last = span
        step = timedelta(days=1) if kind is ColumnType.DATE else timedelta(milliseconds=500)
        day = timedelta(days=1)
        return (
            [date_text(moment, kind) for moment in (first - step, first - day)],
            [date_text(moment, kind) for moment in (first, last)],
            [date_text(moment, kind) for moment in (last + step, last + day / 2, last + day)],
        )
    if isinstance(value, str):
        return [value[:-1], f"A {value}"], [value], [f"{value} z", value.swapcase(), value.lower()]
    steps = (1, 0.001) if kind is ColumnType.REAL else (1, 2)
    return [round(value - s, 9) for s in steps], [value], [round(value + s, 9) for s in steps]


def _time_span(text: str) -> tuple[datetime, datetime] | None:
    """Return the first and last day of a year or a month, or else one moment twice."""
    with suppress(ValueError):
        if re.fullmatch(r"[12]\d{3}", text):
            return datetime(int(text), 1, 1), datetime(int(text), 12, 31)
        if re.fullmatch(r"0?[1-9]|1[0-2]", text):
            text = f"2022-{int(text):02}"
        if re.fullmatch(r"[12]\d{3}-\d\d", text):
            return datetime.fromisoformat(f"{text}-01"), datetime.fromisoformat(f"{text}-28")
        if ISO_DATE.fullmatch(text) and text[0] in "12":
            return datetime.fromisoformat(text), datetime.fromisoformat(text)
    return None


def date_text(moment: datetime, kind: ColumnType) -> str:
    """Write a date or a timestamp. Midnight has no time, so that it equals the date."""
    text = moment.isoformat(" ").removesuffix("00000" * bool(moment.microsecond))
    return text[:10] if kind is ColumnType.DATE else text.removesuffix(" 00:00:00")
