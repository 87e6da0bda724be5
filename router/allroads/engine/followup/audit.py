"""Comparing a policy's answer with the large model's, after the client has its reply."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from allroads.confidence.samples import Kind
from allroads.engine.context import Context
from allroads.engine.followup.capture import as_recorded, ask_large, every_sample, with_verdicts
from allroads.engine.followup.grader import Grade, GraderVerdict, grade
from allroads.engine.outcome import Decision, Outcome
from allroads.engine.request.routes import Route
from allroads.engine.sampling.replies import SampledReply
from allroads.engine.sampling.sampler import Sampler
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.policy.protocol import Action
from allroads.schema import Json


class Findings(NamedTuple):
    agrees: bool | None = None
    """None where the large model failed or gave no answer, or the comparison did not finish."""
    verdict: GraderVerdict | None = None
    """Where the grader was asked about the policy's reply."""
    asked: SampledReply | None = None
    """The large model's reply, unless the client had it already."""
    recording: Json | None = None
    served: tuple[str, int | str] | None = None
    """Where in the recording the client's reply is."""

    @property
    def worse(self) -> bool | None:
        return None if self.agrees is None else not (self.agrees or self.verdict == "not_worse")


async def compare(
    context: Context,
    route: Route,
    sampler: Sampler,
    decision: Decision,
    served: Outcome,
    *,
    with_all_samples: bool,
) -> Findings:
    is_recorded = with_all_samples and context.routing.config.log.text
    if with_all_samples and not (
        decision.assessment.open_ended and route.policy_settings.open_ended != "check"
    ):
        await _draw_the_rest(route, sampler, is_recorded)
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
    agrees = await _agree(sampler, ours, large, has_grader=bool(route.settings.grader))

    # The policy's reply comes first. A recording needs a verdict on every other one too.
    cheap = [ours] if ours and ours is not large and (is_recorded or agrees is False) else []
    cheap += [each for each in sampler.replies if is_recorded and each.reply and each is not ours]
    grades = [Grade()] * len(cheap)
    if cheap and (grader := route.settings.grader):
        grades = await grade(context, grader, sampler.scoring, large.sample, [each.sample for each in cheap])
    verdict = grades[0].verdict if ours and agrees is False and grades[0].has_answer else None
    if not is_recorded:
        return Findings(agrees, verdict, asked)
    clients = served.served_samples[0] if served.served_samples else large
    return Findings(
        agrees, verdict, asked, *await _recording(context, route, sampler, [*cheap, large], grades, clients)
    )


async def _draw_the_rest(route: Route, sampler: Sampler, is_recorded: bool) -> None:
    """With the signals that the policy has asked for, so that it can be tuned on them again."""
    wanted = Counter([*every_sample(route), *(sampler.able_rungs if is_recorded else ())])
    missing = wanted - Counter(each.sample.source for each in sampler.replies if each.reply)
    await sampler.draw_all(list(missing.elements()), Purpose.AUDIT, logprobs=sampler.wants_logprobs)
    if is_recorded and sampler.self_checking:
        await sampler.check(sampler.self_checking)


async def _agree(
    sampler: Sampler, ours: SampledReply | None, large: SampledReply, *, has_grader: bool
) -> bool | None:
    both = await sampler.scoring.by_vote([large.sample, *([ours.sample] if ours else [])])
    # Beside a short answer, the large model's prose is a lapse of its own, which only a grader can weigh.
    is_lapse = both.chains[0].answer is None and both.chains[-1].kind == Kind.SHORT_ANSWER
    if not both.chains[0].complete or (is_lapse and not has_grader) or both.unfinished:
        return None
    return any(len(candidate.samples) == 2 for candidate in both.candidates)


async def _recording(
    context: Context,
    route: Route,
    sampler: Sampler,
    replies: Sequence[SampledReply],
    grades: Sequence[Grade],
    clients: SampledReply,
) -> tuple[Json | None, tuple[str, int | str] | None]:
    """A row, and the place in it of the client's reply. `replies` end with the large model's."""
    recorded = with_verdicts(await as_recorded(sampler, [e.recorded() for e in replies]), [*grades, Grade()])
    by_identity = dict(zip(map(id, replies), recorded, strict=True))
    drawn = {
        role: [
            e for name in dict.fromkeys(names) for e in sampler.replies if e.reply and e.sample.source == name
        ]
        for role, names in (("small", sampler.pool), ("middle", sampler.ladder))
    } | {"large": [replies[-1]]}
    if not drawn["small"]:
        return None, None
    row: Json = {
        "version": 2,
        "id": context.caller.id,
        "tag": context.caller.tag,
        "request": context.request.body,
        **{role: [by_identity[id(each)] for each in own] for role, own in drawn.items()},
        "setup": _setup(context, route, sampler),
    }
    places: dict[int, tuple[str, int | str]] = {
        id(each): (role, index) for role, own in drawn.items() for index, each in enumerate(own)
    }
    if id(replies[0]) not in places:
        kind = route.policy_settings.reflection.feedback
        row["reflections"], places[id(replies[0])] = {kind: recorded[0]}, ("reflections", kind)
    return row, places.get(id(clients))


def _setup(context: Context, route: Route, sampler: Sampler) -> Json:
    settings = route.settings
    names = filter(None, (*settings.sample, *settings.ladder, settings.escalate_to[0], settings.grader))
    return {
        "models": {name: context.routing.models[name].settings.model for name in names},
        "samples": len(every_sample(route)),
        "prompt": route.policy_settings.prompt,
        "temperature": route.policy_settings.temperature,
        "ladder": settings.ladder,
        "grader": settings.grader,
    }
