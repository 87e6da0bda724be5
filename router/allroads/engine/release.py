"""Whether a route's policy lets a cheap reply go to the client unchecked, by its prompt and its opening."""

from dataclasses import replace

from allroads.confidence.samples import OPEN_ENDED, Kind, Sample
from allroads.engine.context import Context
from allroads.engine.routes import Route
from allroads.engine.sampling import Sampler
from allroads.policy.tuned.policy import TunedPolicy
from allroads.signals.base import Drawn
from allroads.usage import Usage


def could_release(context: Context, route: Route) -> bool:
    """Never a reply that a program will parse, or the working of an answer that could be compared."""
    asked, rules = context.request.asked, route.rules
    is_allowed = rules.open_ended == "accept" or (rules.open_ended == "check" and rules.tuned is not None)
    has_a_form = asked.offers_tools or context.request.sets_a_form or rules.answer_pattern
    has_an_answer = asked.question.is_closed and not asked.question.wants_writing
    return is_allowed and rules.prompt == "as_is" and not (has_a_form or has_an_answer)


async def may_release(context: Context, route: Route, opening: Sample) -> bool:
    # A sampler of its own, since the cascade's may be scoring on another thread.
    sampler = Sampler(context, route)
    read = await sampler.scoring.assess([opening])
    if (kind := read.chains[0].kind) not in OPEN_ENDED:
        return False
    if route.rules.open_ended == "accept":
        # Until its last line, the way to a short answer reads as prose too.
        return kind != Kind.PROSE or context.request.asked.question.wants_prose
    assert isinstance(route.policy, TunedPolicy)
    seen = replace(await sampler.score(), assessment=read, replies=(Drawn(opening.source, Usage()),))
    return route.policy.accepts_opening(seen, context.history)
