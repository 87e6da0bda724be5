"""The ways in which a replay can differ from service."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from allroads.config.routes import RouteSettings
from allroads.offline.evaluation.contenders import Contender
from allroads.offline.recording.format import RecordedRequest
from allroads.offline.recording.pricing import PricedRecording, at_tuned_prices
from allroads.offline.replay.engine import ReplayResult

# Shorter replies can be identical by chance.
_COPY_CHARS = 200
_WORTH_SAYING = 0.1


def _holds_copies(row: RecordedRequest) -> bool:
    first, *others = (reply.reasoning + reply.text for reply in row.small)
    return len(first) >= _COPY_CHARS and set(others) == {first}


def of_recording(rows: Sequence[RecordedRequest], measured_alone: Collection[str]) -> list[str]:
    notes = []
    if (copies := sum(map(_holds_copies, rows)) / len(rows)) > _WORTH_SAYING:
        notes.append(
            f"On {copies:.0%} of the requests all samples are copies, so their agreement means nothing. "
            "`allroads check` finds a cache or a fixed seed."
        )
    replies = [reply for row in rows for reply in row.replies]
    if (cut := sum(reply.finish_reason == "length" for reply in replies) / len(replies)) > _WORTH_SAYING:
        notes.append(f"{cut:.0%} of the replies were cut by a token limit, and count as having no answer.")
    answered = Counter(name for row in rows for name in {reply.model for reply in (*row.small, *row.middle)})
    for model, count in answered.items():
        if count < len(rows):
            alone = (
                "Alone, it leaves the rest to the large model"
                if model in measured_alone
                else "It is not measured by itself"
            )
            notes.append(f"{model} has replies to {count:,} of the {len(rows):,} requests. {alone}.")
    return notes


def of_route(route: RouteSettings) -> Iterator[str]:
    if route.bypass or route.budget:
        yield "The route's bypass rules and budget are not applied."
    if route.audit_percent or route.shadow:
        yield "The cost of the route's audits or shadow mode, and of grading them, is not counted."


def _of_stand_in(contender: Contender) -> str:
    changes = ", ".join(
        f"{each.key} {each.replayed} in place of {each.wanted}" for each in contender.replaced
    )
    what = "of the paper's setting" if "paper" in contender.name.lower() else "of the policy as it is served"
    note = f"{contender.name} was replayed as a stand-in, with {changes}. Its figures are not those {what}."
    if any(each.key == "matcher" for each in contender.replaced):
        note += " No judge was asked or paid for: --matcher llm with --config asks one."
    return note


def of_policy(contender: Contender, lineup: PricedRecording, run: Sequence[ReplayResult]) -> Iterator[str]:
    name, policy, rows = contender.name, contender.settings, lineup.rows
    if contender.replaced:
        yield _of_stand_in(contender)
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
    if policy.pick == "first" and any(each.reflected for each in run):
        yield f"{name} reflects on the first sample. The recorded reflection, perhaps of another, stands in."
    if any(each.reflected and each.samples < len(row.small) for each, row in zip(run, rows, strict=True)):
        yield f"{name} reflects before all samples are in. The recorded reflections, made after, stand in."
    if policy.tuned:
        yield f"{name} is a tuned policy. Its figures are too good on requests that it was tuned on."
    own = at_tuned_prices(rows, policy)
    if own and (own.prices, own.large_price) != (lineup.prices, lineup.large_price):
        yield f"{name} was tuned for other prices, and decides by those."
