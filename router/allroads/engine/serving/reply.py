"""Reading the reply that is served, whichever model wrote it: for its answer, and for its form."""

from collections.abc import Sequence
from dataclasses import replace

from allroads.confidence.samples import Sample, calls_in
from allroads.engine.context import Context
from allroads.engine.outcome import Outcome, answer_in
from allroads.engine.sampling.replies import UNFINISHED
from allroads.engine.sampling.scoring import RequestScorer
from allroads.models.replies.parse import Choice
from allroads.policy.settings import PolicySettings

_DEFAULT_RULES = PolicySettings()


async def read_served(context: Context, outcome: Outcome, choices: Sequence[Choice]) -> None:
    """Set the outcome's answer, and mark it as degraded if a choice is unfit for its client.

    A server, or litellm on the way to it, may ignore a `tool_choice` or a `response_format` without a word.
    """
    decision, sampler, request = outcome.decision, outcome.sampler, context.request
    assert decision
    if sampler and outcome.served_samples and (leader := decision.assessment.leader):
        if outcome.served_samples[0] is sampler.replies[leader.samples[0]]:
            outcome.answer = decision.answer
            return
    elif not (sampler or request.sets_a_form):
        return
    seconds = context.routing.config.limits.scoring_seconds
    rules = context.route.policy_settings if context.route else _DEFAULT_RULES
    scoring = RequestScorer(context.services.threads, seconds, request.asked, rules, None)
    read = await scoring.by_vote(
        [Sample(each.content, tool_calls=calls_in(each.tool_calls)) for each in choices]
    )
    if sampler and choices[0].finish_reason not in UNFINISHED:
        outcome.answer = answer_in(read.chains[0])
    is_for_a_program = request.sets_a_form or any(each.tool_calls for each in choices)
    is_empty = any(each.is_blank and (is_for_a_program or each.finish_reason == "length") for each in choices)
    if is_empty or (is_for_a_program and read.unfit):
        outcome.decision = replace(decision, degraded=True)
