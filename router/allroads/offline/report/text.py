"""A report in tables, the same for the terminal and the page."""

from allroads.offline.report.glossary import METHODS
from allroads.offline.report.model import Prediction, Quality, Report, Standing
from allroads.offline.statistics import Estimate
from allroads.prices import dollars
from allroads.tables import Table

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
_QUALITY_COLUMNS = ["AUROC ↑", "Brier ↓", "ECE ↓"]


def description(report: Report) -> str:
    samples = "1 sample" if report.samples == 1 else f"{report.samples} samples"
    ladder = f"ladder {', '.join(report.middle_models)}; " if report.middle_models else ""
    prices = f"Prices from {report.prices_from}" if report.prices_from else "No prices"
    if report.price_ratio:
        prices += f": the large model's is {report.price_ratio:g} times the small one's"
    return (
        f"{report.questions:,} requests; up to {samples} from {', '.join(report.small_models)}; "
        f"{ladder}large model {report.large_model}. {prices}."
    )


def label(policy: Prediction) -> str:
    return policy.name + " (stand-in)" * bool(policy.replaced)


def cell(figure: Estimate | None) -> str:
    if figure is None:
        return "n/a"
    if figure.low == figure.high == 0:
        return "0"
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
    rows = [[label(policy), *_standing(policy)] for policy in report.policies]
    *cheaper, large = report.alone
    rows += [[f"{model} alone", *_standing(report.alone[model])] for model in cheaper]
    rows.append([f"Always large ({report.large_model})", *_standing(report.alone[large])])
    rows.append(["Oracle", *_standing(report.baselines["oracle"])])
    note = (
        "Cost is in percent of always calling the large model. Brackets are 95% intervals, each for itself. "
        "The oracle pays only for the cheapest of each request's best replies, which no real policy can know."
    )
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
    ]
    note = (
        "A sample is one reply of a small model. To escalate is to ask the large model, and to reflect is to "
        "have the small one review its reply."
    )
    if report.prices_from:
        rows.append(["Gain over the best mix, points", *(cell(each.gain_over_best_mix) for each in policies)])
        note += (
            " The best mix is the model, or coin toss between two, that did best within the policy's cost. "
            "It needs no proxy."
        )
    if report.price_ratio:
        ratios = (policy.break_even_price_ratio for policy in policies)
        rows.append(["Breaks even at a price ratio of", *(f"{r:.1f}" if r else "none" for r in ratios)])
        note += (
            f" A policy saves money at any price ratio above its own, and yours is {report.price_ratio:g}."
        )
    return Table("What each policy does", ["", *map(label, policies)], rows, note)


def strategy_tables(report: Report) -> list[Table]:
    return [_cost_table(report), _policy_table(report)]


def _reported_table(report: Report) -> Table:
    rows = [[label(policy), *_quality(policy.confidence)] for policy in report.policies]
    note = "Of the small models' answer, after the samples that the policy drew."
    return Table("Confidence that each policy reports", ["Policy", *_QUALITY_COLUMNS], rows, note)


def _score_table(report: Report, protocol: str) -> Table:
    title, note = _PROTOCOLS[protocol]
    scores, graded = report.scores[protocol], report.questions - report.ungraded
    rows = [
        [
            name + ("" if scores[method].questions == graded else f" (n={scores[method].questions})"),
            *_quality(scores[method]),
        ]
        for method, (name, _) in METHODS.items()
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
    return [*scores, _reported_table(report), _intervention_table(report), *ablations]
