"""Drawing samples in concurrent waves."""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence

from allroads.backends import UpstreamError
from allroads.backends.upstream import Upstream
from allroads.engine.calls import Calls, Purpose, derived_seed
from allroads.engine.drafts import Draft, Drafting
from allroads.schema import Json

# Once half the samples that have not failed are in, the rest get this many times as long as those took.
_STRAGGLER_FACTOR = 3
# Shorter replies can be identical by chance.
_COPY_CHARS = 200


class Sampler:
    def __init__(
        self, models: Mapping[str, Upstream], drafting: Drafting, base: Json, straggler_seconds: float
    ) -> None:
        self.drafts: list[Draft] = []
        self.waves = 0
        self._models = models
        self._drafting = drafting
        self._body = drafting.sample_body(base)
        self._seed = base.get("seed", random.getrandbits(62))
        self._straggler_seconds = straggler_seconds
        self._slowest = 0.0

    async def draw(
        self,
        sources: Sequence[str],
        calls: Calls,
        deadline: float,
        *,
        purpose: Purpose = "sample",
        patient: bool = False,
    ) -> None:
        """Add one draft for each source, in order. A call that fails or straggles adds a failed one."""
        wave = _Wave(self.drafts, sources)

        async def ask(source: str, turns: list[int]) -> None:
            model, body = self._models[source], {**self._body, "seed": derived_seed(self._seed, turns[0])}
            try:
                if len(turns) == 1:
                    reply: Json | None = await calls.complete(model, body, purpose, deadline)
                else:
                    reply = await calls.batch(model, body | {"n": len(turns)}, purpose, deadline)
                drafts = await self._drafting.read(source, reply) if reply else []
            except UpstreamError as error:
                drafts = [Draft.failed(source, error)] * len(turns)
            wave.drafts.update(zip(turns, drafts, strict=False))
            for turn in turns[len(drafts) :]:
                group.create_task(ask(source, [turn]))
            if drafts and drafts[0].reply:
                self._slowest = max(self._slowest, time.monotonic() - wave.started)
                wave.arrived += len(drafts)
            hurry()

        def hurry() -> None:
            awaited = len(sources) - len(wave.drafts)
            if not patient and 0 < awaited <= wave.arrived and patience.when() is None:
                allowed = max(self._slowest * _STRAGGLER_FACTOR, self._slowest + self._straggler_seconds)
                patience.reschedule(
                    asyncio.get_running_loop().time() + wave.started + allowed - time.monotonic()
                )

        try:
            async with asyncio.timeout(None) as patience, asyncio.TaskGroup() as group:
                hurry()
                for source, turns in wave.jobs(self._models):
                    group.create_task(ask(source, turns))
        except TimeoutError:
            pass
        late = UpstreamError(504, "a sample came too late", code="timeout")
        self.drafts += [wave.drafts.get(turn) or Draft.failed(source, late) for turn, source in wave.turns]
        self.waves += 1

    def copiers(self) -> list[str]:
        """The models whose long samples are all the same, as when a cache or a fixed seed is in the way."""
        texts: dict[str, list[str]] = {}
        for draft in self.drafts:
            if draft.reply:
                texts.setdefault(draft.sample.source, []).append(draft.sample.reasoning + draft.written)
        return [
            source
            for source, (first, *others) in texts.items()
            if others and len(first) >= _COPY_CHARS and all(text == first for text in others)
        ]


class _Wave:
    def __init__(self, earlier: Sequence[Draft], sources: Sequence[str]) -> None:
        self.turns = list(enumerate(sources, len(earlier)))
        self.started = time.monotonic()
        self.drafts: dict[int, Draft] = {}
        self.arrived = sum(1 for draft in earlier if draft.reply)
        """In the whole request."""

    def jobs(self, models: Mapping[str, Upstream]) -> list[tuple[str, list[int]]]:
        """A call for each turn, or one for all the turns of a model with native `n`."""
        batches: dict[tuple[str, int | None], list[int]] = {}
        for turn, source in self.turns:
            batches.setdefault((source, None if models[source].quirks.native_n else turn), []).append(turn)
        return [(source, turns) for (source, _), turns in batches.items()]
