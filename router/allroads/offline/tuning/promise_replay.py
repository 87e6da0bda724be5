"""Estimates what a promise would cost and save, by replaying it on a recording from a cold start.

A recording is shorter than a warm-up, so its requests must be repeated, and a fit would memorise repeated
requests. The plan is therefore fitted to one half of the recording and serves a long stream drawn from the
other half. Then the halves are swapped.
"""

import asyncio
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from allroads.config.routes import Promise
from allroads.errors import InputError
from allroads.fitting.cases import Case
from allroads.fitting.dataset import count_replies
from allroads.offline.recording.format import pool_of
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.cases import play_case
from allroads.offline.report.model import PromiseReplay
from allroads.offline.tuning.promise_cases import RecordedCase
from allroads.policy.protocol import Action
from allroads.policy.settings import PolicySettings
from allroads.policy.signals.base import SampleCall
from allroads.policy.tuned.policy import TunedPolicy
from allroads.prices import Price, cost_of
from allroads.promise import rules
from allroads.promise.account import Account, Count
from allroads.promise.credit import LocalCredit
from allroads.promise.fitting import OTHER_PERCENTS, fit_plan
from allroads.promise.plan import FitInput, PromisePlan
from allroads.state import Store

_REQUESTS = 5000
"""The length of each stream, after its warm-up."""
_MIN_REQUESTS = 40
# A smaller promise needs a longer warm-up. At this percentage it already takes 50,000 requests.
_MIN_PERCENT = 0.1
# `cost_weight_factor` is rounded to multiples of 1/20, so that a repeated request can reuse its decision.
_FACTOR_STEPS = 20


class _PolicyOutcome(NamedTuple):
    """What the policy did with a request."""

    accepted: int | None = None
    """The index of the accepted reply in its case, or None for an escalation."""
    drawn: frozenset[int | None] = frozenset()
    usd: float = 0


class _ServedRequest(NamedTuple):
    """Which reply a request got, and what it cost in all."""

    request: RecordedCase
    served: int | None
    """None for the large model's reply."""
    usd: float


class PromiseSimulation:
    """Replays promises of any size on one recording."""

    def __init__(
        self,
        requests: Sequence[RecordedCase],
        recording: PricedRecording,
        settings: PolicySettings,
        grader: Price | None,
    ) -> None:
        """Raises `InputError` for a recording that no promise can be replayed on."""
        self.recording, self.settings, self.grader = recording, settings, grader
        shuffled = random.Random(0).sample(list(requests), len(requests))
        self._halves = shuffled[::2], shuffled[1::2]
        self._cases = [
            [each.training_case(grader) for each in half if each.is_comparable][: rules.KEPT_CASES]
            for half in self._halves
        ]
        self._is_graded = any("not_worse" in each.verdicts for each in requests)
        self._runs: dict[tuple[float, float], tuple[PromiseReplay, list[PromisePlan]]] = {}
        if min(map(len, self._cases)) < _MIN_REQUESTS // 2:
            raise InputError(
                f"replaying a promise needs at least {_MIN_REQUESTS} requests with a whole reply of the "
                f"large model, and this recording has {sum(map(len, self._cases))}"
            )
        if not all(count_replies(cases).keys() - recording.ladder for cases in self._cases):
            raise InputError("no small model answers even half of the requests. Record one pool at a time.")

    def replay(self, promise: Promise) -> PromiseReplay:
        """Replays a promise. If it saves nothing, replays larger ones to find the smallest that saves."""
        percent, confidence = promise.max_worse_percent, promise.confidence
        if percent < _MIN_PERCENT:
            raise InputError(f"a promise under {_MIN_PERCENT}% warms up for too long to be replayed")
        found, plans = self._simulate(percent, confidence)
        if not found.saves_nothing:
            return found
        hints = [percent if plan.saves else plan.would_save_at for plan in plans]
        least = min(filter(None, hints), default=100)
        others = (other for other in OTHER_PERCENTS if percent < other >= least)
        saving = (other for other in others if not self._simulate(other, confidence)[0].saves_nothing)
        return replace(found, would_save_at_percent=next(saving, None))

    def call_usd(self, call: SampleCall) -> float:
        price = self.recording.prices[call.source]
        return cost_of(call.usage, price) + cost_of(call.check_usage, price)

    def large_usd(self, request: RecordedCase) -> float:
        return cost_of(request.case.large.usage, self.recording.large_price)

    def _simulate(self, percent: float, confidence: float) -> tuple[PromiseReplay, list[PromisePlan]]:
        if (percent, confidence) not in self._runs:
            promise = Promise(max_worse_percent=percent, confidence=confidence)
            plans = [self._fit_plan(percent, cases) for cases in self._cases]
            streams = [
                asyncio.run(_SimulatedProxy(self, promise, plan, unseen, seed).serve())
                for seed, (plan, unseen) in enumerate(zip(plans, reversed(self._halves), strict=True))
            ]
            warm_up = [each for stream in streams for each in stream[:-_REQUESTS]]
            after = [each for stream in streams for each in stream[-_REQUESTS:]]
            self._runs[percent, confidence] = self._summarise(promise, warm_up, after), plans
        return self._runs[percent, confidence]

    def _fit_plan(self, percent: float, cases: list[Case]) -> PromisePlan:
        recording, tuned = self.recording, self.settings.tuned
        return fit_plan(
            FitInput(
                max_worse_percent=percent,
                cases=cases,
                total_cases=len(cases),
                prices=dict(recording.prices),
                large_price=recording.large_price,
                ladder=recording.ladder,
                open_ended=self.settings.open_ended,
                start=tuned.answer if tuned else {},
            )
        )

    def _summarise(
        self, promise: Promise, warm_up: list[_ServedRequest], after: list[_ServedRequest]
    ) -> PromiseReplay:
        def cost_percent(part: list[_ServedRequest]) -> float:
            return 100 * sum(each.usd for each in part) / sum(self.large_usd(each.request) for each in part)

        worse = [not request.marks[served].passes for request, served, _ in after if served is not None]
        known = [
            (r.truths[-1 if served is None else served], r.truths[-1]) for r, served, _ in after if r.truths
        ]
        return PromiseReplay(
            max_worse_percent=promise.max_worse_percent,
            confidence_percent=100 * promise.confidence,
            warm_up_requests=len(warm_up) // 2,
            warm_up_cost_percent=cost_percent(warm_up),
            requests=_REQUESTS,
            cost_percent=cost_percent(after),
            cheap_percent=100 * len(worse) / len(after),
            worse_percent=100 * sum(worse) / len(after),
            quality_percent=100 * fmean(ours for ours, _ in known) if known else None,
            large_quality_percent=100 * fmean(theirs for _, theirs in known) if known else None,
            saves_nothing=cost_percent(after) >= 100,
            would_save_at_percent=None,
            worse_rests_on="grader" if self._is_graded else "agreement",
        )


