"""A promise on a recording, from a cold start.

A recording is shorter than a warm-up, and a fit would memorise one that came round again. So the plan is
fitted to one half and serves a long stream of the other, both ways round.
"""

import asyncio
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from allroads.config.routes import Promise
from allroads.engine.promise.check import ASKED_TWICE
from allroads.errors import InputError
from allroads.fitting.cases import Case
from allroads.fitting.dataset import count_replies
from allroads.offline.recording.format import pool_of
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.cases import CaseSamples
from allroads.offline.report.model import PromiseReplay
from allroads.offline.tuning.promise_cases import RecordedCase
from allroads.policy.cascade import sample_until_decided
from allroads.policy.protocol import Action
from allroads.policy.settings import PolicySettings
from allroads.policy.signals.base import SampleCall
from allroads.policy.tuned.policy import TunedPolicy
from allroads.prices import Price, cost_of
from allroads.promise.account import Account, Count
from allroads.promise.credit import LocalCredit
from allroads.promise.fitting import OTHER_PERCENTS, fit_plan
from allroads.promise.plan import FIRST_CASES, HOPELESS, KEPT_CASES, FitInput, PromisePlan, study_chance
from allroads.state import Store

_REQUESTS = 5000
"""Of each stream, after its warm-up."""
_FEWEST_REQUESTS = 40
# The warm-up grows as the promise shrinks, and at this one it is already 50,000 requests.
_LEAST_PERCENT = 0.1
# A request is decided once for each step of caution, and not each time that it comes round.
_CAUTION_STEPS = 20


class _Decided(NamedTuple):
    accepted: int | None = None
    """The place of the reply in its case."""
    drawn: frozenset[int | None] = frozenset()
    usd: float = 0


class _Answered(NamedTuple):
    request: RecordedCase
    served: int | None
    """None for the large model's reply."""
    usd: float


class PromiseSimulation:
    def __init__(
        self,
        requests: Sequence[RecordedCase],
        lineup: PricedRecording,
        settings: PolicySettings,
        grader: Price | None,
    ) -> None:
        """Raises `InputError` for a recording that no promise can be replayed on."""
        self.lineup, self.settings, self.grader = lineup, settings, grader
        shuffled = random.Random(0).sample(list(requests), len(requests))
        self._halves = shuffled[::2], shuffled[1::2]
        self._cases = [
            [each.case(grader) for each in half if each.is_comparable][:KEPT_CASES] for half in self._halves
        ]
        self._is_graded = any(any(each.cleared) for each in requests)
        self._runs: dict[tuple[float, float], tuple[PromiseReplay, list[PromisePlan]]] = {}
        if min(map(len, self._cases)) < _FEWEST_REQUESTS // 2:
            raise InputError(
                f"replaying a promise needs at least {_FEWEST_REQUESTS} requests with a whole reply of the "
                f"large model, and this recording has {sum(map(len, self._cases))}"
            )
        if not all(count_replies(cases).keys() - lineup.ladder for cases in self._cases):
            raise InputError("no small model answers even half of the requests. Record one pool at a time.")

    def replay(self, promise: Promise) -> PromiseReplay:
        """A promise that it names as one that would save has been replayed too, and did."""
        percent, confidence = promise.max_worse_percent, promise.confidence
        if percent < _LEAST_PERCENT:
            raise InputError(f"a promise under {_LEAST_PERCENT}% warms up for too long to be replayed")
        found, plans = self._run(percent, confidence)
        if not found.saves_nothing:
            return found
        hints = [percent if plan.saves else plan.would_save_at for plan in plans]
        least = min(filter(None, hints), default=100)
        others = (other for other in OTHER_PERCENTS if percent < other >= least)
        saving = (other for other in others if not self._run(other, confidence)[0].saves_nothing)
        return replace(found, would_save_at_percent=next(saving, None))

    def usd(self, call: SampleCall) -> float:
        price = self.lineup.prices[call.source]
        return cost_of(call.usage, price) + cost_of(call.check_usage, price)

    def large_usd(self, request: RecordedCase) -> float:
        return cost_of(request.compared.large.usage, self.lineup.large_price)

    def _run(self, percent: float, confidence: float) -> tuple[PromiseReplay, list[PromisePlan]]:
        if (percent, confidence) not in self._runs:
            promise = Promise(max_worse_percent=percent, confidence=confidence)
            plans = [self._fit(percent, cases) for cases in self._cases]
            streams = [
                asyncio.run(_Stream(self, promise, plan, unseen, seed).serve())
                for seed, (plan, unseen) in enumerate(zip(plans, reversed(self._halves), strict=True))
            ]
            warm_up = [each for stream in streams for each in stream[:-_REQUESTS]]
            after = [each for stream in streams for each in stream[-_REQUESTS:]]
            self._runs[percent, confidence] = self._figures(promise, warm_up, after), plans
        return self._runs[percent, confidence]

    def _fit(self, percent: float, cases: list[Case]) -> PromisePlan:
        lineup, tuned = self.lineup, self.settings.tuned
        return fit_plan(
            FitInput(
                max_worse_percent=percent,
                cases=cases,
                studied=len(cases),
                prices=dict(lineup.prices),
                large_price=lineup.large_price,
                ladder=lineup.ladder,
                open_ended=self.settings.open_ended,
                start=tuned.answer if tuned else {},
            )
        )

    def _figures(self, promise: Promise, warm_up: list[_Answered], after: list[_Answered]) -> PromiseReplay:
        def cost(part: list[_Answered]) -> float:
            return 100 * sum(each.usd for each in part) / sum(self.large_usd(each.request) for each in part)

        worse = [request.worse[served] for request, served, _ in after if served is not None]
        known = [
            (r.truths[-1 if served is None else served], r.truths[-1]) for r, served, _ in after if r.truths
        ]
        return PromiseReplay(
            max_worse_percent=promise.max_worse_percent,
            confidence_percent=100 * promise.confidence,
            warm_up_requests=len(warm_up) // 2,
            warm_up_cost_percent=cost(warm_up),
            requests=_REQUESTS,
            cost_percent=cost(after),
            cheap_percent=100 * len(worse) / len(after),
            worse_percent=100 * sum(worse) / len(after),
            quality_percent=100 * fmean(ours for ours, _ in known) if known else None,
            large_quality_percent=100 * fmean(theirs for _, theirs in known) if known else None,
            saves_nothing=cost(after) >= 100,
            would_save_at_percent=None,
            worse_rests_on="grader" if self._is_graded else "agreement",
        )


