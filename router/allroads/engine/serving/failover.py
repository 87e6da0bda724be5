"""Asking models in turn until one answers: for a bypass, an escalation and an audit, streamed or not."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from allroads.engine.context import Context
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import CallSpec
from allroads.engine.outcome import Outcome
from allroads.engine.sampling.decision import Attempts, Decision
from allroads.engine.sampling.early_stream import ReadAhead
from allroads.errors import RequestError
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.errors import bad_reply_error
from allroads.models.replies.parse import THINKING_KEYS, Chunk, Completion, Event
from allroads.policy.protocol import Action
from allroads.schema import Json

# Each model must leave the first of these shares of the remaining time for the next model. The last model
# leaves the second for a sample to fall back on, if none has been drawn.
_TIME_SHARE_FOR_NEXT_MODEL, _TIME_SHARE_FOR_A_SAMPLE = 0.5, 0.25


@dataclass(slots=True)
class Failover:
    """Tries models in turn until one answers."""

    context: Context
    attempts: Attempts
    purpose: Purpose
    priority: SpendPriority = SpendPriority.REPLY
    streams: bool = False
    rejects_blank: bool = False
    """Whether an empty reply counts as a failure."""
    time_share_kept: float = 0

    model: str | None = field(default=None, init=False)
    """The model that is answering."""
    reply: Completion | None = field(default=None, init=False)
    errors: list[RequestError] = field(default_factory=list, init=False)
    _read_ahead: ReadAhead | None = field(default=None, init=False)

    @classmethod
    def of(cls, context: Context, decision: Decision) -> "Failover":
        """Prepare the calls of a bypass or an escalation.

        Any other decision has no attempts, so nothing is called for it.
        """
        if decision.action != Action.ESCALATE:
            return cls(context, decision.attempts, Purpose.BYPASS, streams=context.request.stream)
        nothing_servable = decision.drew_nothing_servable
        return cls(
            context,
            decision.attempts,
            Purpose.ESCALATE,
            SpendPriority.REPLY if nothing_servable else SpendPriority.OPTIONAL,
            context.request.stream,
            # An empty reply can be deliberate, so it counts as a failure only if a sample had an answer.
            rejects_blank=decision.assessment.leader is not None,
            time_share_kept=0 if decision.best or nothing_servable else _TIME_SHARE_FOR_A_SAMPLE,
        )

    @classmethod
    def start_early(cls, context: Context, attempts: Attempts) -> "Failover":
        """Start an escalation now, in case it is needed. The caller must close it."""
        call = cls(
            context, attempts, Purpose.ESCALATE, SpendPriority.OPTIONAL, True, True, _TIME_SHARE_FOR_A_SAMPLE
        )
        call._read_ahead = ReadAhead(call._try_each_model())
        return call

    @property
    def has_output(self) -> bool:
        """Whether an early call has anything to send to the client."""
        events, sees_thinking = (
            self._read_ahead.buffered if self._read_ahead else (),
            self.context.caller.sees_thinking,
        )
        return self.was_refused or any(
            sees_thinking or isinstance(event, Completion) or event.has_answer for event in events
        )

    @property
    def was_refused(self) -> bool:
        """Whether an early call was refused by moderation. That refusal is then its answer."""
        error = self._read_ahead and self._read_ahead.error
        return isinstance(error, UpstreamError) and error.is_moderation

    @property
    def has_failed(self) -> bool:
        """Whether an early call has ended with every model failing."""
        return bool(self._read_ahead and self._read_ahead.has_ended and not (self.reply or self.was_refused))

    def events(self) -> AsyncGenerator[Event]:
        """Yield the events of the first model that answers. If all fail, it ends and leaves `reply` unset.

        It raises a moderation refusal, and a failure after a stream has begun, since neither may fail over.
        """
        return self._read_ahead.events() if self._read_ahead else self._try_each_model()

    async def relay(self, outcome: Outcome) -> AsyncGenerator[Event]:
        """Yield the events for a client, and note in `outcome` which model answered, or why none did."""
        async with aclosing(self.events()) as events:
            async for event in events:
                outcome.served_by = self.model
                yield event
        outcome.reply, outcome.model_errors = self.reply, self.errors

    async def close(self) -> None:
        if self._read_ahead:
            await self._read_ahead.close()

    async def _try_each_model(self) -> AsyncGenerator[Event]:
        for turn, (name, body) in enumerate(self.attempts, 1):
            # Chunks with no content are held back until it is known that the reply is not empty.
            held: list[Event] | None = [] if self.rejects_blank else None
            has_begun = False
            try:
                async with aclosing(
                    self._call_model(name, body, is_last=turn == len(self.attempts))
                ) as events:
                    async for event in events:
                        if isinstance(event, Completion):
                            if self.rejects_blank and all(choice.is_blank for choice in event.choices):
                                self.errors.append(bad_reply_error(f"model '{name}': the reply is empty"))
                                break
                            self.reply = event
                        elif held is not None and not event.has_answer:
                            if _is_thinking(event):
                                self.model, has_begun = name, True
                                yield event
                            else:
                                held.append(event)
                            continue
                        self.model, has_begun = name, True
                        for earlier in held or ():
                            yield earlier
                        held = None
                        yield event
            except UpstreamError as error:
                if has_begun or error.is_moderation:
                    raise
                self.errors.append(error)
            if self.reply:
                return

    def _call_model(self, name: str, body: Json, *, is_last: bool) -> AsyncGenerator[Event]:
        context, calls, priority = self.context, self.context.calls, self.priority
        kept = self.time_share_kept if is_last else _TIME_SHARE_FOR_NEXT_MODEL
        deadline = calls.deadline - kept * (calls.deadline - time.monotonic())
        if context.route and self.purpose == Purpose.BYPASS and name in context.route.settings.sample:
            priority = SpendPriority.LAST_RESORT
        spec = CallSpec(context.routing.models[name], body, self.purpose, deadline, priority, self.streams)
        # For a route, separate calls stand in for `n` if the model lacks it. A request that names a model is
        # passed on as it is.
        if context.route and body.get("n", 1) > 1:
            return calls.all_choices(spec._replace(streams=False))
        return calls.events(spec)


def most_useful_error(errors: Sequence[RequestError]) -> RequestError:
    """Choose the error for the client: the first, unless that is a 5xx and another says when to retry."""
    waits = [error for error in errors if error.retry_after is not None and error.code != "circuit_open"]
    return errors[0] if errors[0].status < 500 or not waits else waits[0]


def _is_thinking(chunk: Chunk) -> bool:
    """Whether a chunk holds thinking, which is passed on at once though the reply may yet be empty."""
    deltas = (choice["delta"] for choice in chunk.raw["choices"])
    return not chunk.finishes and any(delta.get(key) for delta in deltas for key in THINKING_KEYS)
