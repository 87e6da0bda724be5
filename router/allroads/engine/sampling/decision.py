"""A threshold policy's ladder: rungs are asked in turn, until one agrees with an earlier reply.

The second look: the small model reviews its own answer.
"""

from dataclasses import replace

from allroads.confidence.samples import Assessment
from allroads.engine.money.budgets import BudgetError
from allroads.engine.outcome import Decision, ReflectionResult, by_budget
from allroads.engine.request.routes import Route
from allroads.engine.sampling.prompts import review_request
from allroads.engine.sampling.sampler import Sampler
from allroads.models import UpstreamError
from allroads.policy.protocol import Action, Draw
from allroads.policy.reasons import Reason, ReasonCode


async def reconsider(route: Route, sampler: Sampler, decision: Decision) -> Decision:
    """The second reply is served, or the first if the review fails. The policy may escalate instead.

    Raises a moderation refusal, since the first reply is in doubt.
    """
    settings, assessment = route.policy_settings.reflection, decision.assessment
    if decision.best is None or assessment.leader is None:
        return replace(decision, action=Action.ESCALATE)
    served = assessment.leader.samples[0]
    feedback = await sampler.scoring.feedback(assessment, served) if settings.feedback == "step" else None
    reflection = ReflectionResult(served, review_request(feedback, sampler.form.prompt))
    try:
        second = await sampler.review(decision.best, feedback)
    except BudgetError:
        return by_budget(ReasonCode.BUDGET_NEARLY_SPENT, decision)
    except UpstreamError as error:
        if error.is_moderation:
            raise
        return replace(decision, degraded=True, reflection=reflection)
    decision = replace(decision, reflection=reflection._replace(reply=second.sample))
    together = await sampler.scoring.by_vote([*sampler.samples, second.sample])
    reflected, position = together.chains[-1], len(together.chains) - 1
    is_whole = reflected.answer is not None
    is_supported = any(position in each.samples[1:] for each in together.candidates)
    if settings.escalate_unsupported and route.settings.escalate_to and not is_supported:
        return replace(decision, action=Action.ESCALATE, reason=Reason(ReasonCode.UNSUPPORTED_REFLECTION))
    return replace(decision, best=second) if is_whole else replace(decision, degraded=True)


async def climb(sampler: Sampler, escalation: Decision) -> Decision:
    """Accepts a rung's reply, or leaves the escalation with the highest rung's reply to fall back on."""
    if escalation.reason.code == ReasonCode.OPEN_ENDED:
        # The policy has said that agreement between such replies is not to be trusted.
        return escalation
    rungs, read = sampler.able_rungs, escalation.assessment
    for rung in rungs:
        could_agree = rung != rungs[-1] or any(chain.complete for chain in read.chains)
        if not (could_agree and sampler.may_draw_more):
            break
        await sampler.draw(Draw((rung,)))
        if (error := sampler.replies[-1].error) and error.is_moderation:
            # Whether to answer is then for the large model to say.
            break
        if not sampler.replies[-1].reply:
            continue
        read, place = await sampler.scoring.by_vote(sampler.samples), len(sampler.replies) - 1
        if not (own := next((each for each in read.candidates if place in each.samples), None)):
            # Prose that stands alone is no candidate, but it beats samples that have no answer.
            if read.chains[place].complete and not escalation.assessment.leader:
                escalation = replace(escalation, best=sampler.replies[place])
            continue
        if len(own.samples) > 1:
            return replace(
                escalation,
                action=Action.ACCEPT,
                reason=Reason(ReasonCode.RUNG_AGREES),
                assessment=_led_by(place, read),
                best=sampler.replies[place],
            )
        # The confidence that is reported stays the one that the thresholds saw.
        candidates = (*escalation.assessment.candidates, own)
        assessment = replace(escalation.assessment, chains=read.chains, candidates=candidates)
        escalation = replace(escalation, assessment=assessment, best=sampler.replies[place])
    return escalation


def _led_by(place: int, read: Assessment) -> Assessment:
    own, *rivals = sorted(read.candidates, key=lambda each: place not in each.samples)
    leader = replace(own, samples=tuple(sorted(own.samples, key=lambda index: index != place)))
    # The field that is named is one in which the first two of the vote differ.
    differs_in = read.differs_in if own in read.candidates[:2] else None
    return replace(read, candidates=(leader, *rivals), differs_in=differs_in)
