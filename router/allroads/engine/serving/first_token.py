"""`first_token_seconds`: start a streamed reply on time, even if the cascade has not decided yet.

Two things can be sent when the time is up. The large model is called early, in case it is needed. And where
the policy allows an unchecked reply, the first sample is requested as a stream that can be passed on.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from allroads.confidence.samples import OPEN_ENDED, Kind, Sample
from allroads.engine.context import Context
from allroads.engine.money.ledger import Call
from allroads.engine.outcome import Outcome
from allroads.engine.request.routes import Route
from allroads.engine.sampling.decision import Attempts, Decision
from allroads.engine.sampling.early_stream import EarlyStream
from allroads.engine.sampling.replies import SampledReply
from allroads.engine.sampling.sampler import Sampler
from allroads.engine.serving.bypass import large_attempts
from allroads.engine.serving.cascade import Cascade, CascadeWrapper
from allroads.engine.serving.failover import Failover
from allroads.models import UpstreamError
from allroads.models.limits import SizeEstimates
from allroads.models.replies.parse import Event
from allroads.policy.protocol import Action
from allroads.policy.reasons import Reason, ReasonCode
from allroads.policy.signals.base import SampleCall
from allroads.policy.tuned.policy import TunedPolicy
from allroads.prices import cost_of
from allroads.usage import Usage

# The samples always get this long before the large model is called, however slow that model is to start.
_HEAD_START_SECONDS = 0.1
_POLL_SECONDS = 0.02
# The policy judges a streamed sample by this many of its first characters.
_OPENING_CHARS = 400


def first_token_seconds(context: Context) -> float | None:
    """The request's deadline, if it has one. A request for several choices is never streamed live."""
    is_live = context.request.stream and context.request.choices == 1
    return context.route.settings.first_token_seconds if context.route and is_live else None


def with_first_token_deadline(cascade: Cascade) -> Cascade:
    seconds = first_token_seconds(cascade.context)
    return FirstTokenDeadline(cascade, seconds) if seconds else cascade


class FirstTokenDeadline(CascadeWrapper):
    """Runs the cascade against the clock, and answers without it if the time runs out."""

    def __init__(self, inner: Cascade, seconds: float) -> None:
        super().__init__(inner)
        self._seconds = seconds
        self._due = self.context.calls.started + seconds
        self._early_stream: EarlyStream | None = None
        self._is_stream_accepted = False
        self._last_opening, self._opening_passed = "", False
        self._large_attempts: Attempts = ()
        self._large_delay: float | None = None
        """How long the large model takes to send its first token, if that has been measured."""
        self._large_call: Failover | None = None

    async def decide(self, sampler: Sampler) -> Decision:
        """Return the cascade's decision, unless the time is up and there is something else to send."""
        context, route = self.context, sampler.route
        if _allows_unchecked_stream(context, route):
            sampler.early_stream = self._early_stream = EarlyStream()
        # The large model is not called early if the request's overrides have switched escalation off.
        if route.uses_own_policy or route.policy_settings.escalates:
            self._large_attempts = large_attempts(context, route)
        wait = self._time_to_call_large() - time.monotonic()
        deciding = asyncio.create_task(super().decide(sampler))
        try:
            await asyncio.wait([deciding], timeout=wait)
            while not deciding.done():
                opening = await self._acceptable_opening(sampler)
                if deciding.done():
                    break
                is_due = time.monotonic() >= self._due
                # Under a promise, a spot check may need the large model even for an acceptable stream.
                if self._large_attempts and (not opening or route.promise_id):
                    self._start_large_call()
                if is_due and opening and not (self._large_call and self._large_call.was_refused):
                    self._is_stream_accepted = True
                    reason = Reason(ReasonCode.RELEASED_EARLY)
                    return Decision(Action.ACCEPT, reason, best=SampledReply(opening))
                if is_due and self._large_has_begun():
                    reason = Reason(ReasonCode.FIRST_TOKEN_DUE, self._seconds)
                    return Decision(Action.ESCALATE, reason, self._large_attempts)
                await asyncio.wait([deciding], timeout=_POLL_SECONDS)
            return deciding.result()
        finally:
            if deciding.cancel():
                await asyncio.wait([deciding])

    async def respond(self, decision: Decision, outcome: Outcome) -> AsyncGenerator[Event]:
        """Pass on whichever early call the decision needs, and cancel the others."""
        await self._cancel_unneeded_calls(decision)
        if self._early_stream and decision.reason.code == ReasonCode.RELEASED_EARLY:
            outcome.served_by, outcome.was_streamed_early = self._early_stream.source, True
            with_logprobs = bool(self.context.request.body.get("logprobs"))
            async for chunk in self._early_stream.chunks(with_logprobs=with_logprobs):
                yield chunk
        events = self._large_call.relay(outcome) if self._large_call else super().respond(decision, outcome)
        async with aclosing(events):
            async for event in events:
                yield event
        # If the large model has answered, as in a spot check, the client has its reply and should not wait
        # long for the cheap stream to end.
        timeout = self.context.routing.config.limits.straggler_seconds if outcome.reply else None
        if outcome.sampler:
            await self._finish_early_stream(outcome.sampler, decision, timeout)

    async def aclose(self) -> None:
        try:
            if self._large_call:
                await self._large_call.close()
        finally:
            if self._early_stream:
                await self._early_stream.close()
        await super().aclose()

    def _time_to_call_large(self) -> float:
        """Return the latest time at which to call the large model and still have a token when it is due."""
        context = self.context
        if self._large_attempts:
            self._large_delay = self._large_sizes.first_token_seconds(
                context.request.most_prompt_tokens, thinking_counts=context.caller.sees_thinking
            )
        head_start = max(_HEAD_START_SECONDS, self._seconds - (self._large_delay or self._seconds))
        return min(self._due, context.calls.started + head_start)

    @property
    def _large_sizes(self) -> SizeEstimates:
        return self.context.routing.models[self._large_attempts[0][0]].sizes

    def _start_large_call(self) -> None:
        self._large_call = self._large_call or Failover.start_early(self.context, self._large_attempts)

    def _large_has_begun(self) -> bool:
        return bool((call := self._large_call) and call.has_output and not call.has_failed)

    async def _cancel_unneeded_calls(self, decision: Decision) -> None:
        if self._early_stream and not self._is_stream_accepted:
            await self._early_stream.close()
        if not (call := self._large_call) or (decision.action == Action.ESCALATE and not call.has_failed):
            return
        if self._large_delay is None:
            await self._measure_large_delay(call)
        await call.close()
        self._large_call = None

    async def _measure_large_delay(self, call: Failover) -> None:
        """Wait for the first token of an unneeded call, so that later requests know how late to start it.

        `Calls` records the delay when the token comes.
        """
        while not (call.has_output or call.has_failed):
            if time.monotonic() >= self._due:
                # Record the whole deadline as the delay, or every later request would wait like this one.
                self._large_sizes.add_first_token(
                    self.context.request.most_prompt_tokens,
                    self._seconds,
                    thinking_counts=self.context.caller.sees_thinking,
                )
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _finish_early_stream(self, sampler: Sampler, decision: Decision, seconds: float | None) -> None:
        """Replace the opening in `decision.best` with the whole reply, for the log and for any spot check."""
        if (stream := self._early_stream) and self._is_stream_accepted:
            try:
                async with asyncio.timeout(seconds):
                    decision.best = sampler.add_late_reply(stream.source, await stream.whole())
            except (UpstreamError, TimeoutError):
                decision.best = None

    async def _acceptable_opening(self, sampler: Sampler) -> Sample | None:
        """Return the start of the early stream, if the policy would serve it unchecked."""
        # If a whole wave has arrived and the policy has not decided, the samples are doubtful, so none
        # is streamed unchecked.
        if not self._early_stream or sampler.replies:
            return None
        opening = Sample(self._early_stream.text[:_OPENING_CHARS], source=self._early_stream.source)
        # An accepted opening is not judged again as it grows, because the large model may not have been
        # called in the meantime. It is dropped only if the stream fails, which empties its text.
        if opening.text != self._last_opening and not (opening.text and self._opening_passed):
            self._last_opening = opening.text
            self._opening_passed = await _accepts_opening(self.context, opening)
        return opening if self._opening_passed and not sampler.replies else None