class _Stream:
    """One replica that does as `Pledge` and `Review` do, and whose comparisons end at once."""

    def __init__(
        self,
        rehearsal: PromiseSimulation,
        promise: Promise,
        plan: PromisePlan,
        requests: Sequence[RecordedCase],
        seed: int,
    ) -> None:
        self._rehearsal, self._plan, self._requests = rehearsal, plan, requests
        self._meter, self._account = (
            LocalCredit(promise.max_worse_share),
            Account.opened(promise.confidence, 0),
        )
        self._pool = pool_of(rehearsal.lineup.rows)
        self._policy = TunedPolicy(plan.tuning, self._pool, rehearsal.lineup.ladder)
        self._history, self._chance = Store().history("promise"), random.Random(seed)
        self._decided: dict[tuple[int, float], _Decided] = {}

    @property
    def _may_sample(self) -> bool:
        """Until its first fit a live route has its own policy, which a case cannot be played through."""
        return self._meter.counts.get(Count.CASES, 0) >= FIRST_CASES and self._meter.least_chance <= HOPELESS

    async def serve(self) -> list[_Answered]:
        turns = self._turns()
        warm_up = []
        while not self._may_sample:
            warm_up.append(await self._answer(next(turns)))
        return warm_up + [await self._answer(next(turns)) for _ in range(_REQUESTS)]

    def _turns(self) -> Iterator[int]:
        while True:
            yield from self._chance.sample(range(len(self._requests)), len(self._requests))

    async def _answer(self, index: int) -> _Answered:
        meter, request, coin = self._meter, self._requests[index], self._chance.random()
        is_studied = coin < study_chance(meter.counts, meter.least_chance, self._plan)
        served, drawn, usd = await self._decide(index) if self._may_sample else _Decided()
        checked = None
        if served is not None and (toss := meter.toss(self._plan.chance, coin)).went_up:
            if toss.chance < 1:
                meter.resolve(toss, request.worse[served] if request.is_comparable else None)
                checked, usd = served, usd + request.grading_usd([served], self._rehearsal.grader)
            served = None
        if served is None:
            usd += self._rehearsal.large_usd(request) + (is_studied and self._study(request, drawn, checked))
        meter.count(Count.ALWAYS_LARGE_USD, self._rehearsal.large_usd(request))
        meter.answered(cheaply=served is not None, by_toss=True)
        self._account.settle(meter.statement(), 0)
        meter.confirm(self._account)
        return _Answered(request, served, usd)

    async def _decide(self, index: int) -> _Decided:
        caution = round(self._meter.caution * _CAUTION_STEPS) / _CAUTION_STEPS
        if (index, caution) not in self._decided:
            case, policy = self._requests[index].compared, self._policy.with_cost_weight_times(caution)
            samples, open_ended = CaseSamples(case, self._pool), self._rehearsal.settings.open_ended
            concluded = await sample_until_decided(policy, open_ended, samples, self._history)
            self._decided[index, caution] = _Decided(
                samples.best(concluded) if concluded.verdict.action == Action.ACCEPT else None,
                frozenset(case.reply_indexes(concluded.seen.sources)),
                sum(self._rehearsal.usd(call) for call in concluded.seen.replies if call.usage.prompt),
            )
        return self._decided[index, caution]

    def _study(self, request: RecordedCase, drawn: frozenset[int | None], checked: int | None) -> float:
        """What it costs: the replies not yet drawn, their grading, and now and then the large model again."""
        rehearsal, replies = self._rehearsal, list(enumerate(request.compared.replies))
        self._meter.count(Count.CASES if request.is_comparable else Count.STUDIES_FAILED)
        usd = sum(rehearsal.usd(reply.drawn) for place, reply in replies if place not in drawn)
        usd += request.grading_usd((place for place, _ in replies if place != checked), rehearsal.grader)
        if self._chance.random() < ASKED_TWICE:
            # Its second reply was not recorded, so a grader is taken to be needed.
            usd += rehearsal.large_usd(request)
            usd += cost_of(request.grading[0], rehearsal.grader) if rehearsal.grader else 0
        self._meter.count(Count.STUDIES_USD, usd)
        return usd
