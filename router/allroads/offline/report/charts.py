"""Where a report's charts put things. `charts.svg` draws them.

Across, places are in percent, and down in pixels, so that a chart fits any width and its text keeps its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import NamedTuple

from allroads.offline.evaluation.cost import best_within
from allroads.offline.report.glossary import METHODS
from allroads.offline.report.model import Report, Standing
from allroads.offline.report.text import label

_LABEL_CHARS = 30
_TOP, _BOTTOM = 34, 46
_RIGHT = 95
_MOST_TICKS = 5

Place = tuple[float, float]


class ChartMarker(NamedTuple):
    x: float
    y: float
    style: str
    number: int | None = None
    radius: float = 9
    bar: tuple[float, float] | None = None


class Key(NamedTuple):
    """A line of the legend. One with no number is for a line."""

    text: str
    style: str
    number: int | None = None


@dataclass(slots=True)
class Chart:
    title: str
    across: str
    up: str
    x_ticks: list[float]
    y_ticks: list[float]
    height: int = 340
    left: int = 14
    marks: list[ChartMarker] = field(default_factory=list)
    lines: list[tuple[str, Place, Place]] = field(default_factory=list)
    legend: list[Key] = field(default_factory=list)

    def x(self, value: float) -> str:
        return f"{self.left + (_RIGHT - self.left) * _along(value, self.x_ticks):.2f}%"

    def y(self, value: float) -> float:
        return round(self.height - _BOTTOM - (self.height - _TOP - _BOTTOM) * _along(value, self.y_ticks), 1)

    def add_line(self, places: Sequence[Place], style: str, name: str = "") -> None:
        """As far as it lies within the axes."""
        inside = [place for place in places if place[0] <= self.x_ticks[-1]]
        self.lines += [(style, *ends) for ends in pairwise(inside)]
        self.legend += [Key(name, style)] if name and inside[1:] else []


@dataclass(frozen=True, slots=True)
class Figure:
    title: str
    charts: list[Chart]
    note: str


def _along(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])


def _ticks(low: float, high: float) -> list[float]:
    """Round shares that take in both."""
    steps = (factor * 10.0**power for power in count(-2) for factor in (1, 2, 2.5, 5))
    step = next(step for step in steps if high - low <= step * _MOST_TICKS and round(100 * step, 6) % 1 == 0)
    last = max(1, math.ceil(high / step - 1e-9))
    return [step * turn for turn in range(min(math.floor(low / step + 1e-9), last - 1), last + 1)]


def cost_figure(report: Report) -> Figure:
    """With no prices, the share of requests that the large model gets stands in for the cost."""
    is_priced, (*_, large) = bool(report.prices_from), report.alone
    shown: list[tuple[str, str, Standing, float]] = [
        *((label(policy), "policy", policy, policy.escalated) for policy in report.policies),
        *((f"{model} alone", "model", each, model == large) for model, each in report.alone.items()),
        *([("Oracle", "oracle", report.baselines["oracle"], 0)] if is_priced else []),
    ]
    marks = [
        ChartMarker(
            each.cost.value if each.cost else share,
            quality.value,
            style,
            number,
            bar=(quality.low, quality.high),
        )
        for number, (_, style, each, share) in enumerate(shown, 1)
        if (quality := each.accuracy)
    ]
    curve = [(cost, quality) for cost, quality in report.cascade_curve if cost is not None]
    heights = [*(end for mark in marks for end in mark.bar or ()), *(quality for _, quality in curve)]
    title = "What quality costs" if is_priced else "Quality"
    chart = Chart(
        title,
        "Cost, as a share of the large model's" if is_priced else "Requests sent to the large model",
        report.evidence.measure,
        _ticks(0, max(mark.x for mark in marks)),
        _ticks(min(heights), max(heights)),
        marks=marks,
        legend=[Key(_short(name), style, number) for number, (name, style, *_) in enumerate(shown, 1)],
    )
    if not is_priced:
        return Figure(
            title, [chart], "Costs are unknown, since no prices were given. Bars are 95% intervals."
        )
    models = sorted((mark.x, mark.y) for mark in marks if mark.style == "model")
    costs = [cost for cost, _ in models]
    chart.add_line([*zip(costs, best_within(costs, models), strict=True)], "dashed", "Best mix of models")
    chart.add_line(curve, "solid", "All samples, lowest k% escalated")
    note = (
        "Up and to the left is better, and past 100% loses money. A policy above the dashed line beats "
        "sharing the requests among the models by chance. The oracle always knows the best reply, as no "
        "real policy can. Bars are 95% intervals."
    )
    return Figure(title, [chart], note)


def reliability_figure(report: Report) -> Figure:
    charts = []
    for method, bins in report.reliability.items():
        name = _short(label(report.policies[0])) if method == "policy" else METHODS[method][0]
        total = sum(size for *_, size in bins)
        marks = [
            ChartMarker(x, y, "dot", radius=round(2.5 + 9 * math.sqrt(size / total), 1))
            for x, y, size in bins
        ]
        chart = Chart(name, "Confidence", f"Right: {name}", [0, 0.5, 1], [0, 0.5, 1], 230, 19, marks)
        chart.add_line([(0, 0), (1, 1)], "dashed")
        charts.append(chart)
    note = (
        "How often answers with a given confidence were right. Points under the diagonal are overconfident, "
        "and larger points hold more requests."
    )
    return Figure("Reliability", charts, note)


def _short(name: str) -> str:
    """The end of a long path, with nothing in it that XML forbids."""
    shown = "".join(char if char.isprintable() else " " for char in name)
    return shown if len(shown) <= _LABEL_CHARS else "…" + shown[-_LABEL_CHARS:]
