"""A report in plain words, the same for the terminal and the page."""

from collections.abc import Iterator

from allroads.evaluation.report.model import Prediction, Report
from allroads.prices import dollars

# Fewer than this leave an interval on quality of more than ten points either way.
_FEW_REQUESTS = 100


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


def verdict(report: Report, policy: Prediction) -> str:
    """Whether a policy pays, in a few sentences."""
    large = report.baselines["always_large"].accuracy
    assert policy.accuracy
    assert large
    opening = f"{policy.name}: {report.evidence.measure.lower()} {policy.accuracy.value:.1%}"
    if policy.cost:
        opening += f" at {policy.cost.value:.1%} of the cost of always calling the large model, which gets"
    else:
        opening += f" at an unknown cost, with {policy.escalated:.1%} escalated. The large model alone gets"
    sentences = [f"{opening} {large.value:.1%}.", *_saving(report, policy), *_rivals(report, policy)]
    if policy.unchecked >= 0.005:
        sentences.append(f"It serves {policy.unchecked:.0%} of the requests with no check.")
    return " ".join(sentences)


def _saving(report: Report, policy: Prediction) -> Iterator[str]:
    if not (cost := policy.cost):
        return
    if cost.value > 1:
        yield f"The proxy would lose money: it costs {cost.value - 1:.1%} more than the large model alone."
    elif cost.high >= 1:
        yield "The proxy may save nothing: the saving is within the margin of error."
    elif (saved := policy.saved_usd_per_1000) and (before := report.baselines["always_large"].usd_per_1000):
        yield f"That saves {dollars(saved)} of {dollars(before)} per 1,000 requests."
    if report.price_ratio and (ratio := policy.break_even_price_ratio) is not None:
        yield f"It saves money only if the large model costs over {ratio:.1f} times the small."
    elif policy.escalated == 1:
        yield "No prices make it cheaper, since it escalates every request."


def _rivals(report: Report, policy: Prediction) -> Iterator[str]:
    gain, mix, cost, quality = policy.gain_over_best_mix, policy.best_mix, policy.cost, policy.accuracy
    if not (gain and mix and cost and quality):
        return
    parts = " and ".join(f"{share:.0%} {model}" for model, share in mix.shares.items())
    parts = parts if len(mix.shares) > 1 else f"{next(iter(mix.shares))} alone"
    rival = f"the best mix of single models within that cost ({parts})"
    if gain.low > 0:
        yield f"It is {100 * gain.value:.1f} points better than {rival}."
    elif gain.high < 0:
        yield f"It is {-100 * gain.value:.1f} points worse than {rival}, so it does not pay here."
    else:
        yield f"It is not clearly better or worse than {rival}: {100 * gain.value:+z.1f} points."
    cheaper = [
        (alone.cost.value, model)
        for model, alone in report.alone.items()
        if alone.cost
        and alone.accuracy
        and alone.cost.value < cost.value
        and alone.accuracy.value >= quality.value
    ]
    # Of a policy that loses money, the large model has been named already.
    if cheaper and (cost.value <= 1 or mix.cost < 1):
        share, model = min(cheaper)
        yield f"{model} alone does at least as well, at {share:.1%} of the cost of always-large."


def caveats(report: Report) -> list[str]:
    few = "So few requests make every figure rough. A few hundred are enough to choose a policy."
    return [*report.caveats, *[few] * (report.questions - report.ungraded < _FEW_REQUESTS)]
