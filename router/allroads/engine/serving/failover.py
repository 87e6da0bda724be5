"""Asking models in turn until one answers: for a bypass, an escalation and an audit, streamed or not."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from allroads.engine.context import Context
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import CallSpec
from allroads.engine.outcome import Attempts, Decision
from allroads.engine.sampling.early_stream import ReadAhead
from allroads.errors import RequestError
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.errors import bad_reply_error
from allroads.models.replies.parse import THINKING_KEYS, Chunk, Completion, Event
from allroads.policy.protocol import Action
from allroads.schema import Json

# Of the time left: what each model leaves for the next, and the last for a sample where none was drawn.
_FOR_THE_NEXT, _FOR_A_SAMPLE = 0.5, 0.25


@dataclass(slots=True)
class Failover:
    context: Context
    attempts: Attempts
    purpose: Purpose
    need: SpendPriority = SpendPriority.REPLY
    streams: bool = False
    refuses_blank: bool = False
    time_kept: float = 0

    model: str | None = field(default=None, init=False)
    """The one that is answering."""
    reply: Completion | None = field(default=None, init=False)
    errors: list[RequestError] = field(default_factory=list, init=False)
    _ahead: ReadAhead | None = field(default=None, init=False)

    @classmethod
    def of(cls, context: Context, decision: Decision) -> "Failover":
        if decision.action != Action.ESCALATE:
            return cls(context, decision.attempts, Purpose.BYPASS, streams=context.request.stream)
        has_no_samples = decision.has_no_reply
        return cls(
            context,
            decision.attempts,
            Purpose.ESCALATE,
            SpendPriority.REPLY if has_no_samples else SpendPriority.OPTIONAL,
            context.request.stream,
            # An empty reply may be meant, but not to a question that the samples could answer.
            refuses_blank=decision.assessment.leader is not None,
            time_kept=0 if decision.best or has_no_samples else _FOR_A_SAMPLE,
        )

    @classmethod
    def early(cls, context: Context, attempts: Attempts) -> "Failover":
        """An escalation that starts now, in case it is wanted. The caller closes it."""
        call = cls(context, attempts, Purpose.ESCALATE, SpendPriority.OPTIONAL, True, True, _FOR_A_SAMPLE)
        call._ahead = ReadAhead(call._in_turn())
        return call

    @property
    def has_something_to_show(self) -> bool:
        events, sees_thinking = self._ahead.so_far if self._ahead else (), self.context.caller.sees_thinking
        return self.was_refused or any(
            sees_thinking or isinstance(event, Completion) or event.answers for event in events
        )

    @property
    def was_refused(self) -> bool:
        """Whether an early call has met a moderation refusal, which then is its answer."""
        error = self._ahead and self._ahead.error
        return isinstance(error, UpstreamError) and error.is_moderation

    @property
    def has_failed(self) -> bool:
        return bool(self._ahead and self._ahead.has_ended and not (self.reply or self.was_refused))

    def events(self) -> AsyncGenerator[Event]:
        """Ends with no `reply` if all fail. Raises a moderation refusal, or a failure part-way through."""
        return self._ahead.events() if self._ahead else self._in_turn()

    async def close(self) -> None:
        if self._ahead:
            await self._ahead.close()

    async def _in_turn(self) -> AsyncGenerator[Event]:
        for turn, (name, body) in enumerate(self.attempts, 1):
            held: list[Event] | None = [] if self.refuses_blank else None
            has_begun = False
            try:
                async with aclosing(self._ask(name, body, is_last=turn == len(self.attempts))) as events:
                    async for event in events:
                        if isinstance(event, Completion):
                            if self.refuses_blank and all(choice.is_blank for choice in event.choices):
                                self.errors.append(bad_reply_error(f"model '{name}': the reply is empty"))
                                break
                            self.reply = event
                        elif held is not None and not event.answers:
                            if _thinks(event):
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

    def _ask(self, name: str, body: Json, *, is_last: bool) -> AsyncGenerator[Event]:
        context, calls, need = self.context, self.context.calls, self.need
        kept = self.time_kept if is_last else _FOR_THE_NEXT
        deadline = calls.deadline - kept * (calls.deadline - time.monotonic())
        if context.route and self.purpose == Purpose.BYPASS and name in context.route.settings.sample:
            need = SpendPriority.LAST_RESORT
        ask = CallSpec(context.routing.models[name], body, self.purpose, deadline, need, self.streams)
        # A request that names a model gets what that model makes of `n`.
        if context.route and body.get("n", 1) > 1:
            return calls.all_choices(ask._replace(streams=False))
        return calls.events(ask)


def most_telling(errors: Sequence[RequestError]) -> RequestError:
    """The large model's error comes first. But one that says when to come back beats one that does not."""
    waits = [error for error in errors if error.retry_after is not None and error.code != "circuit_open"]
    return errors[0] if errors[0].status < 500 or not waits else waits[0]


def _thinks(chunk: Chunk) -> bool:
    """Thinking goes to the client as it comes, but does not yet make the model the one that answers."""
    deltas = (choice["delta"] for choice in chunk.raw["choices"])
    return not chunk.finishes and any(delta.get(key) for delta in deltas for key in THINKING_KEYS)
