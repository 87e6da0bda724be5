"""A threshold policy's ladder: rungs are asked in turn, until one agrees with an earlier reply."""

from dataclasses import replace

from allroads.confidence.samples import Assessment
from allroads.engine.outcome import Decision
from allroads.engine.sampling import Sampler
from allroads.policy.protocol import Action, Draw
from allroads.policy.reasons import Reason, Why


async def climb(sampler: Sampler, escalation: Decision) -> Decision:
    """Accepts a rung's reply, or leaves the escalation with the highest rung's reply to fall back on."""
    if escalation.reason.code == Why.OPEN_ENDED:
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
                reason=Reason(Why.RUNG_AGREES),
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
