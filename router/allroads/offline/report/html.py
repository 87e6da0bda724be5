"""A report's parts in order, and as one HTML file, which needs no network and runs no script."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2

from allroads.offline.report import advice, charts, glossary, promises, text
from allroads.offline.report.model import Report
from allroads.offline.report.parts import Glossary, Notes, Recommendation
from allroads.tables import Table

_CODE = re.compile(r"`([a-z_ -]+)`")

Part = Recommendation | Table | Notes | Glossary | charts.Figure


@dataclass(frozen=True, slots=True)
class Page:
    title: str
    parts: Sequence[Part]
    description: str = ""
    findings: list[str] = field(default_factory=list)
    date: datetime.date = field(default_factory=datetime.date.today)

    def to_html(self) -> str:
        return _template("page.html").render(page=self)


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("allroads.offline.report", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters["around_code"] = _CODE.split
    return templates.get_template(name)


def cost_plot(report: Report) -> str:
    """As an SVG file."""
    macros: Any = _template("charts.svg").module
    figure = charts.cost_figure(report)
    return str(macros.standalone(figure.charts[0], f"{report.evidence.sentences()[0]} {figure.note}"))


def page_of(report: Report) -> Page:
    overall = advice.AdviceText(report).recommendation()
    promised = [*map(promises.verdict, report.promises)]
    parts: list[Part] = [
        overall,
        *([advice.application_table(report)] if report.tags else []),
        *([Notes("With a promise", promised)] if promised else []),
        Notes("Notes", [report.notice, *report.caveats]),
        *(each.recommendation() for each in advice.applications(report)),
        charts.cost_figure(report),
        *promises.tables(report),
        *text.strategy_tables(report),
        glossary.of_recording(report),
        *text.method_tables(report),
        charts.reliability_figure(report),
    ]
    findings = [" ".join([overall.headline, *overall.points.values()]), *promised]
    return Page(report.recording, parts, text.description(report), findings)
