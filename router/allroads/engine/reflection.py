"""The second look: the small model reviews its own answer."""

from dataclasses import replace

from allroads.backends import UpstreamError
from allroads.engine.budgets import BudgetError
from allroads.engine.outcome import Decision, Reflection, by_budget
from allroads.engine.prompts import review_request
from allroads.engine.routes import Route
from allroads.engine.sampling import Sampler
from allroads.policy.protocol import Action
from allroads.policy.reasons import Reason, Why


async def reconsider(route: Route, sampler: Sampler, decision: Decision) -> Decision:
    """The second reply is served, or the first if the review fails. The policy may escalate instead.

    Raises a moderation refusal, since the first reply is in doubt.
    """
    settings, assessment = route.rules.reflection, decision.assessment
    if decision.best is None or assessment.leader is None:
        return replace(decision, action=Action.ESCALATE)
    served = assessment.leader.samples[0]
    feedback = await sampler.scoring.feedback(assessment, served) if settings.feedback == "step" else None
    reflection = Reflection(served, review_request(feedback, sampler.form.prompt))
    try:
        second = await sampler.review(decision.best, feedback)
    except BudgetError:
        return by_budget(Why.BUDGET_NEARLY_SPENT, decision)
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
        return replace(decision, action=Action.ESCALATE, reason=Reason(Why.UNSUPPORTED_REFLECTION))
    return replace(decision, best=second) if is_whole else replace(decision, degraded=True)
