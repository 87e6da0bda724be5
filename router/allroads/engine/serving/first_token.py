"""A first token on time: the cascade runs against the clock, with the large model as its backstop.

Whether a route's policy lets a cheap reply go to the client unchecked, by its prompt and its opening.
"""

import asyncio
import math
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self

from allroads.confidence.samples import OPEN_ENDED, Kind, Sample
from allroads.engine.context import Context
from allroads.engine.money.ledger import Call
from allroads.engine.outcome import Decision
from allroads.engine.request.routes import Route
from allroads.engine.sampling.early_stream import EarlyStream
from allroads.engine.sampling.replies import SampledReply
from allroads.engine.sampling.sampler import Sampler
from allroads.engine.serving.bypass import large_attempts
from allroads.engine.serving.failover import Failover
from allroads.models import UpstreamError
from allroads.policy.protocol import Action
from allroads.policy.reasons import Reason, ReasonCode
from allroads.policy.signals.base import SampleCall
from allroads.policy.tuned.policy import TunedPolicy
from allroads.prices import cost_of
from allroads.usage import Usage


def could_release(context: Context, route: Route) -> bool:
    """Never a reply that a program will parse, or the working of an answer that could be compared."""
    asked, rules = context.request.asked, route.policy_settings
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
    if route.policy_settings.open_ended == "accept":
        # Until its last line, the way to a short answer reads as prose too.
        return kind != Kind.PROSE or context.request.asked.question.wants_prose
    assert isinstance(route.policy, TunedPolicy)
    seen = replace(await sampler.score(), assessment=read, replies=(SampleCall(opening.source, Usage()),))
    return route.policy.accepts_partial_reply(seen, context.history)


# Samples that come at once are not worth a large call, however slow the large model is.
_HEAD_START_SECONDS = 0.1
_LOOK_AGAIN_SECONDS = 0.02
_OPENING_CHARS = 400


