"""The accuracy-against-cost plot of benchmarks/policies.py."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

_COLUMNS = 3
_MARKS = {
    "best_small_alone": ("Best small model, once", "o", "#7b8794"),
    "always_large": ("Always the large model", "s", "#1f2933"),
    "all_samples_lowest_15_percent": ("All samples, lowest 15% escalated", "X", "#d55e00"),
    "oracle_one_sample": ("Oracle, which knows the answers", "*", "#009e73"),
}
_STYLE = {
    "svg.hashsalt": "allroads",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff2",
}

Point = Mapping[str, float]


class Panel(NamedTuple):
    title: str
    baselines: Mapping[str, Point]
    tuned: Sequence[Point]


def _across_and_up(*points: Point) -> tuple[list[float], list[float]]:
    return [point["cost"] for point in points], [point["accuracy"] for point in points]


def draw(panels: Sequence[Panel], path: Path) -> None:
    rows = math.ceil((len(panels) + 1) / _COLUMNS)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 2.9 * rows), layout="constrained")
        grid = list(figure.subplots(rows, _COLUMNS).flat)
        for axes, panel in zip(grid, panels, strict=False):
            axes.plot(
                *_across_and_up(*panel.tuned),
                ".-",
                color="#0072b2",
                linewidth=2.2,
                label="allroads, tuned on other questions",
            )
            ends = panel.baselines["best_small_alone"], panel.baselines["always_large"]
            axes.plot(*_across_and_up(*ends), "--", color="#9aa5b1", label="Coin toss between the two models")
            for key, (label, marker, colour) in _MARKS.items():
                axes.plot(
                    *_across_and_up(panel.baselines[key]), marker, color=colour, markersize=8, label=label
                )
            axes.set(title=panel.title, xlim=(0, 108))
        for axes in grid[len(panels) :]:
            axes.axis("off")
        grid[-1].legend(*grid[0].get_legend_handles_labels(), loc="center", frameon=False, labelspacing=0.9)
        figure.supxlabel("Cost, as a percentage of always calling the large model", fontsize=11)
        figure.supylabel("Accuracy, %", fontsize=11)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
