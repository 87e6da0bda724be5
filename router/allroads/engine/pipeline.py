"""The life of a chat request: bypass, sample, score, decide, respond, record.

There is one path. A reply is a stream of events that ends with the whole reply, and where the client asked
for no stream, that last event is the only one. Every upstream call below goes through `context.calls`, which
reserves its cost in the budgets, makes it, and enters it in the request's ledger whatever becomes of it.
"""

import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, nullcontext
from dataclasses import replace

from allroads.engine import reporting
from allroads.engine.baseline_cost import BaselineCost
from allroads.engine.context import Context
from allroads.engine.followup import audit
from allroads.engine.money.budgets import BudgetError, SpendPriority
from allroads.engine.outcome import Decision, Outcome, by_budget
from allroads.engine.promise.check import PromiseCheck
from allroads.engine.promise.request import RequestPromise
from allroads.engine.request.routes import Route
from allroads.engine.sampling.decision import climb, reconsider
from allroads.engine.sampling.sampler import Sampler
from allroads.engine.serving.bypass import find_bypass, large_attempts
from allroads.engine.serving.failover import Failover, most_telling
from allroads.engine.serving.first_token import FirstTokenDeadline
from allroads.engine.serving.reply import read_served
from allroads.engine.tracing import current_span
from allroads.errors import RequestError
from allroads.models.errors import bad_reply_error
from allroads.models.replies.parse import Completion, Event
from allroads.policy.cascade import sample_until_decided
from allroads.policy.protocol import Action
from allroads.policy.reasons import ReasonCode
from allroads.state import DecisionRecord

ReplyCheck = Callable[[Completion], None]
"""Raises `RequestError` for a reply that the client's API cannot carry, so that it is logged as failed."""


async def run(context: Context, outcome: Outcome, check: ReplyCheck | None = None) -> AsyncGenerator[Event]:
    """Answer a request that has been checked and routed. `outcome` is filled in on the way.

    `Engine` logs those that it refuses before this. A hang-up closes this generator or cancels its task.
    Either cancels every call in flight, and each is in the ledger before the request is recorded.
    """
    span, pledge = context.start_span(), RequestPromise.of(context)
    try:
        # A spent budget refuses the request here, unless it allows one small call.
        context.budgets.check(SpendPriority.LAST_RESORT)

        # Bypass: a named model, a rule, shadow mode, or a request that the small models cannot take.
        outcome.decision = find_bypass(context)

        # With `first_token_seconds`, a stream's cascade runs against the clock.
        async with (None if outcome.decision else FirstTokenDeadline.of(context)) or nullcontext() as race:
            # Sample, score and decide.
            if outcome.decision is None and context.route:
                outcome.sampler = race.sampler if race else Sampler(context, context.route)
                # Under a promise, a cheap reply needs credit, and then to pass a coin toss.
                outcome.decision = pledge.before_sampling() if pledge else None
                if outcome.decision is None:
                    deciding = _decide(context, context.route, outcome.sampler)
                    decided = await (race.run(deciding) if race else deciding)
                    outcome.decision = pledge.after_sampling(decided) if pledge else decided

            # Respond.
            async with aclosing(_respond(context, outcome, race)) as events:
                async for event in events:
                    yield event
        if check and outcome.reply:
            check(outcome.reply)
        if context.wants_steps and outcome.sampler:
            outcome.step_scores = await outcome.sampler.scoring.step_scores(outcome.assessment)
    except BaseException as error:
        outcome.end_with(error)
        raise
    finally:
        # Record: answered, failed, refused or hung up on.
        _record(context, outcome, pledge)
        span.recorded(outcome.record, outcome.reply, outcome.error)


async def _decide(context: Context, route: Route, sampler: Sampler) -> Decision:
    """Accept a sample, have the small model review it, or escalate: up any ladder, to the large model."""
    if not context.budgets.allows(SpendPriority.REPLY):
        return by_budget(ReasonCode.BUDGET_SPENT)

    # The policy asks for waves of samples, each scored with those before it, until it has a verdict.
    # `eval` and `tune` run this same loop.
    concluded = await sample_until_decided(
        route.policy, route.policy_settings.open_ended, sampler, context.history
    )
    decision = Decision.of(concluded, sampler)
    sampler.tell_of_copies(decision.assessment)

    # Near its cap, a budget pays for no second opinion, unless there is no first one.
    if decision.action != Action.ACCEPT and not (
        decision.has_no_reply or context.budgets.allows(SpendPriority.OPTIONAL)
    ):
        return by_budget(ReasonCode.BUDGET_NEARLY_SPENT, decision)

    # Only a verdict that is acted on, by the route's own rules and in good health, moves later thresholds.
    if route.uses_own_policy and not sampler.was_hindered:
        concluded.learn()
        decision = replace(decision, learnt=concluded)

    if decision.action == Action.REFLECT:
        decision = await reconsider(route, sampler, decision)
    if decision.action != Action.ESCALATE:
        return decision
    if not route.settings.escalate_to:
        return replace(decision, action=Action.ACCEPT)
    # A tuned policy has already asked whichever rungs were worth their price.
    if not route.policy_settings.tuned:
        decision = await climb(sampler, decision)
    if decision.action == Action.ACCEPT:
        return decision
    return replace(decision, attempts=large_attempts(context, route))


