"""A report as one HTML file, which needs no network and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jinja2

from allroads.evaluation.report import promises, text, verdicts
from allroads.evaluation.report.model import Report
from allroads.tables import Table


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    svg: str
    note: str


@dataclass(frozen=True, slots=True)
class Page:
    title: str
    parts: Sequence[Table | Plot]
    description: str = ""
    notice: str | None = None
    findings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]

    def to_html(self) -> str:
        loader = jinja2.PackageLoader("allroads.evaluation.report", ".")
        templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        return templates.get_template("page.html").render(page=self)


def page_of(report: Report, *, with_plots: bool) -> Page:
    strategies = [*promises.tables(report), *text.strategy_tables(report)]
    methods = text.method_tables(report)
    parts: list[Table | Plot] = [*strategies, *methods]
    if with_plots:
        from allroads.evaluation.report.plots import cost_plot, reliability_plot

        reading = "Up and to the left is better. A policy pays when it lies above the best mix. "
        cost = Plot(
            "What quality costs" if report.prices_from else "Quality",
            cost_plot(report),
            reading * bool(report.prices_from) + "Bars are 95% intervals.",
        )
        reliability = Plot(
            "Reliability",
            reliability_plot(report),
            "Points under the diagonal are overconfident. A point's area shows how many requests it holds.",
        )
        parts = [cost, *strategies, reliability, *methods]
    findings = [verdicts.verdict(report, policy) for policy in report.policies]
    findings += map(promises.verdict, report.promises)
    return Page(
        report.recording,
        parts,
        verdicts.description(report),
        " ".join(report.evidence.sentences()),
        findings,
        verdicts.caveats(report),
    )
