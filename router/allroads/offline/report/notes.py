"""The notes of `eval`'s report: where the recording or its replay differs from real service."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from allroads.config.routes import RouteSettings
from allroads.models.surcharges import asked_usage
from allroads.offline.recording.format import RecordedRequest
from allroads.offline.recording.pricing import PricedRecording, at_tuned_prices
from allroads.offline.replay.adaptation import AdaptedPolicy
from allroads.offline.replay.engine import ReplayResult
from allroads.offline.report.measure import (
    requests_answered,
)
from allroads.prices import is_priced

# Identical samples count as copies only from this length, since shorter ones can match by chance.
_COPY_CHARS = 200
# Copies, cut replies or skips get a note in the report only if their share is above this.
_NOTABLE_SHARE = 0.1


def _samples_are_copies(row: RecordedRequest) -> bool:
    first, *others = (reply.reasoning + reply.text for reply in row.small)
    return len(first) >= _COPY_CHARS and set(others) == {first}


def recording_notes(rows: Sequence[RecordedRequest], measured_alone: Collection[str]) -> list[str]:
    """Notes on faults of the recording: copied samples, cut replies, and models with missing replies."""
    notes = []
    if (copies := sum(map(_samples_are_copies, rows)) / len(rows)) > _NOTABLE_SHARE:
        notes.append(
            f"On {copies:.0%} of the requests all samples are copies, so their agreement means nothing. "
            "`allroads check` finds a cache or a fixed seed."
        )
    replies = [reply for row in rows for reply in row.replies]
    if (cut := sum(reply.finish_reason == "length" for reply in replies) / len(replies)) > _NOTABLE_SHARE:
        notes.append(f"{cut:.0%} of the replies were cut by a token limit, and count as having no answer.")
    for model, count in requests_answered(rows).items():
        if count < len(rows):
            alone = (
                "Alone, it leaves the rest to the large model"
                if model in measured_alone
                else "It is not measured by itself"
            )
            notes.append(f"{model} has replies to {count:,} of the {len(rows):,} requests. {alone}.")
    return notes


def pricing_notes(recording: PricedRecording) -> Iterator[str]:
    """Notes on what the costs had to assume."""
    rows, prices = recording.rows, (*recording.prices.values(), recording.large_price)
    if recording.has_caches and not all(row.time for row in rows) and any(row.session for row in rows):
        yield "Some requests have no `time`, so the providers' caches are taken not to expire between them."
    usages = [row.usage(row.large[0]) for row in rows]
    prompts = sum(usage.prompt for usage in usages) or 1
    recorded = sum(usage.cached for usage in usages) / prompts
    held = (recording.caches_alone(row).large.held for row in rows)
    modelled = sum(share * usage.prompt for share, usage in zip(held, usages, strict=True)) / prompts
    if recording.large_price.has_cache_rates and recorded > modelled + _NOTABLE_SHARE:
        yield (
            f"The large model had {recorded:.0%} of its prompts cached when it was recorded, but these "
            f"requests explain only {modelled:.0%}, so savings may be too high. Record whole sessions."
        )
    asked = (asked_usage(row.request) for row in rows)
    if unpriced := sum(not all(is_priced(usage, price) for price in prices) for usage in asked):
        yield (
            f"{unpriced:,} of the requests ask for a service tier or a tool that has no price here. It is "
            "counted at the highest that providers charge."
        )


def route_notes(route: RouteSettings) -> Iterator[str]:
    """Notes on the features of the route that a replay leaves out."""
    if route.bypass or route.budget:
        yield "The route's bypass rules and budget are not applied."
    if route.audit_percent or route.shadow:
        yield "The cost of the route's audits or shadow mode, and of grading them, is not counted."


def _stand_in_note(adapted: AdaptedPolicy) -> str:
    changes = ", ".join(f"{each.key} {each.replayed} in place of {each.wanted}" for each in adapted.replaced)
    what = "of the paper's setting" if "paper" in adapted.name.lower() else "of the policy as it is served"
    note = f"{adapted.name} was replayed as a stand-in, with {changes}. Its figures are not those {what}."
    if any(each.key == "matcher" for each in adapted.replaced):
        note += " No judge was asked or paid for: --matcher llm with --config asks one."
    return note


def policy_notes(
    adapted: AdaptedPolicy, recording: PricedRecording, run: Sequence[ReplayResult]
) -> Iterator[str]:
    """Notes on what a policy's replay had to change, or could not find in the recording."""
    name, policy, rows = adapted.name, adapted.settings, recording.rows
    if adapted.replaced:
        yield _stand_in_note(adapted)
    if short := sum(each.ran_out for each in run):
        yield (
            f"{name} asked for more replies than were recorded on {short:,} of the requests. Those calls "
            "count as failed, so in service its figures would differ. Record more with --samples."
        )
    for wanted, count in sorted(Counter(wanted for each in run for wanted in each.lacking).items()):
        yield (
            f"{name} asked for {wanted}, which the recording lacks on {count:,} of the requests. It decided "
            "without, so in service its figures would differ."
        )
    if (skipped := sum(each.skipped for each in run) / len(run)) > _NOTABLE_SHARE:
        yield f"{name} skipped sampling on {skipped:.0%} of the requests, where the cost guard saw no saving."
    if policy.pick == "first" and any(each.reflected for each in run):
        yield f"{name} reflects on the first sample. The recorded reflection may be of another."
    if any(each.reflected and each.samples < len(row.small) for each, row in zip(run, rows, strict=True)):
        yield f"{name} reflects before all samples are in. The recorded ones, made later, are used."
    if policy.tuned:
        yield f"{name} is a tuned policy. Its figures are too good on requests that it was tuned on."
    tuned_for = at_tuned_prices(rows, policy)
    if tuned_for and (tuned_for.prices, tuned_for.large_price) != (recording.prices, recording.large_price):
        yield f"{name} was tuned for other prices, and decides by those."