async def _respond(
    context: Context, outcome: Outcome, race: FirstTokenDeadline | None
) -> AsyncGenerator[Event]:
    """The reply of the first model that answers a bypass or an escalation; otherwise the best sample.

    Once a stream has begun there is no failover: if it breaks, the request fails.
    """
    decision = outcome.decision
    assert decision
    if race:
        await race.cancel_needless_calls(decision)
    if race and race.opening and decision.reason.code == ReasonCode.RELEASED_EARLY:
        outcome.served_by = race.opening.source
        async for chunk in race.opening.chunks(with_logprobs=bool(context.request.body.get("logprobs"))):
            yield chunk
    failover = (race and race.early_call) or Failover.of(context, decision)
    async with aclosing(failover.events()) as events:
        async for event in events:
            outcome.served_by = failover.model
            yield event
    if race:
        # A client that has the large model's reply is not kept long for the check of a cheap one.
        await race.finish_opening(
            decision, context.routing.config.limits.straggler_seconds if failover.reply else None
        )
    if failover.reply:
        decision.settle(failover.reply)
    outcome.reply = reply = failover.reply or await _serve_sample(outcome, failover.errors)
    assert outcome.served_by
    context.services.signers.remember(reply.choices, outcome.served_by)
    await read_served(context, outcome, reply.choices)
    if not failover.reply:
        yield reply._replace(was_streamed=decision.reason.code == ReasonCode.RELEASED_EARLY)


async def _serve_sample(outcome: Outcome, errors: list[RequestError]) -> Completion:
    """An accepted sample or, marked as degraded, the best one after the large models have failed."""
    decision, sampler = outcome.decision, outcome.sampler
    if decision is None or sampler is None:
        raise most_telling(errors)
    # A policy or a budget may have drawn no samples.
    best = decision.best or await sampler.last_resort()
    # A reply that is in doubt never takes the place of a moderation refusal, such as a rung's.
    if errors and (refusal := next((error for error in sampler.errors if error.is_moderation), None)):
        raise refusal
    if best is None or (errors and best.is_blank):
        raise most_telling([*errors, *sampler.errors])
    if not (decision.assessment.leader or await sampler.fit([best])):
        problem = "No model's reply keeps to the request's tools or response_format."
        cause = "" if best.sample.usable else " It was cut off by the token limit or a filter."
        raise most_telling([*errors, bad_reply_error(problem + cause)])
    if errors and all(isinstance(error, BudgetError) for error in errors):
        decision = by_budget(
            ReasonCode.BUDGET_NEARLY_SPENT if decision.best else ReasonCode.BUDGET_SPENT, decision
        )
    is_broken = best.is_blank or not (best.sample.usable or decision.reason.code == ReasonCode.CUT_BY_CLIENT)
    outcome.decision = replace(decision, best=best, degraded=decision.degraded or bool(errors) or is_broken)
    outcome.served_samples = await sampler.choices(best, decision.assessment)
    outcome.served_by = best.sample.source
    return outcome.joined_samples()


def _record(context: Context, outcome: Outcome, pledge: RequestPromise | None) -> None:
    """Log the request with its ledger, before any work that could be dropped. Then audit it, by chance."""
    route, services = context.route, context.services
    always_large = BaselineCost(context, outcome)
    record = reporting.describe(context, outcome, always_large.estimate)
    is_drawn = False
    if (
        route
        and route.uses_own_policy
        and outcome.is_open_to_audit
        and context.budgets.allows(SpendPriority.OPTIONAL)
    ):
        # A shadow route compares every request. One that is also drawn gets all its samples.
        record.audit_chance = 1.0 if record.shadow else route.settings.audit_percent / 100
        is_drawn = random.random() * 100 < route.settings.audit_percent
        record.audited = is_drawn or record.shadow
    if pledge:
        pledge.close(outcome)
        record.chance_up = pledge.toss and round(pledge.toss.chance, 4)
    outcome.record = record = reporting.log_answer(services, record)
    wants_more = record.audited or (pledge and pledge.wants_review(outcome))
    if route and wants_more and services.background.has_room():
        services.background.start(_follow_up(context, route, outcome, always_large, record, is_drawn, pledge))
    else:
        _close(context, record, pledge)


async def _follow_up(
    context: Context,
    route: Route,
    outcome: Outcome,
    always_large: BaselineCost,
    record: DecisionRecord,
    is_drawn: bool,
    pledge: RequestPromise | None,
) -> None:
    """After the client has its reply, and on a ledger of its own: compare the policy with the large model."""
    served_call, context = context.calls.ledger.calls[-1], context.afterwards()
    race, decision = FirstTokenDeadline.of(context) if record.shadow else None, outcome.decision
    sampler = race.sampler if race else Sampler(context, route, after=outcome.sampler)
    assert decision and outcome.reply
    amended, found, span = record, None, current_span().follow_up(record)
    try:
        if pledge and pledge.wants_review(outcome):
            amended = replace(
                record,
                cheap_was_worse=await PromiseCheck(context, pledge, sampler, outcome).run(always_large),
            )
        if record.shadow:
            # The client got the large model's reply. This is what the policy would have done.
            deciding = _decide(context, route, sampler)
            decision = await (race.rehearse(deciding, served_call) if race else deciding)
            if sampler.were_refused or decision.reason.code in (
                ReasonCode.BUDGET_NEARLY_SPENT,
                ReasonCode.BUDGET_SPENT,
            ):
                return
            decision.settle(outcome.reply)
            amended = reporting.as_tried(record, context, outcome, decision, sampler)
            if race and amended.shadow_cost_usd is not None:
                amended.shadow_cost_usd += race.wasted_usd
        if record.audited:
            found = await audit.compare(context, route, sampler, decision, outcome, with_all_samples=is_drawn)
        if found and found.asked:
            # What the large model really took replaces our estimate, and corrects later ones.
            amended = replace(amended, large_cost_usd=always_large.measure(found.asked))
    finally:
        span.recorded(final := reporting.log_follow_up(context, record, amended, found))
        _close(context, final, pledge)


def _close(context: Context, record: DecisionRecord, pledge: RequestPromise | None) -> None:
    context.services.observer.closed(record)
    if pledge:
        pledge.account_for(record)