class FirstTokenDeadline:
    """One streamed request on a route with `first_token_seconds`. Leaving it ends all its calls."""

    def __init__(self, context: Context, route: Route, seconds: float) -> None:
        self.opening = EarlyStream() if could_release(context, route) else None
        self.sampler = Sampler(context, route, opening=self.opening)
        self.early_call: Failover | None = None
        self.wasted_usd = 0.0
        """In shadow mode, what an early call that was not needed would have cost."""
        self._context, self._route = context, route
        self._reason = Reason(ReasonCode.FIRST_TOKEN_DUE, seconds)
        # A client can switch escalation off.
        self._attempts = (
            large_attempts(context, route) if route.uses_own_policy or route.policy_settings.escalates else ()
        )
        self._large = context.routing.models[self._attempts[0][0]] if self._attempts else None
        self._lead = self._large and self._large.sizes.first_token_seconds(
            context.request.most_prompt_tokens, thinking_counts=context.caller.sees_thinking
        )
        self._due = context.calls.started + seconds
        head_start = max(_HEAD_START_SECONDS, seconds - (self._lead or seconds))
        self._large_starts = min(self._due, context.calls.started + head_start)
        self._asked_large_at: float | None = None
        self._is_released = False
        self._shadowed: Call | None = None
        self._judged: tuple[str, bool] = "", False
        self._endings = AsyncExitStack()
        if self.opening:
            self._endings.push_async_callback(self.opening.close)

    @classmethod
    def of(cls, context: Context) -> "FirstTokenDeadline | None":
        seconds = context.route and context.route.settings.first_token_seconds
        # Several choices are not streamed as they come.
        if context.route and seconds and context.request.stream and context.request.choices == 1:
            return cls(context, context.route, seconds)
        return None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._endings.aclose()

    async def run(self, deciding: Coroutine[Any, Any, Decision]) -> Decision:
        """The cascade's decision, unless it is still out when the time is up and something can be sent."""
        cascade = asyncio.create_task(deciding)
        try:
            await asyncio.wait([cascade], timeout=self._large_starts - time.monotonic())
            while not cascade.done():
                opening = await self._releasable()
                if cascade.done():
                    break
                is_due = time.monotonic() >= self._due
                # A promise may send up a reply that could be released.
                if not opening or self._route.promise_id:
                    self._ask_large()
                if is_due and opening and not (self.early_call and self.early_call.was_refused):
                    self._is_released = True
                    return Decision(
                        Action.ACCEPT, Reason(ReasonCode.RELEASED_EARLY), best=SampledReply(opening)
                    )
                if is_due and self._large_is_ready:
                    return Decision(Action.ESCALATE, self._reason, self._attempts)
                await asyncio.wait([cascade], timeout=_LOOK_AGAIN_SECONDS)
            return cascade.result()
        finally:
            if cascade.cancel():
                await asyncio.wait([cascade])

    async def rehearse(self, deciding: Coroutine[Any, Any, Decision], served: Call) -> Decision:
        """For shadow mode. The large model's call that the client was served stands for the early one."""
        self._shadowed = served
        async with self:
            decision = await self.run(deciding)
            if decision.action != Action.ESCALATE and self._asked_large_at:
                self.wasted_usd = self._cost_after(served, time.monotonic() - self._asked_large_at)
            await self.finish_opening(decision)
        return decision

    async def cancel_needless_calls(self, decision: Decision) -> None:
        if self.opening and not self._is_released:
            await self.opening.close()
        if not (call := self.early_call) or (decision.action == Action.ESCALATE and not call.has_failed):
            return
        if self._lead is None:
            await self._time(call)
        await call.close()
        self.early_call = None

    async def finish_opening(self, decision: Decision, patience: float | None = None) -> None:
        """Put the whole reply in place of its opening. One that a promise sent up is still to be checked."""
        if self.opening and self._is_released:
            try:
                async with asyncio.timeout(patience):
                    decision.best = self.sampler.take_in(self.opening.source, await self.opening.whole())
            except (UpstreamError, TimeoutError):
                decision.best = None

    @property
    def _large_is_ready(self) -> bool:
        if self._shadowed and self._asked_large_at:
            return time.monotonic() - self._asked_large_at >= (self._shadowed.silent_seconds or 0)
        return bool((call := self.early_call) and call.has_something_to_show and not call.has_failed)

    def _ask_large(self) -> None:
        if self._attempts and not self._asked_large_at:
            self._asked_large_at = time.monotonic()
            if not self._shadowed:
                self.early_call = Failover.early(self._context, self._attempts)
                self._endings.push_async_callback(self.early_call.close)

    async def _time(self, call: Failover) -> None:
        """Were the large model always cancelled unheard, it would never be known how late it can start."""
        while not (call.has_something_to_show or call.has_failed):
            if time.monotonic() >= self._due:
                assert self._large
                # It is taken to need all the time, so that no later request waits to learn as little.
                self._large.sizes.add_first_token(
                    self._context.request.most_prompt_tokens,
                    self._due - self._context.calls.started,
                    thinking_counts=self._context.caller.sees_thinking,
                )
                return
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    def _cost_after(self, call: Call, seconds: float) -> float:
        """Had it been cancelled then."""
        usage, silent = call.usage, call.silent_seconds or 0
        written = min(1, max(0, seconds - silent) / max(call.seconds - silent, _LOOK_AGAIN_SECONDS))
        completion = usage.reasoning + math.ceil(written * (usage.completion - usage.reasoning))
        price = self._context.routing.models[call.model].price
        return cost_of(usage._replace(completion=completion, cached=0), price) if price else 0

    async def _releasable(self) -> Sample | None:
        """Once a wave is in, more is known than an opening, and the policy has found it wanting."""
        if not self.opening or self.sampler.replies:
            return None
        opening = Sample(self.opening.text[:_OPENING_CHARS], source=self.opening.source)
        # A yes stands while the reply is sound, since the large model may have gone unasked for it.
        if opening.text != self._judged[0] and not (opening.text and self._judged[1]):
            self._judged = opening.text, await may_release(self._context, self._route, opening)
        return opening if self._judged[1] and not self.sampler.replies else None
