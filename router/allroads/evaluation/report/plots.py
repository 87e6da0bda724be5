"""A report's plots, as SVG."""

import io
import textwrap
from collections.abc import Callable
from itertools import cycle

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from allroads.evaluation.cost import best_within
from allroads.evaluation.report.model import Report, Standing
from allroads.evaluation.report.text import METHOD_NAMES

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_SHAPES = "sD^v<>ph"
_INK, _GREY = "#1f2933", "#7b8794"
_LABEL_CHARS = 24
_NOTE_CHARS = 120
_PERCENT = FuncFormatter(lambda share, _: f"{round(100 * share, 1):zg}%")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "allroads",
    # A policy's name may hold dollar signs.
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff2",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "legend.frameon": False,
}


def _svg(draw: Callable[[Figure], None], report: Report, size: tuple[float, float]) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        for axes in figure.axes:
            axes.xaxis.set_major_formatter(_PERCENT)
        note = textwrap.fill(report.evidence.sentences()[0], _NOTE_CHARS)
        figure.suptitle(note, fontsize=9, color="#52606d")
        figure.savefig(
            out := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return "<svg" + out.getvalue().partition("<svg")[2]


def cost_plot(report: Report) -> str:
    """With no prices, it shows quality alone."""
    draw = _draw_costs if report.prices_from else _draw_qualities
    return _svg(lambda figure: draw(figure, report), report, (8.4, 5))


def _place(standing: Standing) -> tuple[float, float]:
    assert standing.cost
    assert standing.accuracy
    return standing.cost.value, standing.accuracy.value


def _draw_costs(figure: Figure, report: Report) -> None:
    axes, drawn = figure.subplots(), []
    for index, policy in enumerate(report.policies):
        accuracy, place, colour = policy.accuracy, _place(policy), _COLOURS[index % len(_COLOURS)]
        assert accuracy
        axes.vlines(place[0], accuracy.low, accuracy.high, colour, alpha=0.45, linewidth=1.5)
        drawn += axes.plot(*place, "o", label=_label(policy.name), color=colour, ms=9, mec="white", zorder=5)
    places = {model: _place(standing) for model, standing in report.alone.items()}
    costs = sorted(cost for cost, _ in places.values())
    drawn += axes.plot(
        costs, best_within(costs, [*places.values()]), "--", color=_INK, lw=1.1, label="Best mix"
    )
    recipe = "All samples, lowest k% escalated"
    drawn += axes.plot(*zip(*report.cascade_curve, strict=True), color=_GREY, linewidth=1.6, label=recipe)
    # Cheap models crowd together, so they are named in the legend.
    for (model, place), shape in zip(places.items(), cycle(_SHAPES)):
        drawn += axes.plot(
            *place, shape, color=_INK, mfc="white", ms=6, zorder=4, label=f"{_label(model)} alone"
        )
    oracle = _place(report.baselines["oracle"])
    drawn += axes.plot(*oracle, "*", color=_INK, markersize=12, zorder=4, label="Oracle")
    edge = max(1.2, *(1.06 * cost for cost, _ in (oracle, *places.values(), *map(_place, report.policies))))
    axes.axvspan(1, edge, color=_COLOURS[1], alpha=0.06, linewidth=0)
    axes.text(0.99, 0.02, "loses money", color=_COLOURS[1], fontsize=9, ha="right", transform=axes.transAxes)
    axes.margins(y=0.12)
    axes.set(xlim=(-0.02, edge), ylabel=report.evidence.measure)
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= 1 and axes.viewLim.containsy(tick)])
    axes.yaxis.set_major_formatter(_PERCENT)
    ratio = f" (price ratio {report.price_ratio:g})" if report.price_ratio else ""
    axes.set_xlabel(f"Cost, as a share of always-large{ratio}")
    figure.legend(handles=drawn, loc="outside lower center", ncols=3, fontsize=9)


def _draw_qualities(figure: Figure, report: Report) -> None:
    axes = figure.subplots()
    shown = [(_label(policy.name), policy.accuracy, _COLOURS[0]) for policy in report.policies]
    shown += [(f"{_label(model)} alone", each.accuracy, _INK) for model, each in report.alone.items()]
    shown.append(("Oracle", report.baselines["oracle"].accuracy, _GREY))
    for line, (_, accuracy, colour) in enumerate(shown):
        assert accuracy
        axes.hlines(line, accuracy.low, accuracy.high, colour, alpha=0.45, linewidth=1.5)
        axes.plot(accuracy.value, line, "o", color=colour)
    axes.set_yticks(range(len(shown)), [label for label, *_ in shown])
    axes.invert_yaxis()
    axes.set_xlabel(f"{report.evidence.measure}. Costs are unknown, since no prices were given.")


def reliability_plot(report: Report) -> str:
    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, len(report.reliability), sharey=True, squeeze=False)[0]
        for axes, (method, bins) in zip(panels, report.reliability.items(), strict=True):
            confidences, accuracies, counts = zip(*bins, strict=True)
            areas = [10 + 400 * count / sum(counts) for count in counts]
            colour = _COLOURS[0] if method == "policy" else "#52606d"
            axes.plot((0, 1), (0, 1), "--", color=_GREY, linewidth=1)
            axes.plot(confidences, accuracies, color=colour, linewidth=1, alpha=0.4)
            axes.scatter(confidences, accuracies, areas, colour, edgecolors="white", zorder=3, clip_on=False)
            axes.set(xlim=(-0.05, 1.08), ylim=(-0.05, 1.08), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1), aspect=1)
            axes.set_title(METHOD_NAMES.get(method) or _label(report.policies[0].name), fontsize=10)
            axes.set_xlabel("Confidence")
        panels[0].set_ylabel("Right")
        panels[0].yaxis.set_major_formatter(_PERCENT)

    return _svg(draw, report, (8.4, 2.8))


def _label(name: str) -> str:
    """The end of a long path, with nothing in it that XML forbids."""
    shown = "".join(char if char.isprintable() else " " for char in name)
    return shown if len(shown) <= _LABEL_CHARS else "…" + shown[-_LABEL_CHARS:]
