"""Every reply that a recording needs for one request, whatever the policy would have asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from allroads.confidence.samples import Sample, calls_in
from allroads.engine.context import Context
from allroads.engine.followup.grader import Grade, grade
from allroads.engine.request.routes import Route
from allroads.engine.sampling.replies import UNFINISHED, SampledReply
from allroads.engine.sampling.sampler import Sampler, is_outage
from allroads.engine.serving.bypass import large_attempts
from allroads.engine.serving.failover import Failover
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.schema import Json


@dataclass(frozen=True, slots=True)
class Captured:
    """Replies in the recording's format."""

    samples: list[Json]
    middle: list[Json]
    large: Json
    reflections: dict[str, Json]


def every_sample(route: Route, count: int | None = None) -> tuple[str, ...]:
    """The pool in turn: the policy's most, but at least every member and two, to give tuning a choice."""
    pool = route.settings.sample
    count = count or max(route.policy_settings.samples.bounds(len(pool))[1], len(pool), 2)
    return tuple(pool[turn % len(pool)] for turn in range(count))


async def ask_large(context: Context, route: Route, sampler: Sampler) -> SampledReply:
    """One choice. Raises the first model's error if all fail."""
    attempts = [
        (name, {k: v for k, v in body.items() if k != "n"}) for name, body in large_attempts(context, route)
    ]
    failover = Failover(context, attempts, Purpose.AUDIT)
    async for _ in failover.events():
        pass
    if not (failover.model and failover.reply):
        raise failover.errors[0]
    return sampler.form.read(failover.model, failover.reply.split()[0], is_sample=False)


async def capture(
    context: Context,
    route: Route,
    reflect: Sequence[str],
    count: int | None,
    logged: Json | None,
    self_check: bool,
) -> Captured:
    """Raises the error of any call that fails. `logged` is the large model's reply, if it is known."""
    sampler = Sampler(context, route)
    await sampler.draw_all(every_sample(route, count), Purpose.SAMPLE, logprobs=True)
    if sampler.errors:
        raise sampler.errors[0]
    reviews = await _reviews(sampler, reflect)
    await sampler.draw_all(sampler.able_rungs, Purpose.LADDER, logprobs=True)
    _raise_unless_too_long(sampler.errors)
    if self_check:
        errors = await sampler.check([*sampler.pool, *sampler.ladder])
        _raise_unless_too_long(error for error in errors if is_outage(error))
    large = logged or (await ask_large(context, route, sampler)).recorded()
    cheap = [each for each in sampler.replies if each.reply] + [reply for reply, _ in reviews.values()]
    *replies, large = await as_recorded(sampler, [*(each.recorded() for each in cheap), large])
    if grader := route.settings.grader:
        grades = await grade(context, grader, sampler.scoring, _sample(large), [e.sample for e in cheap])
        _raise_unless_too_long(each.error for each in grades)
        replies = with_verdicts(replies, grades)
    first_turns = replies[: len(replies) - len(reviews)]
    second_turns = zip(reviews.items(), replies[len(first_turns) :], strict=True)
    return Captured(
        [reply for reply in first_turns if reply["model"] not in sampler.ladder],
        [reply for reply in first_turns if reply["model"] in sampler.ladder],
        large,
        {kind: reply | {"feedback": feedback} for (kind, (_, feedback)), reply in second_turns},
    )


async def as_recorded(sampler: Sampler, replies: Sequence[Json]) -> list[Json]:
    """A reply that is whole but of no use to its client is marked as an error."""
    samples = [*map(_sample, replies)]
    read = await sampler.scoring.by_vote(samples)
    return [
        reply
        if chain.complete or read.unfinished or not sample.usable
        else reply | {"finish_reason": "error"}
        for reply, sample, chain in zip(replies, samples, read.chains, strict=True)
    ]


def with_verdicts(replies: Sequence[Json], grades: Sequence[Grade]) -> list[Json]:
    return [
        reply | {"verdict": found.verdict} if found.verdict else reply
        for reply, found in zip(replies, grades, strict=True)
    ]


async def _reviews(sampler: Sampler, kinds: Sequence[str]) -> dict[str, tuple[SampledReply, str | None]]:
    """The second turn on the leading sample for each kind of feedback, and that feedback."""
    reviews, by_feedback = {}, dict[str | None, SampledReply]()
    if kinds and (assessment := await sampler.scoring.assess(sampler.samples)).leader:
        served = assessment.leader.samples[0]
        for kind in kinds:
            feedback = await sampler.scoring.feedback(assessment, served) if kind == "step" else None
            # With no step to name, the two kinds are one prompt.
            if feedback not in by_feedback:
                by_feedback[feedback] = await sampler.review(sampler.replies[served], feedback)
            reviews[kind] = by_feedback[feedback], feedback
    return reviews


def _sample(reply: Json) -> Sample:
    return Sample(
        reply.get("text") or "",
        reply.get("reasoning") or "",
        tool_calls=calls_in(reply.get("tool_calls") or ()),
        usable=reply.get("finish_reason") not in (*UNFINISHED, "error"),
        source=reply["model"],
    )


def _raise_unless_too_long(errors: Iterable[UpstreamError | None]) -> None:
    """To try again would not make the request fit."""
    for error in errors:
        if error and error.code != "context_length_exceeded":
            raise error
