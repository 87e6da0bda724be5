"""What a report is made of, beside tables. The terminal and the page show the same parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from allroads.tables import Table


@dataclass(frozen=True, slots=True)
class OptionTable(Table):
    """Each row has a name, a saving, a loss and a verdict."""

    chosen_row: int | None = None


@dataclass(frozen=True, slots=True)
class Recommendation:
    title: str
    headline: str
    points: Mapping[str, str]
    """Sentences, by their label."""
    comparison: OptionTable
    is_sure: bool


@dataclass(frozen=True, slots=True)
class Notes:
    title: str
    paragraphs: Sequence[str]


@dataclass(frozen=True, slots=True)
class Glossary:
    """Opens the research tables."""

    title: str
    introduction: str
    terms: Mapping[str, str]
