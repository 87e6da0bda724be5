"""Every reply that a recording needs for one request, whatever the policy would have asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from allroads.engine.bypass import large_attempts
from allroads.engine.context import Context
from allroads.engine.failover import Failover
from allroads.engine.ledger import Purpose
from allroads.engine.routes import Route
from allroads.engine.samples import SampledReply
from allroads.engine.sampling import Sampler
from allroads.schema import Json


@dataclass(frozen=True, slots=True)
class Captured:
    """Replies in the recording's format."""

    samples: list[Json]
    large: Json
    reflections: dict[str, Json]


def every_sample(route: Route, count: int | None = None) -> tuple[str, ...]:
    """The pool in turn: the policy's most, but at least every member and two, to give tuning a choice."""
    pool = route.settings.sample
    count = count or max(route.rules.samples.bounds(len(pool))[1], len(pool), 2)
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


async def capture(context: Context, route: Route, reflect: Sequence[str], count: int | None) -> Captured:
    """Raises the error of any call that fails."""
    sampler = Sampler(context, route)
    await sampler.draw_all(every_sample(route, count), Purpose.SAMPLE)
    if sampler.errors:
        raise sampler.errors[0]
    reflections, by_feedback = {}, dict[str | None, SampledReply]()
    if reflect and (assessment := await sampler.scoring.assess(sampler.samples)).leader:
        served = assessment.leader.samples[0]
        for kind in reflect:
            feedback = await sampler.scoring.feedback(assessment, served) if kind == "step" else None
            # With no step to name, the two kinds are one prompt.
            if feedback not in by_feedback:
                by_feedback[feedback] = await sampler.review(sampler.replies[served], feedback)
            reflections[kind] = (await sampler.recorded([by_feedback[feedback]]))[0] | {"feedback": feedback}
    *samples, large = await sampler.recorded([*sampler.replies, await ask_large(context, route, sampler)])
    return Captured(samples, large, reflections)