class _SimulatedProxy:
    """A lone replica that serves recorded requests by the live rules, and whose spot checks end at once."""

    def __init__(
        self,
        simulation: PromiseSimulation,
        promise: Promise,
        plan: PromisePlan,
        requests: Sequence[RecordedCase],
        seed: int,
    ) -> None:
        self._simulation, self._plan, self._requests = simulation, plan, requests
        self._credit, self._account = (
            LocalCredit(promise.max_worse_share),
            Account.new(promise.confidence, 0),
        )
        self._pool = pool_of(simulation.recording.rows)
        self._policy = TunedPolicy(plan.tuning, self._pool, simulation.recording.ladder)
        self._history, self._random = Store().history("promise"), random.Random(seed)
        self._decided: dict[tuple[int, float], _PolicyOutcome] = {}

    @property
    def _is_warm(self) -> bool:
        """Whether the warm-up is over.

        Before its first fit a live route uses its own policy. That cannot be run on a case, so here the large
        model answers until then.
        """
        return self._credit.counts.get(Count.CASES, 0) >= rules.FIRST_CASES and rules.can_serve_cheaply(
            self._credit
        )

    async def serve(self) -> list[_ServedRequest]:
        """Serves the warm-up, and then `_REQUESTS` more."""
        indexes = self._endless_shuffled_indexes()
        warm_up = []
        while not self._is_warm:
            warm_up.append(await self._serve_request(next(indexes)))
        return warm_up + [await self._serve_request(next(indexes)) for _ in range(_REQUESTS)]

    def _endless_shuffled_indexes(self) -> Iterator[int]:
        while True:
            yield from self._random.sample(range(len(self._requests)), len(self._requests))

    async def _serve_request(self, index: int) -> _ServedRequest:
        credit, request, simulation = self._credit, self._requests[index], self._simulation
        promise = rules.RequestPromise(credit, self._plan, self._random.random())
        served, drawn, usd = await self._decide(index) if self._is_warm else _PolicyOutcome()
        checked = None
        if served is not None and promise.draw_spot_check():
            if promise.awaits_mark:
                promise.resolve(request.marks[served])
                checked, usd = served, usd + request.grading_usd([served], simulation.grader)
            served = None
        if served is None:
            case_usd = self._collect_case(request, drawn, checked) if promise.is_training_case else 0
            usd += simulation.large_usd(request) + case_usd
        credit.count(Count.ALWAYS_LARGE_USD, simulation.large_usd(request))
        promise.record_answer(cheaply=served is not None)
        self._account.apply_report(credit.report(), 0)
        credit.confirm(self._account)
        return _ServedRequest(request, served, usd)

    async def _decide(self, index: int) -> _PolicyOutcome:
        factor = round(self._credit.cost_weight_factor * _FACTOR_STEPS) / _FACTOR_STEPS
        if (index, factor) not in self._decided:
            case, policy = self._requests[index].case, self._policy.with_cost_weight_times(factor)
            open_ended = self._simulation.settings.open_ended
            concluded, best, _ = await play_case(case, self._pool, policy, open_ended, self._history)
            self._decided[index, factor] = _PolicyOutcome(
                best if concluded.verdict.action == Action.ACCEPT else None,
                frozenset(case.reply_indexes(concluded.seen.sources)),
                sum(self._simulation.call_usd(call) for call in concluded.seen.replies if call.usage.prompt),
            )
        return self._decided[index, factor]

    def _collect_case(
        self, request: RecordedCase, drawn: frozenset[int | None], checked: int | None
    ) -> float:
        """Counts a training case. Returns the extra cost: undrawn replies, grading, any second large call."""
        simulation, replies = self._simulation, list(enumerate(request.case.replies))
        self._credit.count(Count.CASES if request.is_comparable else Count.CASES_FAILED)
        usd = sum(simulation.call_usd(reply.drawn) for index, reply in replies if index not in drawn)
        usd += request.grading_usd((index for index, _ in replies if index != checked), simulation.grader)
        if self._random.random() < rules.ASK_TWICE_SHARE:
            # The large model is asked twice. Its second reply is not recorded, so assume that it is graded.
            usd += simulation.large_usd(request)
            usd += cost_of(request.grading[0], simulation.grader) if simulation.grader else 0
        self._credit.count(Count.CASES_USD, usd)
        return usd
