"""A table of a report, ready for a terminal or a page."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
