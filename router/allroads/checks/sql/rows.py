"""Makes up the rows of several small databases. The same seeds always give the same rows."""

import re
from datetime import datetime, timedelta
from itertools import islice
from random import Random
from typing import NamedTuple

from allroads.checks.sql.sandbox import TableRows, Value
from allroads.checks.sql.schema import ColumnType, Schema, TableSchema
from allroads.checks.sql.seeds import ColumnDomain, Constant, Seeds, date_text


class _Shape(NamedTuple):
    """The size and make-up of one database."""

    rows: int
    variety: int
    """How many values a column has besides its seeds. Few values make duplicates and ties."""
    hit_rate: float
    """How often a value is one that meets a condition."""
    null_rate: float


_SHAPES = [
    _Shape(6, 6, 0.6, 0), _Shape(8, 3, 0.5, 0), _Shape(5, 2, 0.8, 0), _Shape(9, 9, 0.3, 0),
    _Shape(7, 4, 0.6, 0.2), _Shape(8, 8, 0.4, 0.25), _Shape(2, 1, 0.7, 0), _Shape(10, 5, 0.85, 0),
    _Shape(3, 3, 0.4, 0), _Shape(9, 2, 0.2, 0.1), _Shape(10, 10, 0.7, 0.1), _Shape(8, 4, 0.1, 0),
]  # fmt: skip
_MISS_RATE = 0.4
"""How often any other value is one that nearly meets a condition."""
_WORDS = ["Ash", "birch", "Cedar Row", "dune", "ELM", "Fir ", "glen-2", "Holly", "ivy Lane", "Juniper", "Oak"]
_NAME_COLUMN = re.compile(r"(?<!first)(?<!last)(?<!first_)(?<!last_)(?<!\bf)(?<!\bl)name$|title$")


def make_databases(seeds: Seeds, schema: Schema, *, repeat_names: bool) -> list[dict[str, TableRows]]:
    """Return the rows of each table, for each database.

    A schema that says NOT NULL or UNIQUE anywhere is taken at its word. One that never does has left them
    out, so its foreign keys are never NULL and its names do not repeat, unless the request or a query expects
    them to.
    """
    is_strict = any(
        table.unique or any(column.not_null for column in table.columns.values())
        for table in schema.tables.values()
    )
    return [_Database(seeds, number, is_strict, repeat_names).tables for number in range(len(_SHAPES))]


