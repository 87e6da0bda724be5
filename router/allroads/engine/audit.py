"""Comparing a policy's answer with the large model's, after the client has its reply."""

from collections import Counter
from typing import NamedTuple

from allroads.backends import UpstreamError
from allroads.backends.purpose import Purpose
from allroads.confidence.samples import Kind
from allroads.engine.capture import as_recorded, ask_large, every_sample
from allroads.engine.context import Context
from allroads.engine.outcome import Decision, Outcome
from allroads.engine.routes import Route
from allroads.engine.samples import SampledReply
from allroads.engine.sampling import Sampler
from allroads.policy.protocol import Action
from allroads.schema import Json


class Findings(NamedTuple):
    agrees: bool | None = None
    """None where the large model failed or gave no answer, or the comparison did not finish."""
    asked: SampledReply | None = None
    """The large model's reply, unless the client had it already."""
    recording: Json | None = None


async def compare(
    context: Context,
    route: Route,
    sampler: Sampler,
    decision: Decision,
    served: Outcome,
    *,
    with_all_samples: bool,
) -> Findings:
    if with_all_samples and not (decision.assessment.open_ended and route.rules.open_ended != "check"):
        missing = Counter(every_sample(route)) - Counter(e.sample.source for e in sampler.replies if e.reply)
        await sampler.draw_all(list(missing.elements()), Purpose.AUDIT)
    asked = None
    if served.reply and served.served_by and not served.served_samples:
        large = sampler.form.read(served.served_by, served.reply.split()[0], is_sample=False)
    else:
        try:
            large = asked = await ask_large(context, route, sampler)
        except UpstreamError:
            return Findings()
    # An escalation's reply is the large model's, and so agrees by definition.
    ours = large if decision.action == Action.ESCALATE and not asked else decision.best
    has_recording = with_all_samples and context.routing.config.log.text
    recording = await _recording(context, sampler, large) if has_recording else None
    return Findings(await _agree(sampler, ours, large), asked, recording)


async def _agree(sampler: Sampler, ours: SampledReply | None, large: SampledReply) -> bool | None:
    both = await sampler.scoring.by_vote([large.sample, *([ours.sample] if ours else [])])
    # Beside a short answer, the large model's prose is a lapse of its own.
    is_lapse = both.chains[0].answer is None and both.chains[-1].kind == Kind.SHORT_ANSWER
    if not both.chains[0].complete or is_lapse or both.unfinished:
        return None
    return any(len(candidate.samples) == 2 for candidate in both.candidates)


async def _recording(context: Context, sampler: Sampler, large: SampledReply) -> Json | None:
    small = sorted(
        (e for e in sampler.replies if e.reply and e.sample.source in sampler.pool),
        key=lambda e: sampler.pool.index(e.sample.source),
    )
    if not (small and context.request.question):
        return None
    *samples, reference = await as_recorded(sampler, [each.recorded() for each in (*small, large)])
    return {
        "id": context.caller.id,
        "question": context.request.question,
        "small": samples,
        "large": [reference],
    }