class SimulatedDeadline(FirstTokenDeadline):
    """The deadline in shadow mode. The call that answered the client stands in for the early large call."""

    def __init__(self, inner: Cascade, seconds: float, served: Call) -> None:
        super().__init__(inner, seconds)
        self.wasted_usd = 0.0
        """What an early call that turned out not to be needed would have cost."""
        self._served = served
        self._large_started: float | None = None

    async def decide(self, sampler: Sampler) -> Decision:
        async with aclosing(self):
            decision = await super().decide(sampler)
            if decision.action != Action.ESCALATE and self._large_started:
                self.wasted_usd = self._cost_if_cancelled_after(time.monotonic() - self._large_started)
            await self._finish_early_stream(sampler, decision, None)
        return decision

    def _start_large_call(self) -> None:
        self._large_started = self._large_started or time.monotonic()

    def _large_has_begun(self) -> bool:
        delay = self._served.first_token_seconds or 0
        return self._large_started is not None and time.monotonic() - self._large_started >= delay

    def _cost_if_cancelled_after(self, seconds: float) -> float:
        call = self._served
        usage, delay = call.usage, call.first_token_seconds or 0
        written = min(1, max(0, seconds - delay) / max(call.seconds - delay, _POLL_SECONDS))
        completion = usage.reasoning + math.ceil(written * (usage.completion - usage.reasoning))
        price = self.context.routing.models[call.model].price
        return cost_of(usage._replace(completion=completion, cached=0), price) if price else 0


def _allows_unchecked_stream(context: Context, route: Route) -> bool:
    """Whether the policy may stream a sample unchecked: never one for a program, or with a short answer."""
    asked, settings = context.request.asked, route.policy_settings
    is_allowed = settings.open_ended == "accept" or (settings.open_ended == "check" and bool(settings.tuned))
    has_format = asked.offers_tools or context.request.requires_format or settings.answer_pattern
    has_an_answer = asked.question.is_closed and not asked.question.wants_writing
    return is_allowed and settings.prompt == "as_is" and not (has_format or has_an_answer)


async def _accepts_opening(context: Context, opening: Sample) -> bool:
    # Use a new sampler, because the cascade's own may be scoring on another thread.
    sampler = context.new_sampler()
    assessment, route = await sampler.scoring.assess([opening]), sampler.route
    if (kind := assessment.chains[0].kind) not in OPEN_ENDED:
        return False
    if route.policy_settings.open_ended == "accept":
        # The reasoning before a short answer also looks like prose, so the request must ask for prose.
        return kind != Kind.PROSE or context.request.asked.question.wants_prose
    assert isinstance(route.policy, TunedPolicy)
    calls = (SampleCall(opening.source, Usage()),)
    policy_input = replace(await sampler.score(), assessment=assessment, replies=calls)
    return route.policy.accepts_partial_reply(policy_input, context.history)
