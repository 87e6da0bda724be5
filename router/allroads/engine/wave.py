"""One wave of samples, drawn concurrently. Stragglers are left behind."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from allroads.backends import UpstreamError
from allroads.engine.budgets import Need
from allroads.engine.calls import Ask, derived_seed
from allroads.engine.context import Context
from allroads.engine.ledger import Purpose
from allroads.engine.samples import SampledReply, SampleForm

# Once half the samples that have not failed are in, the rest get this many times as long as those took.
_STRAGGLER_FACTOR = 3


class LateError(UpstreamError):
    """A sample was left behind."""


@dataclass(slots=True)
class Pace:
    """Over all the waves of a request."""

    arrived: int = 0
    slowest_seconds: float = 0


@dataclass(slots=True)
class Wave:
    context: Context
    form: SampleForm
    seed: int
    deadline: float
    pace: Pace | None = None
    """None to wait for every sample."""
    purpose: Purpose = Purpose.SAMPLE
    need: Need = Need.REPLY

    async def draw(self, sources: Sequence[str], first_turn: int) -> list[SampledReply]:
        """One reply for each source, in order. A call that fails or straggles gives a failed one."""
        models, started, pace = self.context.routing.models, time.monotonic(), self.pace
        replies: dict[int, SampledReply] = {}

        async def ask(source: str, turns: list[int]) -> None:
            body = {**self.form.sample_body, "seed": derived_seed(self.seed, turns[0])}
            try:
                asked = Ask(models[source], body, self.purpose, self.deadline, self.need)
                reply = await self.context.calls.choices(asked, len(turns))
                read = [self.form.read(source, part) for part in reply.split()]
                if pace:
                    pace.arrived += len(read)
                    pace.slowest_seconds = max(pace.slowest_seconds, time.monotonic() - started)
            except UpstreamError as error:
                read = [SampledReply.failed(source, error)] * len(turns)
            replies.update(zip(turns, read, strict=False))
            for turn in turns[len(read) :]:
                group.create_task(ask(source, [turn]))
            hurry()

        def hurry() -> None:
            if pace and 0 < len(sources) - len(replies) <= pace.arrived and patience.when() is None:
                least = pace.slowest_seconds + self.context.routing.config.limits.straggler_seconds
                left = started + max(pace.slowest_seconds * _STRAGGLER_FACTOR, least) - time.monotonic()
                patience.reschedule(asyncio.get_running_loop().time() + left)

        # A call for each turn, or one for all the turns of a model with native `n`.
        batches: dict[tuple[str, int | None], list[int]] = {}
        for turn, source in enumerate(sources, first_turn):
            batches.setdefault((source, None if models[source].quirks.native_n else turn), []).append(turn)
        try:
            async with asyncio.timeout(None) as patience, asyncio.TaskGroup() as group:
                hurry()
                for (source, _), turns in batches.items():
                    group.create_task(ask(source, turns))
        except TimeoutError:
            pass
        late = LateError(504, "a sample came too late", code="timeout")
        return [
            replies.get(turn) or SampledReply.failed(s, late) for turn, s in enumerate(sources, first_turn)
        ]
