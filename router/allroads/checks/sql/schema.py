"""The tables, columns and keys that a request describes. All dictionaries and keys use lower-case names."""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

MAX_KEYS = 32
"""How many unique keys, and how many foreign keys, of one table the made-up rows keep to."""


class ColumnType(Enum):
    """The kinds of value that are told apart. Each has a type with the right affinity in SQLite."""

    INTEGER = "INTEGER"
    REAL = "REAL"
    TEXT = "TEXT"
    BOOLEAN = "BOOLEAN"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    UNKNOWN = "NUMERIC"

    @classmethod
    def of(cls, declared: str) -> "ColumnType":
        """Classify a type as any dialect writes it."""
        return next((kind for kind, pattern in _TYPES.items() if pattern.match(declared)), cls.UNKNOWN)


_TYPES = {
    kind: re.compile(rf"\W*(?:nullable\()?(?:{pattern})", re.IGNORECASE)
    for kind, pattern in {
        ColumnType.BOOLEAN: r"bool|bit\b",
        ColumnType.INTEGER: r"(?:tiny|small|medium|big|u)?(?:int(?:eger|\d+)?|serial)\b|year|long\b",
        ColumnType.REAL: r"real|float|double|dec|num|money",
        ColumnType.TIMESTAMP: r"timestamp|(?:small)?datetime",
        ColumnType.DATE: r"date",
        ColumnType.TEXT: r"\w*(?:char|text|string|clob)|str\b|uuid|enum|json",
    }.items()
}


@dataclass(slots=True)
class Column:
    name: str
    type: ColumnType
    not_null: bool = False


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    """Empty if it refers to the parent's primary key."""


@dataclass(slots=True)
class TableSchema:
    name: str
    qualifier: str = ""
    """The schema that it was declared in, such as `sales` for `sales.orders`."""
    definition: str = ""
    """The text that its columns were read from."""
    columns: dict[str, Column] = field(default_factory=dict)
    primary_key: tuple[str, ...] = ()
    unique: list[tuple[str, ...]] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    is_partial: bool = False
    """True if it may have more columns."""
    is_ambiguous: bool = False
    """True if the request has another, different table of this name."""

    @property
    def keys(self) -> list[tuple[str, ...]]:
        """Each set of columns that no two rows share."""
        keys = (self.primary_key, *self.unique[:MAX_KEYS])
        return [key for key in keys if key and set(key) <= self.columns.keys()]


@dataclass(slots=True)
class Schema:
    tables: dict[str, TableSchema] = field(default_factory=dict)
    views: dict[str, str] = field(default_factory=dict)
    """The query of each view."""
    prose: str = ""
    """The request without the definitions of its tables."""
    dialect: str = ""
    """sqlglot's name for the dialect, or "" if that is not known."""
    is_partial: bool = False
    """True if the request suggests that there are more tables or columns."""
    may_lack_tables: bool = False
    """True if a table could not be read, or the tables were only mentioned in passing."""
    quoted_names: set[str] = field(default_factory=set)
    """The names that were declared in double quotes, in their own letter case."""
