"""The research section of `eval`'s report: a glossary, the paper's tables, and reliability charts."""

import math

from allroads.offline.report.model import EvalReport, Performance, ScoreQuality
from allroads.offline.report.page import (
    Chart,
    ChartGroup,
    ChartMarker,
    Glossary,
    PagePart,
    short_label,
    with_interval,
)
from allroads.research.paper_results import PaperResults
from allroads.tables import Table

AUROC_MEANING = (
    "The chance that a right {0} gets a higher score than a wrong one. 50 is guessing, 100 is perfect."
)
ECE_MEANING = (
    "Expected calibration error: the mean gap between a score and how often it proves right. 0 is best."
)
_MEASURES = {
    "AUROC": AUROC_MEANING.format("answer"),
    "Brier": "The mean squared gap between the score and the outcome, right or wrong. 0 is best.",
    "ECE": ECE_MEANING,
}
_METHODS = {
    "p_true": ("p(true)", "How likely the model is to say “True” when asked whether its answer is right."),
    "verbalised": ("Verbalised", "The confidence that the model states when asked."),
    "vote": ("Self-consistency", "The share of the samples that give the answer: a vote."),
    "deg": ("Deg", "Degree: how much wording the reply shares with the other samples."),
    "ecc": ("Ecc", "Eccentricity: how near the reply lies to the samples' centre, by shared wording."),
    "luq": ("LUQ", "Long-text uncertainty: how far the other samples' words bear out each step."),
    "deg_nli": ("Deg (NLI)", "Deg, by a model that tells whether one text follows from another (NLI)."),
    "ecc_nli": ("Ecc (NLI)", "Ecc, by the same model."),
    "luq_nli": ("LUQ (NLI)", "LUQ, by the same model."),
    "cenconf": ("CenConf", "The paper's: how central the answer is in the graph of all samples' steps."),
    "pathconv": ("PathConv", "The paper's: the share of the paths through that graph that reach the answer."),
    "pathweight": ("PathWeight", "The paper's: the same, with steps that samples share weighing more."),
    "fused": ("Fused", "Ours: votes, graph and wording, weighed by a model fitted to public benchmarks."),
}
_ABLATION_TERMS = {
    "Ablation": "The same score with one setting changed, to see how much that setting matters.",
    "N, α, L": "The number of samples; how much a distant step counts; the longest path that is followed.",
    "Centrality": "A way to measure how central a node is. CenConf uses Katz's; the others are for contrast.",
    "Matcher": "What decides that two steps say the same: equal text (exact), shared words (lexical), or a "
    "model (embedding, nli, and llm as in the paper).",
}
_PROTOCOLS = {
    "served": (
        "Confidence in the served answer",
        "The answer that all samples lead to, scored by all of them.",
    ),
    "separate": (
        "Confidence in a separate answer",
        "The first sample's answer, scored against the other samples, which is how the paper scores.",
    ),
}
_INTERVENTIONS = {
    "reflect_plain": "Plain reflection",
    "reflect_step": "Step reflection",
    "escalate": "Escalation",
}
_ABLATIONS = {
    "samples": "Samples N (PathWeight)",
    "alpha": "Attenuation α (CenConf)",
    "path_length": "Path length L (PathConv)",
    "centrality": "Centrality (CenConf)",
    "matcher": "Matcher (PathWeight)",
}


def paper_section(report: EvalReport, paper: PaperResults) -> list[PagePart]:
    """The parts that end `eval`'s report, in order."""
    return [
        _glossary(paper),
        *(_score_table(report, protocol, scores) for protocol, scores in paper.scores.items()),
        _quality_table(
            "Confidence that each policy reports",
            "Policy",
            {policy.label: policy.confidence for policy in report.policies},
            "Of the small models' answer, after the samples that the policy drew.",
        ),
        _intervention_table(report, paper),
        *(
            _quality_table(f"Ablation: {_ABLATIONS[name]}", "Setting", rows)
            for name, rows in paper.ablations.items()
        ),
        _reliability_charts(report, paper),
    ]


def _glossary(paper: PaperResults) -> Glossary:
    introduction = (
        "You need none of these to choose. They ask how well each confidence score tells right answers from "
        "wrong ones, as the paper “All Roads Lead to Rome” does. They use your recording and match steps by "
        "their words, so they neither confirm nor refute the paper's results. Figures are percentages. "
        "Brackets are 95% intervals, from resampling the requests."
    )
    shown = {method for scores in paper.scores.values() for method in scores}
    methods = dict(entry for method, entry in _METHODS.items() if method in shown)
    terms = _MEASURES | methods | (_ABLATION_TERMS if paper.ablations else {})
    return Glossary("Research tables", introduction, terms)


def _quality_table(title: str, first_column: str, rows: dict[str, ScoreQuality], note: str = "") -> Table:
    cells = [[name, *map(with_interval, (each.auroc, each.brier, each.ece))] for name, each in rows.items()]
    return Table(title, [first_column, "AUROC ↑", "Brier ↓", "ECE ↓"], cells, note)


def _score_table(report: EvalReport, protocol: str, scores: dict[str, ScoreQuality]) -> Table:
    (title, note), graded = _PROTOCOLS[protocol], report.questions - report.ungraded
    rows = {
        name if quality.questions == graded else f"{name} (n={quality.questions})": quality
        for method, (name, _) in _METHODS.items()
        if (quality := scores.get(method))
    }
    if any(quality.auroc is None for quality in scores.values()):
        note += " AUROC needs both right and wrong answers."
    return _quality_table(title, "Method", rows, note)


def _intervention_table(report: EvalReport, paper: PaperResults) -> Table:
    def cell(each: Performance) -> str:
        quality = f"{100 * each.accuracy.value:.1f}" if each.accuracy else "n/a"
        return f"{quality} @ {100 * each.cost.value:.0f}" if each.cost else quality

    rows = [
        [name, cell(each.base), *map(cell, each.lowest_percent.values()), f"+{each.fixed} −{each.broken}"]
        for key, name in _INTERVENTIONS.items()
        if (each := paper.interventions.get(key))
    ]
    note = (
        f"{report.evidence.measure} %{' @ cost %' if report.prices_from else ''}, after all samples, "
        "ranked by PathWeight. The last column counts the answers fixed and broken at 100%."
    )
    if len(rows) == 1:
        note += " Reflection needs a recording made with --reflect."
    percents = (f"{percent}%" for percent in paper.interventions["escalate"].lowest_percent)
    columns = ["Second call", "None", *percents, "Changed"]
    return Table("A second call for the least confident k%", columns, rows, note)


def _reliability_charts(report: EvalReport, paper: PaperResults) -> ChartGroup:
    charts = []
    for method, bins in paper.reliability.items():
        name = short_label(report.policies[0].label) if method == "policy" else _METHODS[method][0]
        total, ticks = sum(each.questions for each in bins), [0, 0.5, 1]
        chart = Chart(name, "Confidence", f"Right: {name}", ticks, ticks, height=230, left=19)
        for each in bins:
            radius = round(2.5 + 9 * math.sqrt(each.questions / total), 1)
            chart.marks.append(ChartMarker(each.confidence, each.accuracy, "dot", radius=radius))
        chart.add_line([(0, 0), (1, 1)], "dashed")
        charts.append(chart)
    note = (
        "How often answers with a given confidence were right. Points under the diagonal are overconfident, "
        "and larger points hold more requests."
    )
    return ChartGroup("Reliability", charts, note)