class _Database:
    """The made-up rows of one database."""

    def __init__(self, seeds: Seeds, number: int, is_strict: bool, repeat_names: bool) -> None:
        self._seeds, self._shape, self._random = seeds, _SHAPES[number], Random(number)
        self._is_strict, self._repeat_names = is_strict, repeat_names or is_strict
        self._keeps_implied_keys = number % 4 != 3
        self._is_large = seeds.group_size > 2 and number % 3 == 1
        self._pools: dict[ColumnDomain, tuple[list[Constant], list[Constant]]] = {}
        self.tables: dict[str, TableRows] = {}
        self._begun: set[str] = set()
        for name in seeds.tables:
            self._fill(name)

    def _fill(self, name: str) -> None:
        """Make the rows of a table, after those of the tables that it refers to."""
        if name in self._begun:
            return
        self._begun.add(name)
        table, foreign_keys = self._seeds.tables[name], self._seeds.foreign_keys[name]
        if self._keeps_implied_keys:
            foreign_keys = [*foreign_keys, *self._seeds.implied_keys[name]]
        for key in foreign_keys:
            self._fill(key.parent)
        count = self._shape.rows + self._random.randint(0, 2) + 3 * bool(foreign_keys)
        if self._is_large and (foreign_keys or not any(self._seeds.foreign_keys.values())):
            count += 3 * self._seeds.group_size
        # Only a unique column can be referred to, whether or not the request says so.
        referred = [
            k.parent_columns for keys in self._seeds.foreign_keys.values() for k in keys if k.parent == name
        ]
        unique = {key[0] for key in (*table.keys, *referred) if len(key) == 1}
        values: dict[str, list[Value]] = {}
        for column in table.columns:
            if domain := self._seeds.domains.get((name, column)):
                is_unique = column in unique or self._is_unique_name(table, column)
                values[column] = (
                    self._distinct(domain, count) if is_unique else self._repeating(domain, count)
                )
        for key in foreign_keys:
            if parent := values if key.parent == name else self.tables.get(key.parent):
                targets = [*zip(*(parent[column] for column in key.parent_columns), strict=True)]
                domain = self._seeds.domains[name, key.columns[0]]
                chosen = self._references(targets, domain, count, is_unique=key.columns[0] in unique)
                values.update(zip(key.columns, map(list, zip(*chosen, strict=True)), strict=False))
        for column in values if self._shape.null_rate else ():
            if self._may_be_null(table, column):
                rate = self._shape.null_rate
                values[column] = [None if self._random.random() < rate else v for v in values[column]]
        self.tables[name] = _without_repeated_keys(values, table)

    def _is_unique_name(self, table: TableSchema, column: str) -> bool:
        is_tested = (table.name.lower(), column) in self._seeds.tested_for_duplicates
        is_name = bool(_NAME_COLUMN.search(column)) or f"{column}s" == table.name.lower()
        return is_name and bool(table.primary_key) and not self._repeat_names and not is_tested

    def _may_be_null(self, table: TableSchema, column: str) -> bool:
        name = table.name.lower()
        if table.columns[column].not_null or column in table.primary_key:
            return False
        is_key = any(column in key.columns for key in table.foreign_keys) or self._is_unique_name(
            table, column
        )
        return not is_key or self._is_strict or (name, column) in self._seeds.tested_for_null

    def _pool(self, domain: ColumnDomain) -> tuple[list[Constant], list[Constant]]:
        """Return the values of a domain in this database: those that meet a condition, and others."""
        if domain not in self._pools:
            hits, misses = sorted(domain.hits, key=repr), sorted(domain.misses - domain.hits, key=repr)
            others = [self._any_value(domain.type) for _ in range(self._shape.variety)]
            others += self._random.sample(misses, min(len(misses), self._shape.variety))
            self._pools[domain] = hits, others
        return self._pools[domain]

    def _repeating(self, domain: ColumnDomain, count: int) -> list[Value]:
        hits, others = self._pool(domain)
        draw, rate = self._random.random, self._shape.hit_rate if hits else 0
        misses = sorted(domain.misses - domain.hits, key=repr) or others
        pools = [hits if draw() < rate else misses if draw() < _MISS_RATE else others for _ in range(count)]
        return [pool[int(draw() * len(pool))] for pool in pools]

    def _distinct(self, domain: ColumnDomain, count: int) -> list[Value]:
        hits, others = self._pool(domain)
        seeds = [value for value in (*hits, *others) if self._random.random() < 0.85]
        spares = [self._any_value(domain.type) for _ in range(2 * count if len(seeds) < 2 * count else 0)]
        values: list[Value] = [*islice(dict.fromkeys(seeds + spares), count)]
        self._random.shuffle(values)
        return values

    def _references(
        self, targets: list[tuple[Value, ...]], domain: ColumnDomain, count: int, *, is_unique: bool
    ) -> list[tuple[Value, ...]]:
        """Choose a parent for each row. Some parents get many rows, and some get none."""
        targets = [target for target in targets if None not in target]
        self._random.shuffle(targets)
        targets.sort(key=lambda target: target[0] not in domain.hits or self._random.random() < 0.2)
        targets = targets[: max(1, len(targets) * 3 // 4)]
        if is_unique or not targets:
            return targets
        return self._random.choices(targets, [1 / rank for rank in range(1, len(targets) + 1)], k=count)

    def _any_value(self, kind: ColumnType) -> Constant:
        draw = self._random.random()
        match kind:
            case ColumnType.BOOLEAN:
                return int(draw < 0.5)
            case ColumnType.INTEGER:
                return int(draw * 40) - 3 if draw < 0.8 else int(draw**20 * 5000) + 40
            case ColumnType.REAL:
                return round(draw * 60 - 5 if draw < 0.8 else draw**20 * 5000, 4)
            case ColumnType.DATE | ColumnType.TIMESTAMP:
                return date_text(datetime(2021, 11, 1) + timedelta(hours=7 * int(draw**3 * 4000)), kind)
        number, word = divmod(int(draw * 6 * len(_WORDS)), len(_WORDS))
        return f"{_WORDS[word]}{number or ''}"


def _without_repeated_keys(values: dict[str, list[Value]], table: TableSchema) -> TableRows:
    """Drop each row that repeats a key, or that some column has no value for."""
    kept = [*range(min(map(len, values.values())))]
    for key in table.keys:
        keys = [*zip(*(values[column] for column in key), strict=False)]
        kept = [*{row if None in keys[row] else keys[row]: row for row in kept}.values()]
    return {column: [own[row] for row in kept] for column, own in values.items()}
