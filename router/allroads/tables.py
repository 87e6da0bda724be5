"""The table that commands print in a terminal and reports show on a page."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Table:
    """A titled table of text, with an optional note under it."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
