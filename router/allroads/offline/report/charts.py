"""The geometry of a report's charts. `templates/charts.svg` draws them.

Horizontal positions are in percent and vertical ones in pixels, so that a chart fits any width while its text
keeps its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import NamedTuple

_LABEL_CHARS = 30
_TOP_PIXELS, _BOTTOM_PIXELS = 34, 46
_RIGHT_PERCENT = 95
_MAX_TICKS = 5

ChartPoint = tuple[float, float]


class ChartMarker(NamedTuple):
    """A circle on a chart. Its number refers to the legend."""

    x: float
    y: float
    style: str
    number: int | None = None
    radius: float = 9
    bar: tuple[float, float] | None = None
    """The two ends of a vertical error bar."""


class LegendEntry(NamedTuple):
    """Names a numbered marker, or a line if it has no number."""

    text: str
    style: str
    number: int | None = None


@dataclass(slots=True)
class Chart:
    """A scatter plot with lines. Both axes show shares as percentages."""

    title: str
    x_label: str
    y_label: str
    x_ticks: list[float]
    y_ticks: list[float]
    height: int = 340
    left: int = 14
    marks: list[ChartMarker] = field(default_factory=list)
    lines: list[tuple[str, ChartPoint, ChartPoint]] = field(default_factory=list)
    legend: list[LegendEntry] = field(default_factory=list)

    def x(self, value: float) -> str:
        return f"{self.left + (_RIGHT_PERCENT - self.left) * _share_of_axis(value, self.x_ticks):.2f}%"

    def y(self, value: float) -> float:
        bottom = self.height - _BOTTOM_PIXELS
        return round(bottom - (bottom - _TOP_PIXELS) * _share_of_axis(value, self.y_ticks), 1)

    def add_line(self, points: Sequence[ChartPoint], style: str, name: str = "") -> None:
        """Joins those of the points that lie within the x axis."""
        inside = [point for point in points if point[0] <= self.x_ticks[-1]]
        self.lines += [(style, *ends) for ends in pairwise(inside)]
        if name and len(inside) > 1:
            self.legend.append(LegendEntry(name, style))


@dataclass(frozen=True, slots=True)
class ChartGroup:
    """The part of a page that shows one or more charts side by side."""

    title: str
    charts: list[Chart]
    note: str


def _share_of_axis(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])


def axis_ticks(low: float, high: float) -> list[float]:
    """Evenly spaced ticks, at whole percentages, that cover the range from `low` to `high`."""
    steps = (factor * 10.0**power for power in count(-2) for factor in (1, 2, 2.5, 5))
    step = next(step for step in steps if high - low <= step * _MAX_TICKS and round(100 * step, 6) % 1 == 0)
    last = max(1, math.ceil(high / step - 1e-9))
    return [step * index for index in range(min(math.floor(low / step + 1e-9), last - 1), last + 1)]


def short_label(name: str) -> str:
    """Shortens a name to its end, which tells paths apart, and removes the characters that XML forbids."""
    shown = "".join(char if char.isprintable() else " " for char in name)
    return shown if len(shown) <= _LABEL_CHARS else "…" + shown[-_LABEL_CHARS:]
