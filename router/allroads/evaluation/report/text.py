"""A report in tables, the same for the terminal and the page."""

from allroads.evaluation.report.model import Quality, Report, Standing
from allroads.evaluation.statistics import Estimate
from allroads.prices import dollars
from allroads.tables import Table

METHOD_NAMES = {
    "p_true": "p(true)",
    "verbalised": "Verbalised",
    "vote": "Self-consistency",
    "deg": "Deg",
    "ecc": "Ecc",
    "luq": "LUQ",
    "deg_nli": "Deg (NLI)",
    "ecc_nli": "Ecc (NLI)",
    "luq_nli": "LUQ (NLI)",
    "cenconf": "CenConf",
    "pathconv": "PathConv",
    "pathweight": "PathWeight",
    "fused": "Fused",
}
_PROTOCOLS = {
    "served": (
        "Confidence in the served answer",
        "The answer that all samples lead to, scored by all of them.",
    ),
    "separate": (
        "Confidence in a separate answer",
        "The paper's protocol: the first sample's answer, scored against the other samples.",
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
_QUALITY_COLUMNS = ["AUROC ↑", "Brier ↓", "ECE ↓"]
_MOST_TAGS = 20


def cell(figure: Estimate | None) -> str:
    if figure is None:
        return "n/a"
    return f"{100 * figure.value:z.1f} [{100 * figure.low:z.1f}, {100 * figure.high:z.1f}]"


def _quality(quality: Quality) -> list[str]:
    return [cell(quality.auroc), cell(quality.brier), cell(quality.ece)]


def _brief(standing: Standing) -> str:
    quality = f"{100 * standing.accuracy.value:.1f}" if standing.accuracy else "n/a"
    return f"{quality} @ {100 * standing.cost.value:.0f}" if standing.cost else quality


def _standing_columns(report: Report) -> list[str]:
    has_dollars = report.baselines["always_large"].usd_per_1000 is not None
    return [f"{report.evidence.measure} %", "Cost %", *["$ per 1,000"] * has_dollars]


def _standing(standing: Standing) -> list[str]:
    usd = [] if standing.usd_per_1000 is None else [dollars(standing.usd_per_1000)]
    return [cell(standing.accuracy), cell(standing.cost) if standing.cost else "unknown", *usd]


def _cost_table(report: Report) -> Table:
    rows, large_usd = [], report.baselines["always_large"].usd_per_1000
    for policy in report.policies:
        rows.append([policy.name, *_standing(policy)])
        if mix := policy.best_mix:
            usd = [] if large_usd is None else [dollars(mix.cost * large_usd)]
            rows.append(
                ["Best mix within that cost", f"{100 * mix.accuracy:.1f}", f"{100 * mix.cost:.1f}", *usd]
            )
    *cheaper, large = report.alone
    rows += [[f"{model} alone", *_standing(report.alone[model])] for model in cheaper]
    rows.append([f"Always large ({report.large_model})", *_standing(report.alone[large])])
    rows.append(["Oracle", *_standing(report.baselines["oracle"])])
    note = (
        "Cost is in percent of always-large, with every call counted. Brackets are 95% bootstrap intervals. "
        "The oracle pays only for the cheapest of each request's best replies, which no real policy can know."
    )
    if report.prices_from:
        note += " The best mix is one model, or a coin toss between two, chosen with hindsight."
    return Table(
        f"{report.evidence.measure} against cost", ["Strategy", *_standing_columns(report)], rows, note
    )


def _policy_table(report: Report) -> Table:
    policies = report.policies
    shares = {
        "Asked a middle model, %": [policy.climbed for policy in policies],
        "Reflected, %": [policy.reflected for policy in policies],
        "Escalated, %": [policy.escalated for policy in policies],
        "Served with no check, %": [policy.unchecked for policy in policies],
    }
    if not report.middle_models:
        del shares["Asked a middle model, %"]
    for model in dict.fromkeys(model for policy in policies for model in policy.served_by):
        shares[f"Served by {model}, %"] = [policy.served_by.get(model, 0) for policy in policies]
    rows = [
        ["Calls a request", *(f"{policy.calls_per_request:.2f}" for policy in policies)],
        ["Samples a request", *(f"{policy.samples_per_request:.2f}" for policy in policies)],
        *([label, *(f"{100 * share:.1f}" for share in found)] for label, found in shares.items()),
        ["ECE ↓", *(cell(policy.confidence.ece) for policy in policies)],
    ]
    note = "ECE is of the confidence that the proxy reports."
    return Table("What each policy does", ["", *(policy.name for policy in policies)], rows, note)


def _tag_table(report: Report) -> Table:
    rows = []
    for tag in report.tags[:_MOST_TAGS]:
        label = f"{tag.tag or 'No tag'} ({tag.requests:,})"
        for name, standing in (*tag.policies.items(), ("Always large", tag.always_large)):
            rows.append([label, name, *_standing(standing)])
            label = ""
    note = "Cost is in percent of always-large on the tag's own requests."
    if len(report.tags) > _MOST_TAGS:
        note += f" These are the {_MOST_TAGS} largest of {len(report.tags):,} tags; --json has them all."
    return Table("By tag", ["Tag (requests)", "Strategy", *_standing_columns(report)], rows, note)


def strategy_tables(report: Report) -> list[Table]:
    return [_cost_table(report), _policy_table(report), *([_tag_table(report)] if report.tags else [])]


def _score_table(report: Report, protocol: str) -> Table:
    title, note = _PROTOCOLS[protocol]
    scores, graded = report.scores[protocol], report.questions - report.ungraded
    rows = [
        [
            name + ("" if scores[method].questions == graded else f" (n={scores[method].questions})"),
            *_quality(scores[method]),
        ]
        for method, name in METHOD_NAMES.items()
        if method in scores
    ]
    if any(quality.auroc is None for quality in scores.values()):
        note += " AUROC needs both right and wrong answers."
    return Table(title, ["Method", *_QUALITY_COLUMNS], rows, note)


def _intervention_table(report: Report) -> Table:
    found = report.interventions
    rows = [
        [name, _brief(it.base), *map(_brief, it.lowest_percent.values()), f"+{it.fixed} −{it.broken}"]
        for key, name in _INTERVENTIONS.items()
        if (it := found.get(key))
    ]
    note = (
        f"{report.evidence.measure} %{' @ cost %' * bool(report.prices_from)}, after all samples, "
        "ranked by PathWeight. "
        "The last column counts the answers fixed and broken at 100%."
    )
    if len(found) == 1:
        note += " Reflection needs a recording made with --reflect."
    columns = [
        "Second call",
        "None",
        *(f"{percent}%" for percent in found["escalate"].lowest_percent),
        "Changed",
    ]
    return Table("A second call for the least confident k%", columns, rows, note)


def method_tables(report: Report) -> list[Table]:
    ablations = [
        Table(
            f"Ablation: {_ABLATIONS[name]}",
            ["Setting", *_QUALITY_COLUMNS],
            [[value, *_quality(q)] for value, q in found.items()],
        )
        for name, found in report.ablations.items()
    ]
    scores = [_score_table(report, protocol) for protocol in report.scores]
    return [*scores, _intervention_table(report), *ablations]
