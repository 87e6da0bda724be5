"""What always-large would have said: audits and shadow mode, both after the client has its reply."""

import time
from collections import Counter

from allroads.backends import UpstreamError
from allroads.engine.bypass import large_attempts
from allroads.engine.calls import total_cost
from allroads.engine.deliberation import Deliberation, Ruling
from allroads.engine.drafts import Draft, Drafting
from allroads.engine.request import ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.schema import Json
from allroads.state import Audit


def every_sample(route: Route, count: int | None = None) -> tuple[str, ...]:
    """The pool in turn: the policy's most, but at least every member and two, to give tuning a choice."""
    pool = route.settings.sample
    count = count or max(route.rules.samples.bounds(len(pool))[1], len(pool), 2)
    return tuple(pool[turn % len(pool)] for turn in range(count))


async def read_large(request: ChatRequest, route: Route, model: str, reply: Json) -> Draft:
    return (await Drafting(request, route.rules, with_steps=False).read(model, reply))[0]


async def ask_large(routing: Routing, deliberation: Deliberation, request: ChatRequest) -> Draft:
    """Raises the first model's error if all fail."""
    errors = []
    for name, body in large_attempts(routing, deliberation.route, request):
        try:
            single = {key: value for key, value in body.items() if key != "n"}
            reply = await deliberation.calls.complete(routing.models[name], single, "audit")
        except UpstreamError as error:
            errors.append(error)
        else:
            return await read_large(request, deliberation.route, name, reply)
    raise errors[0]


async def audit(
    decision_id: str,
    routing: Routing,
    request: ChatRequest,
    deliberation: Deliberation,
    ruling: Ruling,
    large: Draft | None,
    *,
    every: bool = True,
) -> Audit:
    """Compare the ruling with the large model's reply, which is asked for unless it is given."""
    calls, sampler, route = deliberation.calls, deliberation.sampler, deliberation.route
    already_made, served_large = len(calls.made), large is not None and ruling.action == "escalate"
    if every and not ruling.assessment.open_ended:
        missing = Counter(every_sample(route)) - Counter(d.sample.source for d in sampler.drafts if d.reply)
        await sampler.draw(
            list(missing.elements()), calls, calls.allowance.deadline, purpose="audit", patient=True
        )
    try:
        large = large or await ask_large(routing, deliberation, request)
    except UpstreamError:
        large = None

    agrees = recording = large_cost = None
    if large:
        if (await deliberation.scoring.by_vote([large.sample])).leader:
            served = ruling.draft
            agrees = served_large or bool(
                served and await deliberation.scoring.same(served.sample, large.sample)
            )
        if price := routing.models[large.sample.source].price:
            large_cost = price.of(large.tokens("prompt"), large.tokens("completion"))
        small = sorted(
            (d for d in sampler.drafts if d.reply), key=lambda d: route.settings.sample.index(d.sample.source)
        )
        if every and small and request.question and routing.config.log.text:
            recording = {
                "id": decision_id,
                "question": request.question,
                "small": [draft.recorded() for draft in small],
                "large": [large.recorded()],
            }
    return Audit(
        id=decision_id,
        time=time.time(),
        route=route.name,
        agrees=agrees,
        cost_usd=total_cost(calls.made[already_made:]),
        large_cost_usd=large_cost,
        recording=recording,
    )
