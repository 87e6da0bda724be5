"""The upstream calls of one request, and what they cost."""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

from allroads.backends import UpstreamError
from allroads.backends.resilience import Allowance
from allroads.backends.shapes import Assembler, new_usage
from allroads.backends.upstream import Upstream
from allroads.engine.observer import Observer
from allroads.engine.request import Caller, estimate_prompt
from allroads.engine.routes import Routing
from allroads.errors import RequestError
from allroads.schema import Json
from allroads.wire import estimate_tokens

Purpose = Literal["sample", "judge", "reflect", "escalate", "bypass", "audit"]

_VIA = "x-allroads-via"
_MOST_HOPS = 4


@dataclass(frozen=True, slots=True)
class Call:
    model: str
    purpose: Purpose
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None


def total_cost(calls: Iterable[Call]) -> float | None:
    """None as soon as one price is unknown."""
    costs = [call.cost_usd for call in calls]
    return None if None in costs else sum(cost for cost in costs if cost)


def derived_seed(seed: int, turn: int) -> int:
    """Far apart from turn to turn, since servers give choice i of a batch the seed plus i."""
    return int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, turn), digest_size=4).digest()) >> 2


def written_tokens(choice: Json) -> int:
    """An estimate, for servers that report no usage."""
    message = choice["message"]
    written = (message.get(key) for key in ("content", "reasoning", "reasoning_content", "tool_calls"))
    return estimate_tokens("".join(str(part) for part in written if part))


class Calls:
    def __init__(self, allowance: Allowance, observer: Observer) -> None:
        self.allowance = allowance
        self.made: list[Call] = []
        self._observer = observer

    async def complete(
        self, model: Upstream, body: Json, purpose: Purpose, deadline: float | None = None
    ) -> Json:
        """The reply always has `usage`: an estimate where the server gave none."""
        started = time.monotonic()
        try:
            reply = await model.complete(body, self.allowance, deadline or self.allowance.deadline)
        except BaseException as error:
            self._failed(model, purpose, started, error)
            raise
        self._record(model, purpose, started, _ensure_usage(body, reply))
        return reply

    async def stream(
        self, model: Upstream, body: Json, purpose: Purpose, deadline: float, assembler: Assembler
    ) -> AsyncGenerator[Json]:
        """Also feeds `assembler`, which ends up with the usage however the stream ends."""
        started, has_begun, outcome = time.monotonic(), False, "ok"
        try:
            async with aclosing(model.stream(body, self.allowance, deadline)) as chunks:
                async for chunk in chunks:
                    has_begun = True
                    assembler.add(chunk)
                    yield chunk
        except BaseException as error:
            outcome = _outcome(error)
            if not has_begun:
                self._failed(model, purpose, started, error)
            raise
        finally:
            if has_begun:
                assembler.usage = assembler.usage or _ensure_usage(body, assembler.completion(model.name))
                self._record(model, purpose, started, assembler.usage, outcome)

    async def several(self, model: Upstream, body: Json, purpose: Purpose, deadline: float) -> Json:
        """A reply with as many choices as `n` asks for, whether or not the server knows `n`."""
        count, replies = body.get("n", 1), []
        if count == 1:
            return await self.complete(model, body, purpose, deadline)
        if batch := await self.batch(model, body, purpose, deadline):
            replies.append(batch)
        single = {key: value for key, value in body.items() if key != "n"}
        turns = range(len(batch["choices"]) if batch else 0, count)
        seeds = [{"seed": derived_seed(body["seed"], turn)} if "seed" in body else {} for turn in turns]
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(self.complete(model, single | s, purpose, deadline)) for s in seeds
                ]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        replies += [task.result() for task in tasks]
        return joined(
            replies[0], [choice for reply in replies for choice in reply["choices"]][:count], replies
        )

    async def batch(self, model: Upstream, body: Json, purpose: Purpose, deadline: float) -> Json | None:
        """One call for all `n` choices, which may bring fewer. None where the model has no native `n`."""
        if not model.quirks.native_n:
            return None
        try:
            return await self.complete(model, body, purpose, deadline)
        except UpstreamError as error:
            if not model.quirks.learn_single_choice(error):
                raise
            return None

    async def embed(self, model: Upstream, body: Json) -> Json:
        started = time.monotonic()
        try:
            reply = await model.embed(body, self.allowance)
        except BaseException as error:
            self._failed(model, "bypass", started, error)
            raise
        usage = reply.get("usage")
        tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
        tokens = tokens if isinstance(tokens, int) else estimate_tokens(str(body["input"]))
        self._record(model, "bypass", started, new_usage(tokens, 0))
        return reply

    def _record(
        self, model: Upstream, purpose: Purpose, started: float, usage: Json, outcome: str = "ok"
    ) -> None:
        prompt, completion = usage["prompt_tokens"], usage["completion_tokens"]
        details = usage.get("prompt_tokens_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else 0
        cached = cached if isinstance(cached, int) else 0
        cost = model.price.of(prompt, completion, cached) if model.price else None
        self.made.append(Call(model.name, purpose, prompt, completion, cost))
        self._observer.called(
            model.name, purpose, outcome, time.monotonic() - started, prompt, completion, cost
        )

    def _failed(self, model: Upstream, purpose: Purpose, started: float, error: BaseException) -> None:
        self._observer.called(model.name, purpose, _outcome(error), time.monotonic() - started, 0, 0, None)


def calls_for(routing: Routing, caller: Caller, observer: Observer) -> Calls:
    """Start a request's clock, and choose the headers that its calls carry."""
    limits, received = routing.config.limits, caller.headers
    via = received.get(_VIA, "").replace(",", " ").split()
    if routing.fingerprint in via or len(via) >= _MOST_HOPS:
        problem = (
            "This request has already passed through allroads: a model's base_url leads back to the proxy."
        )
        raise RequestError(508, problem, code="loop_detected")
    headers = {name: received[name] for name in routing.config.server.forward_headers if name in received}
    headers |= {_VIA: ", ".join([*via, routing.fingerprint]), "x-request-id": caller.id}
    headers = {name: value for name, value in headers.items() if value.isascii() and value.isprintable()}
    return Calls(Allowance(time.monotonic() + limits.timeout_seconds, limits.retries, headers), observer)


def joined(head: Json, choices: list[Json], replies: list[Json]) -> Json:
    """Several choices as one reply, whose usage counts the prompt once, as OpenAI's does."""
    written = sum(reply["usage"]["completion_tokens"] for reply in replies)
    return {
        **head,
        "choices": [{**choice, "index": index} for index, choice in enumerate(choices)],
        "usage": new_usage(head["usage"]["prompt_tokens"], written),
    }


def _outcome(error: BaseException) -> str:
    return "error" if isinstance(error, Exception) else "cancelled"


def _ensure_usage(body: Json, reply: Json) -> Json:
    if not reply.get("usage"):
        reply["usage"] = new_usage(estimate_prompt(body), sum(map(written_tokens, reply["choices"])))
    usage: Json = reply["usage"]
    return usage
