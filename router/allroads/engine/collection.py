"""Every reply that a recording needs for one question, whatever the policy would have asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from allroads.engine.audit import ask_large, every_sample
from allroads.engine.deliberation import Deliberation
from allroads.engine.drafts import Draft
from allroads.engine.request import ChatRequest
from allroads.engine.routes import Routing
from allroads.schema import Json


@dataclass(frozen=True, slots=True)
class Collected:
    """Replies in the recording's format."""

    samples: list[Json]
    large: Json
    reflections: dict[str, Json]


async def collect(
    routing: Routing,
    deliberation: Deliberation,
    request: ChatRequest,
    reflect: Sequence[str],
    count: int | None,
) -> Collected:
    """Raises the error of any call that fails."""
    sampler, calls = deliberation.sampler, deliberation.calls
    await sampler.draw(every_sample(deliberation.route, count), calls, calls.allowance.deadline, patient=True)
    if error := next((draft.error for draft in sampler.drafts if draft.error), None):
        raise error
    reflections, by_feedback = {}, dict[str | None, Draft]()
    if reflect and (assessment := await deliberation.scoring.assess(deliberation.samples)).leader:
        served = assessment.leader.samples[0]
        for kind in reflect:
            feedback = await deliberation.scoring.feedback(assessment, served) if kind == "step" else None
            # With no step to name, the two kinds are one prompt.
            if feedback not in by_feedback:
                by_feedback[feedback] = await deliberation.reflect(sampler.drafts[served], feedback)
            reflections[kind] = by_feedback[feedback].recorded() | {"feedback": feedback}
    large = await ask_large(routing, deliberation, request)
    return Collected([draft.recorded() for draft in sampler.drafts], large.recorded(), reflections)
