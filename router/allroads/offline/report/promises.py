"""Replayed promises in a table and in plain words."""

from allroads.offline.report.model import PromiseReplay, Report
from allroads.tables import Table

_WORSE = {
    "agreement": "“Worse” rests on the comparer alone: every difference from the large model's reply counts, "
    "even where the cheap reply is as good or better. A `grader` on the route can clear those.",
    "grader": "“Worse” means that a reply differs from the large model's, and no recorded verdict of a "
    "grader clears it.",
}


def tables(report: Report) -> list[Table]:
    if not (promises := report.promises):
        return []
    figures: dict[str, list[float | None]] = {
        "Warm-up, cost %": [each.warm_up_cost_percent for each in promises],
        "After it, cost %": [each.cost_percent for each in promises],
        "Served cheaply, %": [each.cheap_percent for each in promises],
        "Worse, %": [each.worse_percent for each in promises],
        "True quality, %": [each.quality_percent for each in promises],
        "Always large's true quality, %": [each.large_quality_percent for each in promises],
    }
    rows = [
        ["Warm-up, requests", *(f"{each.warm_up_requests:,}" for each in promises)],
        *([name, *("unknown" if x is None else f"{x:.1f}" for x in row)] for name, row in figures.items()),
    ]
    note = (
        "Fitted to half of the requests, with no labels or gold answers. The other half is served over and "
        f"over from a cold start, for {promises[0].requests:,} requests after the warm-up, and then the "
        "halves swap. Cost is in percent of always-large, with every check, study and grader call. True "
        f"quality is by labels or gold answers. {_WORSE[promises[0].worse_rests_on]}"
    )
    columns = ["", *(f"At most {each.max_worse_percent:g}% worse" for each in promises)]
    return [Table("Under a promise", columns, rows, note)]


def verdict(promise: PromiseReplay) -> str:
    name, cost = f"A promise of {promise.max_worse_percent:g}%", f"{promise.cost_percent:.1f}%"
    warm_up = f"a warm-up of {promise.warm_up_requests:,} requests at {promise.warm_up_cost_percent:.0f}%"
    if promise.saves_nothing:
        other = promise.would_save_at_percent
        remedy = f"One of {other:g}% would save." if other else "None up to 50% was found that would."
        return f"{name} saves nothing here: it costs {cost} of always-large, after {warm_up}. {remedy}"
    quality = "True quality is unknown, with no labels or gold answers."
    if promise.quality_percent is not None:
        large = f"{promise.large_quality_percent:.1f}%"
        quality = f"True quality is {promise.quality_percent:.1f}%, and the large model's {large}."
    return (
        f"{name} costs {cost} of always-large, after {warm_up}, and {promise.worse_percent:.1f}% of its "
        f"replies are worse. {quality}"
    )
