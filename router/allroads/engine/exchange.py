"""One chat request, from its body to its reply and its entry in the log."""

import random
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace

from allroads.backends import UpstreamError
from allroads.backends.faults import broken
from allroads.backends.shapes import Assembler, as_chunks, has_output, is_blank
from allroads.confidence.samples import Assessment, Sample
from allroads.engine.accounts import Account
from allroads.engine.aftermath import Aftermath
from allroads.engine.budgets import Pressure, wallet_for
from allroads.engine.bypass import Direct, find_bypass, large_attempts
from allroads.engine.calls import Call, Purpose, calls_for, joined
from allroads.engine.deliberation import Deliberation, Ruling
from allroads.engine.drafts import Draft
from allroads.engine.overrides import overridden
from allroads.engine.relay import Relay
from allroads.engine.request import Caller, ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.engine.services import Services
from allroads.errors import RequestError
from allroads.schema import Json

# Of the time left, for one sample, where the policy drew none and the large model stalls.
_FALLBACK_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Outcome:
    reply: Json
    report: Json
    samples: list[Sample]
    assessment: Assessment
    calls: list[Call]


class Exchange:
    """Call `complete` or `stream`, once. Cancelling either cancels every upstream call."""

    def __init__(
        self, services: Services, routing: Routing, body: Json, caller: Caller, *, shadow: bool
    ) -> None:
        self.request = ChatRequest(body)
        self._started = time.monotonic()
        self._services = services
        self._routing = routing
        self._caller = caller
        self._calls = calls_for(routing, caller, services.observer)
        target = routing.find(self.request.model)
        self._name = target.name
        self._route = target if isinstance(target, Route) else None
        self._is_shadow = shadow and self._route is not None and self._route.settings.shadow
        self._wants_steps = False
        if self._route and self.request.options:
            self._route, self._wants_steps = overridden(self._route, self.request.options)
        if self._route and self.request.choices > (most := routing.config.limits.max_choices):
            raise RequestError(400, f"n can be at most {most} for a route (limits.max_choices).", param="n")
        self._wallet = wallet_for(services.store, self._route, caller)
        self._pressure = self._wallet.pressure(can_economise=self._route is not None)
        self._deliberation: Deliberation | None = None
        self._ruling = Ruling("bypass", "the request names a model")
        self._served_by = ""
        self._step_scores: Json = {}
        self._errors: list[UpstreamError] = []

    @property
    def report(self) -> Json | None:
        """The `allroads` object so far. None until it is known which model answers."""
        return self._account().report() if self._served_by else None

    async def answer(self) -> Outcome:
        reply = await self.complete()
        account = self._account()
        return Outcome(reply, account.report(), account.samples, account.ruling.assessment, account.calls)

    async def complete(self) -> Json:
        reply = None
        try:
            for name, body, deadline in self._in_turn(await self._plan()):
                ask = self._calls.several if self._route else self._calls.complete
                try:
                    given = await ask(self._routing.models[name], body, self._purpose, deadline)
                    self._check_says_something(name, given)
                except UpstreamError as error:
                    self._errors.append(error)
                else:
                    reply, self._served_by = given, name
                    break
            reply = reply or await self._small_reply()
            return self._decorated({**reply, "usage": self._usage(reply["usage"])})
        finally:
            self._finish(reply)

    async def stream(self) -> AsyncGenerator[Json]:
        relay = Relay(self.request.choices)
        if self._route and self.request.choices > 1:
            whole = await self.complete()
            for chunk in as_chunks(whole):
                if forwarded := relay.forward(chunk):
                    yield forwarded
            usage = whole["usage"]
        else:
            assembler, small = Assembler(), None
            try:
                async with aclosing(self._live(await self._plan(), assembler)) as chunks:
                    async for chunk in chunks:
                        if forwarded := relay.forward(chunk):
                            yield forwarded
                if not self._served_by:
                    small = await self._small_reply()
                    for chunk in as_chunks(small):
                        if forwarded := relay.forward(chunk):
                            yield forwarded
            finally:
                self._finish(small or (assembler.completion(self._served_by) if assembler.usage else None))
            usage = self._usage(small["usage"] if small else assembler.usage or {})
        for chunk in relay.close(self._decorated, usage if self.request.wants_usage else None):
            yield chunk

    async def _live(self, attempts: list[tuple[str, Json]], assembler: Assembler) -> AsyncGenerator[Json]:
        """The stream of the first model that gets as far as a token. After that there is no falling back."""
        for name, body, deadline in self._in_turn(attempts):
            chunks = self._calls.stream(self._routing.models[name], body, self._purpose, deadline, assembler)
            try:
                held: list[Json] = []
                async with aclosing(chunks):
                    async for chunk in chunks:
                        if not (self._served_by or any(map(has_output, chunk["choices"]))):
                            held.append(chunk)
                            continue
                        self._served_by = name
                        while held:
                            yield held.pop(0)
                        yield chunk
                if held:
                    self._check_says_something(name, assembler.completion(name))
                    self._served_by = name
                    for chunk in held:
                        yield chunk
                return
            except UpstreamError as error:
                if self._served_by:
                    raise
                self._errors.append(error)
                assembler.clear()

    def _check_says_something(self, name: str, reply: Json) -> None:
        """An empty reply may be meant, but not to a question that the samples could answer."""
        if self._ruling.assessment.leader and all(map(is_blank, reply["choices"])):
            raise broken(f"model '{name}': the reply is empty")

    async def _plan(self) -> list[tuple[str, Json]]:
        """Do the small models' part. Gives the calls to try for the reply, or none to serve a sample."""
        route, request = self._route, self.request
        if route is None:
            return [(self._name, request.body)]
        direct = find_bypass(self._routing, route, request, self._caller, self._services.signers)
        if direct is None and self._is_shadow and self._pressure != Pressure.SPENT:
            direct = Direct(large_attempts(self._routing, route, request), "shadow")
        if direct:
            self._ruling = Ruling("bypass", direct.reason)
            if self._pressure != Pressure.SPENT:
                return direct.attempts
            if not (small := [attempt for attempt in direct.attempts if attempt[0] in route.settings.sample]):
                self._wallet.pressure(can_economise=False)
            return small or direct.attempts
        self._deliberation = Deliberation(self._services, self._routing, route, request, self._calls)
        self._ruling = await self._deliberation.run(self._pressure)
        if self._wants_steps:
            self._step_scores = await self._deliberation.scoring.step_scores(self._ruling.assessment)
        return large_attempts(self._routing, route, request) if self._ruling.action == "escalate" else []

    def _in_turn(self, attempts: list[tuple[str, Json]]) -> Iterator[tuple[str, Json, float]]:
        """Each attempt with its deadline, which leaves half the time for the ones after it."""
        allowance, deliberation = self._calls.allowance, self._deliberation
        kept_last = _FALLBACK_SHARE if deliberation and not deliberation.sampler.drafts else 0
        for turn, (name, body) in enumerate(attempts, 1):
            kept = 0.5 if turn < len(attempts) else kept_last
            yield name, body, allowance.deadline - kept * allowance.seconds_left

    @property
    def _purpose(self) -> Purpose:
        return "escalate" if self._ruling.action == "escalate" else "bypass"

    async def _small_reply(self) -> Json:
        deliberation, draft = self._deliberation, self._ruling.draft
        if deliberation and not deliberation.sampler.drafts:
            draft = await deliberation.fall_back()
        if deliberation is None or draft is None or draft.reply is None or (self._errors and draft.is_empty):
            drafts = deliberation.sampler.drafts if deliberation else []
            raise _most_telling(self._errors + [draft.error for draft in drafts if draft.error])
        self._ruling = replace(
            self._ruling, draft=draft, degraded=self._ruling.degraded or bool(self._errors)
        )
        reply = draft.reply if self.request.choices == 1 else await self._choices(deliberation, draft)
        self._served_by = draft.sample.source
        return reply

    async def _choices(self, deliberation: Deliberation, best: Draft) -> Json:
        """For `n` above 1: the best reply, then the other samples, the leading answer's first."""
        sampler, count = deliberation.sampler, self.request.choices

        def is_fit(draft: Draft) -> bool:
            return best.is_empty or not draft.is_empty

        if (missing := count - sum(1 for draft in sampler.drafts if draft.reply and is_fit(draft))) > 0:
            await sampler.draw(
                [best.sample.source] * missing, self._calls, self._calls.allowance.deadline, patient=True
            )
        ranked = [index for candidate in self._ruling.assessment.candidates for index in candidate.samples]
        others = (sampler.drafts[index] for index in dict.fromkeys([*ranked, *range(len(sampler.drafts))]))
        replies = [
            draft.reply
            for draft in (best, *(d for d in others if d is not best and is_fit(d)))
            if draft.reply
        ]
        replies = (replies * count)[:count]
        return joined(replies[0], [reply["choices"][0] for reply in replies], replies)

    def _account(self) -> Account:
        samples = self._deliberation.samples if self._deliberation else []
        return Account(self._caller, self._ruling, samples, self._served_by, list(self._calls.made))

    def _usage(self, served: Json) -> Json:
        server = self._routing.config.server
        usage = self._account().usage if server.usage == "total" else served
        cost = self._account().report()["cost_usd"] if server.usage_cost else None
        return usage if cost is None else {**usage, "cost": cost}

    def _decorated(self, reply: Json) -> Json:
        reply.pop("allroads", None)
        if self._routing.config.server.report:
            reply["allroads"] = self._account().report() | self._step_scores
        return reply

    def _finish(self, reply: Json | None) -> None:
        """Runs however the request ends, since a client that hangs up has still spent money."""
        self._wallet.charge(self._calls.made)
        if reply is None:
            return
        self._services.signers.remember(reply["choices"][0]["message"], self._served_by)
        aftermath = Aftermath(
            self._services, self._routing, self.request, self._account(), reply, self._started
        )
        route = self._route
        chosen = bool(route and not self._pressure and random.random() * 100 < route.settings.audit_percent)
        if route and self._ruling.reason == "shadow":
            self._services.background.start(aftermath.shadow(route, self._wallet, audited=chosen))
            return
        aftermath.record(self._name, route, self._deliberation)
        if route and route.learns and self._deliberation and chosen:
            self._services.background.start(aftermath.audit(self._deliberation, self._wallet))


def _most_telling(errors: list[UpstreamError]) -> UpstreamError:
    """The large model's error comes first. But one that says when to come back beats one that does not."""
    waits = [error for error in errors if error.retry_after is not None and error.code != "circuit_open"]
    return errors[0] if errors[0].status < 500 or not waits else waits[0]
