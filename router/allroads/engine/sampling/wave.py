"""One wave of samples and rungs, drawn concurrently. Samples that straggle are left behind."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from allroads.engine.context import Context
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import CallSpec, derived_seed
from allroads.engine.sampling.early_stream import EarlyStream
from allroads.engine.sampling.replies import LOGPROBS, SampledReply, SampleForm
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.policy.reasons import Reason
from allroads.schema import Json

# Once half the samples that have not failed are in, the rest get this many times as long as those took.
_STRAGGLER_FACTOR = 3


class LateError(UpstreamError):
    """A sample was left behind."""


@dataclass(slots=True)
class WaveTiming:
    """Over all the waves of a request."""

    arrived: int = 0
    slowest_seconds: float = 0

    def patience(self, least_more_seconds: float) -> float:
        """How long a call may take, by those that have come."""
        return max(self.slowest_seconds * _STRAGGLER_FACTOR, self.slowest_seconds + least_more_seconds)


@dataclass(slots=True)
class Wave:
    context: Context
    form: SampleForm
    seed: int
    deadline: float
    pace: WaveTiming | None = None
    """None to wait for every sample."""
    purpose: Purpose = Purpose.SAMPLE
    need: SpendPriority = SpendPriority.REPLY
    wants_logprobs: bool = False
    opening: EarlyStream | None = None
    """Takes the wave's first call."""

    async def ask_rung(self, source: str, need: SpendPriority, turn: int = 0) -> SampledReply:
        """As the large model is asked. `turn` counts this model's earlier replies to the request."""
        model, body = self.context.routing.models[source], self.form.clients_body
        if why := self.context.request.obstacle_for(model.settings):
            return SampledReply.failed(source, UpstreamError(400, f"model '{source}': {Reason(why).phrase}"))
        if turn and "seed" in body:
            body = body | {"seed": derived_seed(body["seed"], turn)}
        purpose = Purpose.LADDER if self.purpose == Purpose.SAMPLE else self.purpose
        try:
            reply = await self._send(model, body, purpose, need)
        except UpstreamError as error:
            return SampledReply.failed(source, error)
        return self.form.read(source, reply.split()[0], is_sample=False)

    async def _send(
        self, model: Upstream, body: Json, purpose: Purpose, need: SpendPriority, count: int = 1
    ) -> Completion:
        ask = CallSpec(
            model, body, purpose, self.deadline, need, logprobs=LOGPROBS if self.wants_logprobs else None
        )
        if self.opening and not self.opening.is_taken:
            return await self.opening.ask(self.context.calls, ask)
        return await self.context.calls.choices(ask, count)

    async def draw(self, sources: Sequence[str], first_turn: int) -> list[SampledReply]:
        """One reply for each source, in order. A call that fails or straggles gives a failed one."""
        models, started, pace = self.context.routing.models, time.monotonic(), self.pace
        replies: dict[int, SampledReply] = {}

        async def ask(source: str, turns: list[int]) -> None:
            body = {**self.form.sample_body, "seed": derived_seed(self.seed, turns[0])}
            try:
                reply = await self._send(models[source], body, self.purpose, self.need, len(turns))
                read = [self.form.read(source, part) for part in reply.split()]
                if pace:
                    pace.arrived += len(read)
                    pace.slowest_seconds = max(pace.slowest_seconds, time.monotonic() - started)
            except UpstreamError as error:
                read = [SampledReply.failed(source, error)] * len(turns)
            replies.update(zip(turns, read, strict=False))
            hurry()

        # Not part of `ask`: a closure that calls itself leaves the request to the garbage collector.
        async def ask_for_all(source: str, turns: list[int]) -> None:
            await ask(source, turns)
            for turn in turns:
                if turn not in replies:
                    group.create_task(ask(source, [turn]))

        def hurry() -> None:
            if pace and 0 < len(sources) - len(replies) <= pace.arrived and patience.when() is None:
                seconds = pace.patience(self.context.routing.config.limits.straggler_seconds)
                left = started + seconds - time.monotonic()
                patience.reschedule(asyncio.get_running_loop().time() + left)

        # A call for each turn, or one for all the turns of a model with native `n`.
        batches: dict[tuple[str, int | None], list[int]] = {}
        for turn, source in enumerate(sources, first_turn):
            is_alone = not models[source].has_native_n or (self.opening and turn == first_turn)
            batches.setdefault((source, turn if is_alone else None), []).append(turn)
        try:
            async with asyncio.timeout(None) as patience, asyncio.TaskGroup() as group:
                hurry()
                for (source, _), turns in batches.items():
                    group.create_task(ask_for_all(source, turns))
        except TimeoutError:
            pass
        late = LateError(504, "a sample came too late", code="timeout")
        return [
            replies.get(turn) or SampledReply.failed(s, late) for turn, s in enumerate(sources, first_turn)
        ]
