"""After a promise has served the large model's reply: was the cheap one worse, and what can be learnt?"""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from allroads.engine.baseline_cost import BaselineCost
from allroads.engine.context import Context
from allroads.engine.followup.capture import ask_large, every_sample
from allroads.engine.followup.grader import Grade, grade
from allroads.engine.outcome import Outcome
from allroads.engine.promise.request import RequestPromise
from allroads.engine.sampling.replies import SampledReply, by_answer
from allroads.engine.sampling.sampler import Sampler, is_outage
from allroads.fitting.cases import Attempt, Case, cheap_replies
from allroads.models import UpstreamError
from allroads.models.backend import Purpose
from allroads.policy.signals import SIGNALS
from allroads.policy.signals.prior import buckets_of
from allroads.policy.signals.reading import SignalAssessor
from allroads.promise.account import Count

MOST_SAMPLES_OF_ONE_MODEL = 4
# The large model is asked again in this share of the studies.
ASKED_TWICE = 0.15


class PromiseCheck:
    def __init__(self, context: Context, pledge: RequestPromise, sampler: Sampler, served: Outcome) -> None:
        """`context` and `sampler` are the follow-up's own."""
        assert served.reply and served.served_by and served.decision
        self._context, self._pledge, self._sampler = context, pledge, sampler
        self._route = pledge.configured
        self._large = sampler.form.read(served.served_by, served.reply.split()[0], is_sample=False)
        self._ours = served.decision.best if pledge.has_a_stake else None
        self._graded = 0

    async def run(self, always_large: BaselineCost) -> bool | None:
        """Whether the cheap reply that a toss sent up was worse. None if there was none, or no telling."""
        worse = None
        if self._ours:
            marks = await self._are_worse([self._ours])
            worse = marks[0] if marks else None
            self._pledge.resolve(worse)
        if self._pledge.is_studied and self._large.sample.source == self._route.settings.escalate_to[0]:
            meter, ledger = self._pledge.keeper.meter, self._context.calls.ledger
            before = ledger.cost_usd or 0
            if not await self._study(worse):
                meter.count(Count.STUDIES_FAILED)
            elif random.random() < ASKED_TWICE:
                await self._ask_twice()
            meter.count(Count.STUDIES_USD, (ledger.cost_usd or 0) - before)
        # The saving is then not reckoned as if the large model wrote as much as the small one.
        if cheap := self._ours or next((each for each in self._sampler.replies if each.sample.usable), None):
            always_large.learn(self._sampler.form, cheap, self._large)
        return worse

    async def _are_worse(self, replies: Sequence[SampledReply]) -> list[bool] | None:
        """None where the large model's reply, the comparer or the grader's server gave nothing to go by."""
        scoring, samples = self._sampler.scoring, [self._large.sample, *(each.sample for each in replies)]
        read = await scoring.by_vote(samples)
        if read.unfinished or not read.chains[0].complete:
            return None
        agreeing, grades = next(own for own in by_answer(samples, read) if 0 in own), [Grade()] * len(replies)
        if (grader := self._route.settings.grader) and len(agreeing) < len(samples):
            grades = await grade(self._context, grader, scoring, samples[0], samples[1:])
        if any(each.error and is_outage(each.error) for each in grades):
            return None
        self._graded += sum(each.verdict is not None and each.has_answer for each in grades)
        return [i not in agreeing and each.verdict != "not_worse" for i, each in enumerate(grades, 1)]

    async def _study(self, ours_is_worse: bool | None) -> bool:
        """Every reply that a policy could have asked for, marked, and kept with no text."""
        sampler, route, context = self._sampler, self._route, self._context
        pool = route.settings.sample
        wanted = [*every_sample(route)[: max(len(pool), MOST_SAMPLES_OF_ONE_MODEL)], *sampler.able_rungs]
        missing = Counter(wanted) - Counter(each.sample.source for each in sampler.replies)
        await sampler.draw_all(list(missing.elements()), Purpose.AUDIT, logprobs=True)
        if route.policy_settings.tuned and route.policy_settings.tuned.self_check:
            await sampler.check(route.policy_settings.tuned.self_check)
        replies = [each for each in sampler.replies if each.reply]
        others = [each for each in replies if each is not self._ours or ours_is_worse is None]
        # An outage says nothing of the request.
        if sampler.was_hindered or not replies or (marks := await self._are_worse(others)) is None:
            return False
        worse = dict(zip(map(id, others), marks, strict=True))
        qualities = [1.0 - worse.get(id(each), bool(ours_is_worse)) for each in replies]
        case = await context.services.threads.run(lambda: self._case(replies, qualities))
        calls = [call.cost_usd or 0 for call in context.calls.ledger.calls if call.purpose == Purpose.GRADE]
        grading_usd = sum(calls) / max(len(calls), 1) * min(self._graded / len(replies), 1)
        self._pledge.keeper.add(replace(case, grading_usd=grading_usd))
        return True

    def _case(self, replies: Sequence[SampledReply], qualities: Sequence[float]) -> Case:
        asked, rules, large = self._context.request.asked, self._route.policy_settings, self._large
        assert large.reply
        lone_prose = rules.open_ended == "check"
        assessor = SignalAssessor(asked, rules.by_vote(), signals=SIGNALS, lone_prose=lone_prose)
        assessment, calls = (
            assessor.assess([each.sample for each in replies]),
            [each.drawn for each in replies],
        )
        # Whichever reply comes first in a trial pays for the self-check that they shared.
        checks = {call.source: call.check_usage for call in calls if call.check_usage.prompt}
        calls = [call._replace(check_usage=checks.get(call.source, call.check_usage)) for call in calls]
        return Case(
            calls[0].usage.prompt,
            buckets_of(asked),
            cheap_replies(assessment, calls, qualities, lone_prose=lone_prose),
            assessment.likeness,
            Attempt(large.sample.source, 1.0, large.reply.usage),
            copied=assessment.copied,
        )

    async def _ask_twice(self) -> None:
        with suppress(UpstreamError):
            again = await ask_large(self._context, self._route, self._sampler)
            if again.sample.source == self._large.sample.source and (marks := await self._are_worse([again])):
                self._pledge.keeper.meter.count(Count.ASKED_TWICE)
                self._pledge.keeper.meter.count(Count.WORSE_THAN_ITSELF, marks[0])
