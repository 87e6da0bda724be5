"""The only way to an upstream. Each call is reserved for, and each attempt is entered in the ledger."""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from functools import partial
from typing import NamedTuple

from allroads.engine.money.budgets import BudgetError, Quote, SpendPriority, is_cut_at, with_limit
from allroads.engine.money.ledger import Call, Ending, Ledger
from allroads.engine.request.parse import Caller, estimate_prompt, most_in_prompt, token_limit, within_context
from allroads.engine.request.routes import Routing
from allroads.engine.tracing import current_span
from allroads.models import UpstreamError
from allroads.models.backend import CURRENT_PURPOSE, PaidReply, Purpose
from allroads.models.compat.learned_quirks import FixSearch
from allroads.models.errors import CONTEXT_OVERFLOW
from allroads.models.limits.retries import Retries
from allroads.models.replies.parse import Completion, Event, joined
from allroads.models.replies.streams import Assembler
from allroads.models.replies.trimming import ReplyTrimmer
from allroads.models.upstream import Upstream
from allroads.prices import Price, cost_of
from allroads.schema import Json
from allroads.usage import Usage

_REPLY_IF_UNKNOWN = 128
_BEFORE_THE_LARGE_MODEL = (Purpose.SAMPLE, Purpose.LADDER, Purpose.CHECK, Purpose.JUDGE, Purpose.REFLECT)

_Opened = tuple[Event, AsyncGenerator[Event]]


class CallSpec(NamedTuple):
    model: Upstream
    body: Json
    purpose: Purpose
    deadline: float
    """On the monotonic clock. For a stream, until its first token."""
    need: SpendPriority = SpendPriority.REPLY
    streams: bool = False
    logprobs: Json | None = None
    """Parameters that ask for log-probabilities for our own use. The call does without them if it must."""


def derived_seed(seed: int, turn: int) -> int:
    """Far apart from turn to turn, since servers give choice i of a batch the seed plus i."""
    return int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, turn), digest_size=4).digest()) >> 2


