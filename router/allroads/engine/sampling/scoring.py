"""Scoring one request's samples, off the event loop and within a time limit."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from allroads.confidence import assessor
from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Assessment, Chain, Sample
from allroads.confidence.scoring import stepwise
from allroads.confidence.settings import ScoringSettings
from allroads.confidence.standalone import step_scores
from allroads.confidence.work_limit import stop_if_abandoned
from allroads.engine.background import Threads
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.money.calls import Calls, CallSpec
from allroads.engine.tracing import current_span
from allroads.errors import InputError
from allroads.logs import log
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.models.compat.constraints import privacy_of
from allroads.models.upstream import Upstream
from allroads.policy.settings import PolicySettings
from allroads.schema import Json

Result = TypeVar("Result")


def prepare(settings: ScoringSettings) -> None:
    """Load the models that scoring needs, or raise. It blocks."""
    assessor.prepare(settings)
    stepwise.prepare(settings.step_scorer, settings.step_weights)


class JudgeModel:
    """Lets the LLM matcher, which runs on a thread, make its calls on the event loop."""

    def __init__(
        self,
        model: Upstream,
        calls: Calls,
        deadline: float,
        priority: SpendPriority,
        asked: Mapping[str, Any],
    ) -> None:
        self.deadline = deadline
        body = {"temperature": 0} | privacy_of(asked)
        self._spec = CallSpec(model, body, Purpose.JUDGE, deadline, priority)
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._asking: asyncio.Task[object] | None = None

    def __call__(self, prompts: list[str]) -> list[str]:
        return asyncio.run_coroutine_threadsafe(self._ask_all(prompts), self._loop).result()

    async def run_on_thread(self, threads: Threads, work: Callable[[], Result]) -> Result:
        """Run `work` on a thread.

        Its calls to the judge end with it, so that all are in the ledger in time.
        """
        try:
            return await threads.run(work)
        finally:
            if self._asking and self._asking.cancel():
                await asyncio.wait([self._asking])

    async def _ask_all(self, prompts: list[str]) -> list[str]:
        stop_if_abandoned()
        self._asking = asyncio.current_task()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._ask_one(prompt)) for prompt in prompts]
        return [task.result() for task in tasks]

    async def _ask_one(self, prompt: str) -> str:
        body = self._spec.body | {"messages": [{"role": "user", "content": prompt}]}
        try:
            return (await self._calls.complete(self._spec._replace(body=body))).first.content
        except UpstreamError:
            # With no reply from the judge, steps are matched by their words. That can change a score, but
            # never loses an answer.
            return ""


class RequestScorer:
    """Scores one request's samples with its route's settings."""

    def __init__(
        self,
        threads: Threads,
        seconds: float,
        asked: RequestView,
        settings: PolicySettings,
        judge: JudgeModel | None,
    ) -> None:
        self.ran_out_of_time = False
        """Whether the policy's scorer timed out. From then on, a plain vote is used in its place."""
        self._threads = threads
        self._seconds = seconds
        self._asked = asked
        self._settings = settings
        self._judge = judge

    @cached_property
    def _assessor(self) -> Assessor:
        return self._settings.assessor(self._asked, self._judge)

    @property
    def _question(self) -> str:
        return self._asked.question.text

    async def assess(self, samples: Sequence[Sample]) -> Assessment:
        """Score samples with the policy's scorer."""
        if not self.ran_out_of_time:
            if assessment := await self.run_within_time_limit(
                lambda: self._assessor.assess(samples), self._judge
            ):
                return assessment
            self.ran_out_of_time = True
        return await self.by_vote(samples)

    async def by_vote(self, samples: Sequence[Sample]) -> Assessment:
        """Group replies by answer, and score them by a plain vote."""
        return await self.run_within_time_limit(
            lambda: self._new_vote_assessor().assess(samples)
        ) or _timed_out_assessment(samples)

    async def feedback(self, assessment: Assessment, sample: int) -> str | None:
        """Write the feedback that names a sample's most suspect step, for a reflection."""
        scorer, weights = self._settings.step_scorer, self._settings.step_weights
        return await self._run_step_scoring(
            lambda: stepwise.feedback(self._question, assessment, sample, scorer, weights=weights)
        )

    async def step_scores(self, assessment: Assessment) -> Json:
        """Score each reasoning step, for a client that asked for that."""

        def steps_without_scores() -> Json:
            steps = [
                [{"text": text, "confidence": None} for text in chain.steps] for chain in assessment.chains
            ]
            return {"steps": steps, "suspect_steps": [None] * len(steps)}

        scores = await self._run_step_scoring(lambda: step_scores(self._question, assessment, self._settings))
        return scores or await self._threads.run(steps_without_scores)

    def _new_vote_assessor(self) -> Assessor:
        """Make a new assessor, since a thread that ran out of time may still be using the old one."""
        return Assessor(self._asked, self._settings.by_vote())

    async def _run_step_scoring(self, work: Callable[[], Result]) -> Result | None:
        """Run step scoring. Past its limits, return None rather than fail a request that has an answer."""
        try:
            return await self.run_within_time_limit(work)
        except InputError as error:
            log.warning("steps were not scored", problem=str(error))
            return None

    async def run_within_time_limit(
        self, work: Callable[[], Result], judge: JudgeModel | None = None
    ) -> Result | None:
        """Run `work` off the event loop. Returns None if it takes longer than `limits.scoring_seconds`."""
        with current_span().start_scoring() as span:
            span.set_scoring_result(result := await self._run_with_timeout(work, judge))
            return result

    async def _run_with_timeout(self, work: Callable[[], Result], judge: JudgeModel | None) -> Result | None:
        if not (judge or self._threads.are_needed):
            return work()
        try:
            async with asyncio.timeout(
                self._seconds + (max(0, judge.deadline - time.monotonic()) if judge else 0)
            ):
                return await (judge.run_on_thread(self._threads, work) if judge else self._threads.run(work))
        except TimeoutError:
            log.warning("scoring ran out of time", seconds=self._seconds)
            return None


def _timed_out_assessment(samples: Sequence[Sample]) -> Assessment:
    """The assessment of samples that there was no time to read."""
    return Assessment(
        tuple(Chain((), None, None) for _ in samples), (), unfinished=True, unfit=tuple(range(len(samples)))
    )
