"""A report's plots, as SVG."""

import io
from collections.abc import Callable

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from allroads.evaluation.report.model import Report
from allroads.evaluation.report.text import METHOD_NAMES, measure_name

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_INK, _GREY = "#1f2933", "#7b8794"
_LABEL_CHARS = 24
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
            axes.yaxis.set_major_formatter(_PERCENT)
        if report.without_gold:
            note = f"No gold answer for {report.without_gold:,} questions: the large model's stands in"
            figure.suptitle(note, fontsize=9, color=_COLOURS[1])
        figure.savefig(
            out := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return "<svg" + out.getvalue().partition("<svg")[2]


def cost_plot(report: Report) -> str:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        places = {name: (p.cost.value, p.accuracy.value) for name, p in report.baselines.items()}
        drawn = []
        for index, policy in enumerate(report.policies):
            accuracy, colour = policy.accuracy, _COLOURS[index % len(_COLOURS)]
            axes.vlines(policy.cost.value, accuracy.low, accuracy.high, colour, alpha=0.45, linewidth=1.5)
            place, label = (policy.cost.value, accuracy.value), _label(policy.name)
            drawn += axes.plot(*place, "o", label=label, color=colour, ms=9, mec="white", zorder=5)
        toss = zip(places["always_small"], places["always_large"], strict=True)
        drawn += axes.plot(*toss, "--", color=_INK, linewidth=1.1, label="Coin toss")
        recipe = "All samples, lowest k% escalated"
        drawn += axes.plot(*zip(*report.cascade_curve, strict=True), color=_GREY, linewidth=1.6, label=recipe)
        for name, marker_shape, rise in (
            ("always_small", "s", -15),
            ("always_large", "s", 8),
            ("oracle", "*", 9),
        ):
            axes.plot(
                *places[name], marker_shape, color=_INK, markersize=12 if name == "oracle" else 6, zorder=4
            )
            label, side = name.replace("_", " ").capitalize(), "right" if name == "always_large" else "left"
            axes.annotate(
                label, places[name], (-5 if side == "right" else 2, rise), textcoords="offset points", ha=side
            )
        edge = max(1.2, *(1.06 * policy.cost.value for policy in report.policies), 1.1 * places["oracle"][0])
        axes.axvspan(1, edge, color=_COLOURS[1], alpha=0.06, linewidth=0)
        axes.text(
            0.99, 0.02, "loses money", color=_COLOURS[1], fontsize=9, ha="right", transform=axes.transAxes
        )
        axes.margins(y=0.12)
        axes.set(xlim=(0, edge), ylabel=measure_name(report))
        axes.set_yticks(
            [tick for tick in axes.get_yticks() if 0 <= tick <= 1 and axes.viewLim.containsy(tick)]
        )
        axes.set_xlabel(f"Cost, as a share of always-large (price ratio {report.price_ratio:g})")
        figure.legend(
            handles=drawn, loc="outside lower center", ncols=4 if len(drawn) == 4 else 3, fontsize=9
        )

    return _svg(draw, report, (8.4, 5))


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
        panels[0].set_ylabel("Agreement" if report.without_gold == report.questions else "Accuracy")

    return _svg(draw, report, (8.4, 2.8))


def _label(name: str) -> str:
    """The end of a long path, with nothing in it that XML forbids."""
    shown = "".join(char if char.isprintable() else " " for char in name)
    return shown if len(shown) <= _LABEL_CHARS else "…" + shown[-_LABEL_CHARS:]