class Calls:
    """Those of one request, which share a deadline, a stock of retries and a ledger."""

    def __init__(
        self, routing: Routing, caller: Caller, ledger: Ledger, has_large_model: bool, are_optional: bool
    ) -> None:
        limits = routing.config.limits
        self.ledger = ledger
        self.started = time.monotonic()
        self.deadline = self.started + limits.timeout_seconds
        self._client, self._sees_thinking = caller.client, caller.sees_thinking
        self._headers = routing.headers_for(caller)
        self._retries = Retries(limits.retries)
        # So that failing samples cannot use up the large model's retry.
        self._kept_retries = int(has_large_model and limits.retries > 1)
        self._are_optional = are_optional
        self._measured: dict[int, tuple[object, int]] = {}
        self._fix_searches: dict[tuple[str, int], FixSearch] = {}

    async def events(self, ask: CallSpec) -> AsyncGenerator[Event]:
        """Any chunks, then the whole reply. A failure is retried only before the first event."""
        first, rest = await self._open(ask)
        try:
            yield first
            async for event in rest:
                yield event
        except UpstreamError as error:
            raise ask.model.named(error) from None
        finally:
            await rest.aclose()

    async def complete(self, ask: CallSpec) -> Completion:
        reply, rest = await self._open(ask)
        await rest.aclose()
        assert isinstance(reply, Completion)
        return reply

    async def choices(self, ask: CallSpec, count: int) -> Completion:
        """Up to `count` choices in one call, where the model has a native `n`; otherwise one."""
        one = partial(self.complete, ask)
        if count == 1:
            return await one()
        several = partial(self.complete, ask._replace(body=ask.body | {"n": count}))
        return await ask.model.learned_quirks.n.send(several, one)

    async def all_choices(self, ask: CallSpec) -> AsyncGenerator[Event]:
        """One reply with as many choices as `n` asks for, whether or not the server knows `n`."""
        count, body = ask.body["n"], {key: value for key, value in ask.body.items() if key != "n"}
        replies = [await self.choices(ask._replace(body=body), count)] if ask.model.has_native_n else []
        turns = range(len(replies[0].choices) if replies else 0, count)
        seeds = [{"seed": derived_seed(body["seed"], turn)} if "seed" in body else {} for turn in turns]
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self.complete(ask._replace(body=body | seed))) for seed in seeds]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        reply = joined([*replies, *(task.result() for task in tasks)])
        yield reply.with_choices(reply.choices[:count])

    async def _open(self, ask: CallSpec) -> _Opened:
        name, retries = ask.model.name, self._retries
        until, why = retries.asked_to_wait.get(name, (0, None))
        if why and time.monotonic() < until:
            raise why
        try:
            try:
                return await self._with_logprobs(ask)
            except UpstreamError as failure:
                keep = self._kept_retries * (ask.purpose in _BEFORE_THE_LARGE_MODEL)
                return await retries.after(failure, partial(self._with_logprobs, ask), ask.deadline, keep)
        except BudgetError:
            raise
        except UpstreamError as error:
            if error.retry_after:
                retries.asked_to_wait[name] = time.monotonic() + error.retry_after, error
            raise ask.model.named(error) from None

    async def _with_logprobs(self, ask: CallSpec) -> _Opened:
        if not ask.logprobs:
            return await self._adapting(ask)
        without = partial(self._adapting, ask._replace(logprobs=None))
        if ask.body.get("logprobs"):
            # The client asked for them too, so they cannot be left out.
            return await without()
        with_them = partial(self._adapting, ask._replace(body=ask.body | ask.logprobs))
        return await ask.model.learned_quirks.logprobs.send(with_them, without)

    async def _adapting(self, ask: CallSpec) -> _Opened:
        """Every call passes here, and is sent within the budgets and in the form that its model takes."""
        if self.ledger.budgets.caps and ask.model.price:
            events = self._within_budgets(ask, ask.model.price)
            return await anext(events), events
        return await self._fitted(ask)

    async def _within_budgets(self, ask: CallSpec, price: Price) -> AsyncGenerator[Event]:
        """Reserve the most that the call can cost. Where less is left, limit the reply to what that buys."""
        model, budgets = ask.model, self.ledger.budgets
        need = SpendPriority.OPTIONAL if self._are_optional else ask.need
        quote = Quote.of(model, price, model.adapt(ask.body), self._prompt_tokens(ask.body))
        with ExitStack() as reservation:
            usd = await budgets.reserve(quote.usual, quote.most, need, ask.deadline)
            reservation.callback(budgets.release, usd)
            if limit := quote.limit_within(usd):
                ask = ask._replace(body=with_limit(ask.body, limit))
            event, rest = await self._fitted(ask, has_own_limit=bool(limit))
            async with aclosing(rest):
                while not isinstance(event, Completion):
                    yield event
                    event = await anext(rest)
        if limit and is_cut_at(event, limit):
            # Nobody asked for so short a reply, so it is not served, compared or recorded as if whole.
            raise budgets.tightest(need).refusal()
        yield event

    async def _fitted(self, ask: CallSpec, *, has_own_limit: bool = False) -> _Opened:
        model = ask.model
        body = ask.body | {"stream_options": {"include_usage": True}} if ask.streams else ask.body
        if window := model.settings.context_tokens:
            body = within_context(body, self._prompt_tokens(body), window)
        key = model.name, id(body.get("messages"))
        if not ((search := self._fix_searches.get(key)) and search.is_for(body)):
            search = self._fix_searches[key] = FixSearch(
                model.learned_quirks,
                body,
                model.adapt(body),
                # Log-probabilities of our own are the first suspect.
                may_be_blind=not ask.logprobs or bool(model.learned_quirks.logprobs.is_accepted),
                may_shorten=has_own_limit or ask.purpose != Purpose.BYPASS,
            )
        return await search.send(body, partial(self._begin, ask))

    async def _begin(self, ask: CallSpec, sent: Json) -> _Opened:
        events = self._attempt(ask, sent)
        if trim := ReplyTrimmer.between(ask.body, sent):
            events = trim.events(events)
        return await anext(events), events

    async def _attempt(self, ask: CallSpec, body: Json) -> AsyncGenerator[Event]:
        model, prompt = ask.model, self._prompt_tokens(body)
        await self._admit(ask, body, prompt)
        started, streamed, first_token, silent = time.monotonic(), None, None, None
        CURRENT_PURPOSE.set(ask.purpose)
        span = current_span().attempt(model, ask.purpose, body, ask.streams)
        headers = span.carried_in(self._headers)
        try:
            if ask.streams:
                async with aclosing(model.stream(body, headers, ask.deadline)) as chunks:
                    async for chunk in chunks:
                        first_token = first_token or time.monotonic()
                        if silent is None and (self._sees_thinking or chunk.answers):
                            silent = time.monotonic() - started
                            model.sizes.add_first_token(prompt, silent, thinking_counts=self._sees_thinking)
                        (streamed := streamed or Assembler()).add(chunk)
                        yield chunk
                reply = (streamed or Assembler()).completion()
            else:
                send = model.embed if ask.purpose == Purpose.EMBED else model.complete
                reply = await send(body, headers, ask.deadline)
            is_paid = isinstance(reply.raw, PaidReply)
            if reply.usage.estimated:
                reply = reply.counted(estimate_prompt(body))
        except BaseException as error:
            if isinstance(error, UpstreamError) and not (
                ask.logprobs and model.learned_quirks.logprobs.may_be_cause(error)
            ):
                model.breaker.failed(self._client, body, error, model.limits)
            ending = Ending.ERROR if isinstance(error, Exception) else Ending.CANCELLED
            # A model that always comes too late is never measured, so the others' replies stand in.
            guess = max([_REPLY_IF_UNKNOWN, *(call.usage.completion for call in self.ledger.calls)])
            usual = model.sizes.usual(prompt, _reply_limit(ask, body), body.get("n", 1), guess=guess)
            self._enter(ask, ending, _used_in_vain(error, usual, streamed, ask.streams), started)
            span.called(self.ledger.calls[-1], error, first_token)
            raise
        else:
            model.breaker.succeeded(self._client)
            seconds = (first_token or time.monotonic()) - started
            # A check's one word says nothing of what the model's replies take.
            if ask.purpose != Purpose.CHECK:
                model.sizes.add(prompt, token_limit(body), reply, seconds)
            self._enter(ask, Ending.OK, Usage() if is_paid else reply.usage, started, silent)
            span.called(self.ledger.calls[-1], reply, first_token)
        finally:
            model.slots.release(self._client)
        yield reply

    async def _admit(self, ask: CallSpec, body: Json, prompt: int) -> None:
        """Take one of the model's slots, which the caller gives back."""
        model = ask.model
        window = model.settings.context_tokens
        if window and prompt > window and ask.purpose != Purpose.EMBED:
            # Some servers would cut the prompt in silence.
            problem = f"the prompt has about {prompt:,} tokens, and its context_tokens is {window:,}"
            raise UpstreamError(400, problem, code=CONTEXT_OVERFLOW, param="messages")
        model.breaker.check(self._client, body, model.limits)
        await model.take_slot(self._client, ask.deadline)

    def _enter(
        self, ask: CallSpec, ending: Ending, usage: Usage, started: float, silent: float | None = None
    ) -> None:
        price = ask.model.price
        cost = cost_of(usage, price) if price else (None if usage.prompt or usage.completion else 0.0)
        self.ledger.enter(
            Call(ask.model.name, ask.purpose, ending, usage, cost, time.monotonic() - started, silent)
        )

    def _prompt_tokens(self, body: Json) -> int:
        """An estimate that errs high. The samples of a wave share their messages, which can be very many."""
        if id(prompt := body.get("messages") or body) not in self._measured:
            # The prompt is kept, so that no other can take its id.
            self._measured[id(prompt)] = prompt, most_in_prompt(body)
        return self._measured[id(prompt)][1]


def _reply_limit(ask: CallSpec, body: Json) -> int | None:
    return 1 if ask.purpose == Purpose.EMBED else token_limit(body)


def _used_in_vain(error: BaseException, usual: Usage, streamed: Assembler | None, streams: bool) -> Usage:
    """What a provider may bill for a call that brought no whole reply."""
    if isinstance(error, UpstreamError) and error.usage:
        return error.usage
    if streamed:
        # A provider stops writing when a stream ends, but has done the thinking that it does not show.
        reply = streamed.completion().counted(usual.prompt)
        is_shown = not reply.usage.estimated or any(choice.reasoning for choice in reply.choices)
        return reply.usage._replace(completion=reply.usage.completion + (0 if is_shown else usual.reasoning))
    if isinstance(error, UpstreamError):
        return usual if error.may_be_billed else Usage()
    # A provider may finish a reply that nobody waits for, unless it is a stream.
    return usual._replace(completion=usual.reasoning) if streams else usual
