"""A report in plain words and in tables, the same for the terminal and the page."""

from allroads.evaluation.cost import Point
from allroads.evaluation.report.model import Prediction, Quality, Report
from allroads.evaluation.statistics import Estimate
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
# Fewer than this leave an interval on accuracy of more than ten points either way.
_FEW_QUESTIONS = 100


def measure_name(report: Report) -> str:
    return "Agreement with the large model" if report.without_gold == report.questions else "Accuracy"


def gold_notice(report: Report) -> str | None:
    if not report.without_gold:
        return None
    every = report.without_gold == report.questions
    which = "this recording" if every else f"{report.without_gold:,} of {report.questions:,} questions"
    return (
        f"No gold answers for {which}: the large model's answer stands in. Accuracy there means agreement "
        "with the large model, which counts as always right."
    )


def description(report: Report) -> str:
    samples = "1 sample" if report.samples == 1 else f"{report.samples} samples"
    return (
        f"{report.questions:,} questions; up to {samples} from {', '.join(report.small_models)}; "
        f"large model {report.large_model}, priced at {report.price_ratio:g} times the small."
    )


def verdict(report: Report, policy: Prediction) -> str:
    """Whether a policy pays, in a few sentences."""
    large, cost = report.baselines["always_large"].accuracy.value, policy.cost.value
    sentences = [
        f"{policy.name}: {measure_name(report).lower()} {policy.accuracy.value:.1%} at {cost:.1%} of the "
        f"cost of always calling the large model, which gets {large:.1%}."
    ]
    if cost > 1:
        sentences.append(
            f"The proxy would lose money: it costs {cost - 1:.1%} more than the large model alone."
        )
    elif policy.cost.high >= 1:
        sentences.append("The proxy may save nothing: the saving is within the margin of error.")
    if (break_even := policy.break_even_price_ratio) is None:
        sentences.append("No price ratio makes it cheaper, since it escalates every question.")
    else:
        sentences.append(
            f"It saves money only if the large model costs over {break_even:.1f} times the small."
        )
    gain, toss = policy.gain_over_coin_toss, "a coin toss between the two models at the same cost"
    if cost >= 1:
        toss = "the large model alone"
    if gain.low > 0:
        sentences.append(f"It is {100 * gain.value:.1f} points better than {toss}.")
    elif gain.high < 0:
        sentences.append(f"It is {-100 * gain.value:.1f} points worse than {toss}, so it does not pay here.")
    else:
        sentences.append(f"It is not clearly better or worse than {toss} ({100 * gain.value:+.1f} points).")
    small = report.baselines["always_small"]
    if small.accuracy.value >= policy.accuracy.value and small.cost.value < cost:
        sentences.append(f"{report.best_small_model} alone does at least as well, for less.")
    return " ".join(sentences)


def caveats(report: Report) -> list[str]:
    notes = list(report.caveats)
    if report.ungraded:
        notes.append(
            f"{report.ungraded:,} questions have neither a gold answer nor an answer from the large "
            "model. They count for cost alone."
        )
    if report.questions - report.ungraded < _FEW_QUESTIONS:
        notes.append("So few questions make every figure rough. A few hundred are enough to choose a policy.")
    return notes


def cell(figure: Estimate | None) -> str:
    if figure is None:
        return "n/a"
    return f"{100 * figure.value:z.1f} [{100 * figure.low:z.1f}, {100 * figure.high:z.1f}]"


def _quality(quality: Quality) -> list[str]:
    return [cell(quality.auroc), cell(quality.brier), cell(quality.ece)]


def _brief(point: Point) -> str:
    return f"{100 * point.accuracy.value:.1f} @ {100 * point.cost.value:.0f}"


def _cost_table(report: Report) -> Table:
    def baseline(name: str, key: str) -> list[str]:
        return [name, cell(report.baselines[key].accuracy), cell(report.baselines[key].cost)]

    rows = []
    for policy in report.policies:
        toss = policy.accuracy.value - policy.gain_over_coin_toss.value
        rows.append([policy.name, cell(policy.accuracy), cell(policy.cost)])
        rows.append(["Coin toss at that cost", f"{100 * toss:.1f}", f"{100 * min(policy.cost.value, 1):.1f}"])
    rows += [
        baseline(f"Always small ({report.best_small_model})", "always_small"),
        baseline("Always large", "always_large"),
        baseline("Oracle", "oracle"),
    ]
    note = (
        "Cost is in percent of always-large, with every call counted. Brackets are 95% bootstrap intervals. "
        "The oracle draws one sample and escalates only where that helps, which no real policy can know."
    )
    return Table(
        f"{measure_name(report)} against cost",
        ["Strategy", f"{measure_name(report)} %", "Cost %"],
        rows,
        note,
    )


def _policy_table(report: Report) -> Table:
    rows = [
        [
            policy.name,
            f"{policy.samples_per_request:.2f}",
            f"{100 * policy.escalated:.1f}",
            f"{100 * policy.reflected:.1f}",
            "never" if policy.break_even_price_ratio is None else f"{policy.break_even_price_ratio:.1f}",
            cell(policy.confidence.ece),
        ]
        for policy in report.policies
    ]
    return Table(
        "What each policy does",
        ["Policy", "Samples", "Escalated %", "Reflected %", "Break-even ratio", "ECE ↓"],
        rows,
        "ECE is of the confidence that the proxy reports.",
    )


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
        f"{measure_name(report)} % @ cost %, after all samples, ranked by PathWeight. "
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


def tables(report: Report) -> list[Table]:
    ablations = [
        Table(
            f"Ablation: {_ABLATIONS[name]}",
            ["Setting", *_QUALITY_COLUMNS],
            [[value, *_quality(q)] for value, q in found.items()],
        )
        for name, found in report.ablations.items()
    ]
    scores = [_score_table(report, protocol) for protocol in report.scores]
    return [_cost_table(report), _policy_table(report), *scores, _intervention_table(report), *ablations]
