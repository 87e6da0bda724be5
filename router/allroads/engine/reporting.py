"""What is said of a request, from its outcome and its ledger: to its client, and in the decision log."""

import re
import time
from dataclasses import asdict, replace

from allroads.confidence.samples import Sample
from allroads.engine.context import Context, Services
from allroads.engine.feedback import how_to_grade
from allroads.engine.followup.audit import Findings
from allroads.engine.money.calls import Calls
from allroads.engine.outcome import Decision, Outcome
from allroads.engine.request.parse import Caller
from allroads.engine.sampling.sampler import Sampler
from allroads.logs import log
from allroads.policy.protocol import Action
from allroads.prices import cost_of
from allroads.schema import Json
from allroads.state import AuditRecord, DecisionRecord
from allroads.wire import dumps

_FIELD_NAME = re.compile(r"[a-z][A-Za-z_]{0,40}(?:[. ][a-z][A-Za-z_]{0,40}){0,5}")


def report(context: Context, outcome: Outcome) -> Json | None:
    """The `allroads` object. None until it is known which model answers."""
    if not ((decision := outcome.decision) and outcome.served_by):
        return None
    ledger = context.calls.ledger
    return {
        "id": context.caller.id,
        "action": decision.action.value,
        "confidence": decision.confidence,
        "answer": outcome.answer,
        "compared_as": decision.compared_as and decision.compared_as.value,
        "differs_in": decision.differs_in,
        "samples": outcome.sampler.drawn if outcome.sampler else 0,
        "served_by": outcome.served_by,
        "cost_usd": ledger.cost_usd and round(ledger.cost_usd, 12),
        "cost_estimated": ledger.estimated_usd > 0,
        "degraded": decision.degraded,
        "reason": decision.reason.phrase
        + (f", differing in {decision.differs_in}" if decision.differs_in else ""),
        "usage": ledger.usage.to_json(),
    }


def new_record(caller: Caller, name: str, calls: Calls | None, outcome: Outcome) -> DecisionRecord:
    """For a request of any kind. It has no `calls` if it was refused on sight."""
    record = DecisionRecord(
        id=caller.id,
        time=time.time(),
        route=name,
        client=caller.client,
        tag=caller.tag,
        status=outcome.status,
        error=outcome.error and outcome.error[0],
        served_by=outcome.served_by,
        samples=outcome.sampler.drawn if outcome.sampler else 0,
        rungs=outcome.sampler.rungs_asked if outcome.sampler else 0,
    )
    if outcome.decision:
        _set_decision(record, outcome.decision)
    if calls:
        ledger, usage = calls.ledger, calls.ledger.usage
        record.prompt_tokens, record.completion_tokens = usage.prompt, usage.completion
        record.cost_usd, record.estimated_usd, record.calls = (
            ledger.cost_usd,
            ledger.estimated_usd,
            ledger.to_json(),
        )
        record.latency_ms = round(1000 * (time.monotonic() - calls.started), 2)
    return record


def describe(context: Context, outcome: Outcome, always_large_usd: float | None) -> DecisionRecord:
    """A chat request, as one that is open to no audit."""
    record = new_record(context.caller, context.name, context.calls, outcome)
    record.policy_id = context.route.policy_id if context.route else None
    record.large_cost_usd, record.shadow = always_large_usd, outcome.is_shadow
    if outcome.is_routed:
        record.audit_chance = 0.0
        _set_saving(record)
    if context.routing.config.log.text:
        record.text = text_of(context, outcome)
    return record


def text_of(context: Context, outcome: Outcome) -> Json:
    served, request = outcome.reply and outcome.reply.first, context.request.asked.to_json()
    return {
        "question": context.request.question,
        "request": request,
        "request_is_abridged": request["messages"] != context.request.messages,
        "reply": served
        and (served.content or (dumps(served.tool_calls).decode() if served.tool_calls else "")),
        "error": outcome.error and outcome.error[1],
        "grading": served and how_to_grade(context, served),
        **_deliberation(outcome.decision, outcome.sampler),
    }


