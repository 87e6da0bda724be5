"""Scoring one request's samples without stalling the event loop."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TypeVar

from allroads.backends import UpstreamError
from allroads.backends.upstream import Upstream
from allroads.confidence import assessor, stepwise
from allroads.confidence.answers import WouldBlock
from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Assessment, Sample
from allroads.confidence.settings import ScoringSettings
from allroads.engine.calls import Calls
from allroads.engine.services import Services
from allroads.errors import InputError
from allroads.logs import log
from allroads.schema import Json

Result = TypeVar("Result")

# Up to here scoring takes a few milliseconds, and handing it to a thread would only add to them.
_QUICK_CHARS = 30_000
_QUICK_SAMPLES = 20


def prepare(settings: ScoringSettings) -> None:
    """Load the models that scoring needs, or raise. It blocks."""
    assessor.prepare(settings)
    stepwise.prepare(settings.step_scorer, settings.step_weights)


class Judge:
    """Lets the LLM matcher, on its thread, make counted calls on the event loop."""

    def __init__(self, model: Upstream, calls: Calls, deadline: float) -> None:
        self._model = model
        self._calls = calls
        self._deadline = deadline
        self._loop = asyncio.get_running_loop()
        self._asking: asyncio.Task[object] | None = None
        self._dismissed = False

    def __call__(self, prompts: list[str]) -> list[str]:
        return asyncio.run_coroutine_threadsafe(self._ask_all(prompts), self._loop).result()

    def dismiss(self) -> None:
        self._dismissed = True
        if self._asking:
            self._asking.cancel()

    async def _ask_all(self, prompts: list[str]) -> list[str]:
        if self._dismissed:
            raise asyncio.CancelledError
        self._asking = asyncio.current_task()
        return await asyncio.gather(*map(self._ask, prompts))

    async def _ask(self, prompt: str) -> str:
        body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0}
        try:
            reply = await self._calls.complete(self._model, body, "judge", self._deadline)
        except UpstreamError:
            # The steps then stay apart, which can only lower the merging, never lose an answer.
            return ""
        return reply["choices"][0]["message"]["content"] or ""


async def judged(services: Services, judge: Judge | None, work: Callable[[], Result]) -> Result:
    """Run `work` on a thread, and end the judge's calls if the client hangs up."""
    try:
        return await services.off_loop(work)
    except asyncio.CancelledError:
        if judge:
            judge.dismiss()
        raise


class Scoring:
    def __init__(
        self, services: Services, question: str, settings: ScoringSettings, judge: Judge | None = None
    ) -> None:
        self._services = services
        self._question = question
        self._settings = settings
        self._judge = judge
        self._assessor = Assessor(question, settings, judge)

    async def assess(self, samples: Sequence[Sample]) -> Assessment:
        if self._is_quick(samples):
            with contextlib.suppress(WouldBlock):
                return self._assessor.assess(samples, patient=self._services.inline)
        return await self._run(lambda: self._assessor.assess(samples))

    async def consensus(self, samples: Sequence[Sample]) -> Assessment:
        return await self._run(lambda: self._assessor.consensus(samples))

    async def same(self, first: Sample, second: Sample) -> bool:
        """Whether both have an answer, and the same one."""
        leader = (await self.by_vote([first, second])).leader
        return leader is not None and len(leader.samples) == 2

    async def by_vote(self, samples: Sequence[Sample]) -> Assessment:
        settings = ScoringSettings(
            scorer="vote", matcher="exact", answer_pattern=self._settings.answer_pattern
        )
        return await Scoring(self._services, self._question, settings).assess(samples)

    async def feedback(self, assessment: Assessment, sample: int) -> str | None:
        scorer, weights = self._settings.step_scorer, self._settings.step_weights
        return await self._by_step(
            lambda: stepwise.feedback(self._question, assessment, sample, scorer, weights=weights)
        )

    async def step_scores(self, assessment: Assessment) -> Json:
        scorer, weights = self._settings.step_scorer, self._settings.step_weights
        found = await self._by_step(
            lambda: stepwise.attribute(self._question, assessment, scorer, weights=weights)
        )
        chains = assessment.chains
        steps = [
            [{"text": text, "confidence": score} for text, score in zip_longest(chain.steps, scores)]
            for chain, scores in zip(chains, found.steps if found else [()] * len(chains), strict=True)
        ]
        return {"steps": steps, "suspect_steps": list(found.suspects) if found else [None] * len(chains)}

    async def _by_step(self, work: Callable[[], Result]) -> Result | None:
        """None past the step scorer's limits: the samples are paid for, and still hold an answer."""
        try:
            return await self._run(work)
        except InputError as error:
            log.warning("steps were not scored", problem=str(error))
            return None

    def _is_quick(self, samples: Sequence[Sample]) -> bool:
        settings = self._settings
        size = len(self._question) + sum(len(sample.text) + len(sample.reasoning) for sample in samples)
        return (
            settings.matcher in ("exact", "lexical")
            and settings.scorer != "pathconv"
            and settings.answer_pattern is None
            and len(samples) <= _QUICK_SAMPLES
            and size <= _QUICK_CHARS
        )

    async def _run(self, work: Callable[[], Result]) -> Result:
        if self._services.inline and self._judge is None:
            return work()
        return await judged(self._services, self._judge, work)
