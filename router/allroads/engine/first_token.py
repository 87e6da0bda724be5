"""A first token on time: the cascade runs against the clock, with the large model as its backstop."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any, Self

from allroads.backends import UpstreamError
from allroads.confidence.samples import Sample
from allroads.engine.bypass import large_attempts
from allroads.engine.context import Context
from allroads.engine.failover import Failover
from allroads.engine.opening import Opening
from allroads.engine.outcome import Decision
from allroads.engine.release import could_release, may_release
from allroads.engine.routes import Route
from allroads.engine.samples import SampledReply
from allroads.engine.sampling import Sampler
from allroads.policy.protocol import Action
from allroads.policy.reasons import Reason, Why
from allroads.prices import cost_of

# Samples that come at once are not worth a large call, however slow the large model is.
_HEAD_START_SECONDS = 0.1
_LOOK_AGAIN_SECONDS = 0.02
_OPENING_CHARS = 400


class Race:
    """One streamed request on a route with `first_token_seconds`. Leaving it ends all its calls."""

    def __init__(self, context: Context, route: Route, seconds: float) -> None:
        self.opening = Opening() if could_release(context, route) else None
        self.sampler = Sampler(context, route, opening=self.opening)
        self.early_call: Failover | None = None
        self._context, self._route = context, route
        self._reason = Reason(Why.FIRST_TOKEN_DUE, seconds)
        self._attempts = large_attempts(context, route)
        self._large = context.routing.models[self._attempts[0][0]] if self._attempts else None
        self._lead = self._large and self._large.sizes.first_token_seconds(context.request.most_prompt_tokens)
        self._due = context.calls.started + seconds
        head_start = max(_HEAD_START_SECONDS, seconds - (self._lead or seconds))
        self._large_starts = min(self._due, context.calls.started + head_start)
        self._has_asked_large = self._is_released = False
        self._judged: tuple[str, bool] = "", False
        self._endings = AsyncExitStack()
        if self.opening:
            self._endings.push_async_callback(self.opening.close)

    @classmethod
    def of(cls, context: Context) -> "Race | None":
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
            # A promise may send up a reply that could be released.
            if not (cascade.done() or (not self._route.promise_id and await self._releasable())):
                self._ask_large()
            await asyncio.wait([cascade], timeout=self._due - time.monotonic())
            while not cascade.done():
                if (opening := await self._releasable()) and not cascade.done():
                    self._is_released = True
                    return Decision(Action.ACCEPT, Reason(Why.RELEASED_EARLY), best=SampledReply(opening))
                self._ask_large()
                if self._large_is_ready and not cascade.done():
                    return Decision(Action.ESCALATE, self._reason, self._attempts)
                await asyncio.wait([cascade], timeout=_LOOK_AGAIN_SECONDS)
            return cascade.result()
        finally:
            if cascade.cancel():
                await asyncio.wait([cascade])

    async def rehearse(self, deciding: Coroutine[Any, Any, Decision]) -> Decision:
        """For shadow mode: what a client would have been sent."""
        async with self:
            await self.finish_opening(decision := await self.run(deciding))
        return decision

    async def cancel_needless_calls(self, decision: Decision) -> None:
        if self.opening and not self._is_released:
            await self.opening.close()
        if not (call := self.early_call) or (decision.action == Action.ESCALATE and not call.has_failed):
            return
        if self._lead is None:
            # Were it always cancelled unheard, it would never be known how late it can be started.
            with suppress(TimeoutError, UpstreamError):
                async with asyncio.timeout(self._due - time.monotonic()), aclosing(call.events()) as events:
                    await anext(events, None)
        await call.close()
        self.early_call = None

    async def finish_opening(self, decision: Decision) -> None:
        """Put the whole reply in place of its opening. One that a promise sent up is still to be checked."""
        if self.opening and self._is_released:
            try:
                decision.best = self.sampler.take_in(self.opening.source, await self.opening.whole())
            except UpstreamError:
                decision.best = None

    def spared_usd(self, decision: Decision) -> float:
        """In shadow mode, what an early call that was not needed would have cost."""
        if not (self._has_asked_large and self._large and self._large.price):
            return 0
        usage = self._large.sizes.usual(self._context.request.most_prompt_tokens, None, 1, guess=0)
        is_needless = decision.action != Action.ESCALATE
        return is_needless * cost_of(usage._replace(completion=usage.reasoning), self._large.price)

    @property
    def _large_is_ready(self) -> bool:
        call = self.early_call
        return call.has_begun and not call.has_failed if call else self._has_asked_large

    def _ask_large(self) -> None:
        if self._attempts and not self._has_asked_large:
            self._has_asked_large = True
            # A shadow route's client has had the large model's reply already.
            if not self._context.is_shadow:
                self.early_call = Failover.early(self._context, self._attempts)
                self._endings.push_async_callback(self.early_call.close)

    async def _releasable(self) -> Sample | None:
        """Once a wave is in, more is known than an opening, and the policy has found it wanting."""
        if not self.opening or self.sampler.replies:
            return None
        opening = Sample(self.opening.text[:_OPENING_CHARS], source=self.opening.source)
        if opening.text != self._judged[0]:
            self._judged = opening.text, await may_release(self._context, self._route, opening)
        return opening if self._judged[1] and not self.sampler.replies else None