def as_tried(
    record: DecisionRecord, context: Context, served: Outcome, decision: Decision, sampler: Sampler
) -> DecisionRecord:
    """A shadow request, with what its policy has just decided and what that would have cost."""
    tried = replace(
        record,
        samples=sampler.drawn,
        rungs=sampler.rungs_asked,
        shadow_cost_usd=context.calls.ledger.cost_usd,
    )
    _set_decision(tried, decision)
    if tried.text:
        tried.text = tried.text | _deliberation(decision, sampler)
    if decision.action == Action.ESCALATE and tried.shadow_cost_usd is not None:
        assert served.reply and served.served_by
        # A large model that is seldom called may have nothing in its cache.
        price, usage = context.routing.models[served.served_by].price, served.reply.usage._replace(cached=0)
        tried.shadow_cost_usd = tried.shadow_cost_usd + cost_of(usage, price) if price else None
    return tried


def log_answer(services: Services, record: DecisionRecord) -> DecisionRecord:
    """Gives the record as the store keeps it."""
    services.observer.ended(record)
    log.info(
        "decided",
        route=record.route,
        status=record.status,
        action=record.action,
        confidence=record.confidence,
        samples=record.samples,
        served_by=record.served_by,
        degraded=record.degraded,
        cost_usd=record.cost_usd,
        latency_ms=record.latency_ms,
    )
    return services.store.log(record)


def log_follow_up(
    context: Context, logged: DecisionRecord, amended: DecisionRecord, found: Findings | None
) -> DecisionRecord:
    """`context` is the follow-up's own. There are no findings where it was cut short."""
    ledger, found = context.calls.ledger, found or Findings()
    final = replace(
        amended,
        agrees=found.agrees,
        worse=found.worse,
        verdict=found.verdict,
        audit_cost_usd=ledger.cost_usd,
        estimated_usd=amended.estimated_usd + ledger.estimated_usd,
        calls=(*amended.calls, *(call | {"after_reply": True} for call in ledger.to_json())),
    )
    if final.text and found.asked:
        final.text = final.text | {"audit_reply": _stored(found.asked.sample)}
    _set_saving(final)
    audit = AuditRecord(
        id=final.id, time=final.time, route=final.route, recording=found.recording, served=found.served
    )
    context.services.store.amend(logged, final, audit if final.audited else None)
    return final


def _set_decision(record: DecisionRecord, decision: Decision) -> None:
    record.action, record.degraded, record.confidence = (
        decision.action,
        decision.degraded,
        decision.confidence,
    )
    record.reason = decision.reason.phrase
    record.reason_code, record.reason_value = decision.reason
    record.cut_off = decision.cut_off
    record.compared_as = decision.compared_as
    # A key can be a user's data, such as an address, so only what looks like a field's name is kept.
    record.differs_in = decision.differs_in if _FIELD_NAME.fullmatch(decision.differs_in or "") else None
    record.votes = (
        tuple(len(candidate.samples) for candidate in decision.assessment.candidates)
        if decision.confidence is not None
        else ()
    )


def _set_saving(record: DecisionRecord) -> None:
    """The one savings figure is the sum of these."""
    large, cost, audit = record.large_cost_usd, record.cost_usd, record.audit_cost_usd
    record.saved_usd = None if large is None or cost is None or audit is None else large - cost - audit


def _deliberation(decision: Decision | None, sampler: Sampler | None) -> Json:
    candidates = decision.assessment.candidates if decision and decision.confidence is not None else ()
    replies, reflection = sampler.replies if sampler else [], decision and decision.reflection
    return {
        "answer": decision and decision.answer,
        "answers": [candidate.to_json() for candidate in candidates],
        "samples": [_stored(each.sample) for each in replies],
        "best": next((i for i, each in enumerate(replies) if decision and each is decision.best), None),
        "reflection": reflection
        and reflection._asdict() | {"reply": reflection.reply and _stored(reflection.reply)},
    }


def _stored(sample: Sample) -> Json:
    return asdict(sample) | {"tool_calls": [*map(list, sample.tool_calls)]}
