"""The ways in which a replay can differ from service."""

from collections.abc import Iterator, Sequence

from allroads.evaluation.replay import Replayed
from allroads.policy.settings import PolicySettings
from allroads.recording.format import Row

# Shorter replies can be identical by chance.
_COPY_CHARS = 200
_WORTH_SAYING = 0.1


def _holds_copies(row: Row) -> bool:
    first, *others = (reply.reasoning + reply.text for reply in row.small)
    return len(first) >= _COPY_CHARS and set(others) == {first}


def of_recording(rows: Sequence[Row]) -> list[str]:
    notes = []
    if (copies := sum(map(_holds_copies, rows)) / len(rows)) > _WORTH_SAYING:
        notes.append(
            f"On {copies:.0%} of the questions all samples are copies, so their agreement means nothing. "
            "`allroads check` finds a cache or a fixed seed."
        )
    replies = [reply for row in rows for reply in (*row.small, *row.large)]
    if (cut := sum(reply.finish_reason == "length" for reply in replies) / len(replies)) > _WORTH_SAYING:
        notes.append(f"{cut:.0%} of the replies were cut by a token limit, and count as having no answer.")
    return notes


def of_policy(
    name: str, policy: PolicySettings, rows: Sequence[Row], run: Sequence[Replayed], price_ratio: float
) -> Iterator[str]:
    if short := sum(each.ran_out for each in run):
        yield (
            f"{name} asked for more replies than were recorded on {short:,} questions. Those calls count as "
            "failed, so in service it would cost more. Record more with --samples."
        )
    setup = rows[0].setup
    recorded = {"prompt": setup.prompt, "temperature": setup.temperature} if setup else {"prompt": "as_is"}
    for key, value in recorded.items():
        if value != getattr(policy, key):
            yield f"{name} has {key} {getattr(policy, key)}, but the replies were recorded with {value}."
    if any(each.reflected and each.samples < len(row.small) for each, row in zip(run, rows, strict=True)):
        yield f"{name} reflects before all samples are in. The recorded reflections, made after, stand in."
    if policy.tuned:
        yield f"{name} is a tuned policy. Its figures are too good on questions that it was tuned on."
        if policy.tuned.price_ratio != price_ratio:
            yield f"{name} was tuned for a price ratio of {policy.tuned.price_ratio:g}, and decides by it."
