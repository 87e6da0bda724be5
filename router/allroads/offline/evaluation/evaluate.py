"""Runs `eval` on a recording: reads and checks the inputs, replays the policies, and builds the report."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from allroads.confidence.assessor import prepare
from allroads.confidence.settings import ScoringSettings
from allroads.config.routes import Promise
from allroads.errors import InputError
from allroads.offline import Track
from allroads.offline.evaluation import caveats
from allroads.offline.evaluation.policies import AdaptedPolicy, adapt, asks_for_judge, default_policies
from allroads.offline.recording.format import RecordedRequest, pool_of, read_recording
from allroads.offline.recording.marking import LabelSources, Marking
from allroads.offline.recording.pricing import PricedRecording, Pricing, at_tuned_prices, find_pricing
from allroads.offline.replay.engine import ReplayResult, check_replayable, replay
from allroads.offline.replay.live_judge import LiveJudge
from allroads.offline.report.measure import (
    Baselines,
    MarkedScore,
    oracle_results,
    replay_results,
    score_quality,
)
from allroads.offline.report.model import ApplicationReport, EvalReport, PolicyPrediction, PromiseReplay
from allroads.offline.report.recommendation import PolicyResults, recommend
from allroads.offline.tuning.promise_cases import grading_terms, read_recorded
from allroads.offline.tuning.promise_replay import PromiseSimulation
from allroads.policy.settings import PolicySettings, load_policy
from allroads.schema import validate


@dataclass(frozen=True, slots=True)
class EvalJob:
    """The options of `allroads eval` that apply to a recording."""

    recording: Path
    policies: Sequence[str]
    promise_percents: Sequence[float]
    matchers: Sequence[str]
    config: Path | None
    route: str | None
    price_ratio: float | None
    limit: int | None
    max_loss: float
    """A share, not points."""
    max_usd: float | None


class Evaluation:
    """One run of `eval`. Creating it reads and checks the inputs, and calls no model.

    If `judge` is set, `report` calls a live model, and must run inside `with evaluation.judge`.
    """

    def __init__(self, job: EvalJob) -> None:
        self._job = job
        named = {name: load_policy(name, Path()) for name in job.policies}
        extra_scoring = [validate(ScoringSettings, {"matcher": name}, "--matcher") for name in job.matchers]
        self.matchers = [settings.matcher for settings in extra_scoring]
        if job.config is None and "llm" in self.matchers:
            raise InputError("--matcher llm asks a live model to compare steps. Give --config.")
        rows = _random_subset(read_recording(job.recording), job.limit)
        self._pricing = self._find_pricing(rows, named)
        route = self._pricing.route
        policies = named or default_policies(route.policy if route else None)
        self.comparing = next(iter(policies.values()))
        """The first policy, whose settings say how replies are compared when they are graded."""
        # A judge's calls cost money, so it is never taken from a config that was only found by default.
        self.judge = None
        if job.config and self._needs_judge(policies):
            self.judge = LiveJudge(job.config, job.route, job.recording, job.max_usd)
        self._prices_from, self.recording = self._choose_prices(rows, policies)
        self._notes = list(caveats.of_route(route)) if route else []
        if self._prices_from is None:
            self._notes.append(f"Costs are unknown. {self._pricing.reason}")
        self.policies = list(self._replayable(policies))
        for settings in (*extra_scoring, *(policy.settings for policy in self.policies)):
            prepare(settings)
        self._runs: dict[str, list[ReplayResult]] = {}

    def _needs_judge(self, policies: dict[str, PolicySettings]) -> bool:
        return "llm" in self.matchers or any(map(asks_for_judge, policies.values()))

    def _find_pricing(self, rows: Sequence[RecordedRequest], named: dict[str, PolicySettings]) -> Pricing:
        job = self._job
        try:
            return find_pricing(rows, job.config, job.route, job.price_ratio)
        except InputError as error:
            # The config may have been given only for its judge.
            if job.price_ratio is not None or not self._needs_judge(named):
                raise
            return Pricing(None, f"--config gives no prices: {error}")

    def _choose_prices(
        self, rows: Sequence[RecordedRequest], policies: dict[str, PolicySettings]
    ) -> tuple[str | None, PricedRecording]:
        """The source of the prices, and the recording with them: the options', or else a tuned policy's."""
        if self._pricing.recording:
            return str(self._pricing.config or "--price-ratio"), self._pricing.recording
        for name, settings in policies.items():
            if priced := at_tuned_prices(rows, settings):
                return name, priced
        return None, PricedRecording.unpriced(rows)

    def _replayable(self, policies: dict[str, PolicySettings]) -> Iterator[AdaptedPolicy]:
        """Leaves out a policy that cannot be replayed, with a note. If the user named it, it raises."""
        for name, settings in policies.items():
            judge = self.judge if self._needs_judge({name: settings}) else None
            policy = adapt(name, settings, self.recording, judge)
            try:
                check_replayable(self.recording, name, policy.settings, judge)
            except InputError as error:
                if self._job.policies:
                    raise
                self._notes.append(f"Left out: {error}")
            else:
                yield policy

    @cached_property
    def markings(self) -> list[Marking]:
        """For each request, what gives the quality of its replies."""
        markings = [Marking(row, self.comparing) for row in self.recording.rows]
        if not any(marking.can_grade for marking in markings):
            raise InputError(
                "nothing can be graded: there are no labels or gold answers, and the large model's replies "
                "state no answer. For a format of your own, give a policy with `answer_pattern`."
            )
        return markings

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines.of_recording(self.recording, self.markings)

    def simulate_promises(self, track: Track) -> list[PromiseReplay]:
        """Simulates the promises that were asked for, at the route's confidence, or else the route's own."""
        route, percents = self._pricing.route, dict.fromkeys(self._job.promise_percents)
        own = route.promise if route else None
        if percents:
            confidence = {"confidence": own.confidence} if own else {}
            return self._simulate([Promise(max_worse_percent=each, **confidence) for each in percents], track)
        try:
            return self._simulate([own], track) if own else []
        except InputError as error:
            self._notes.append(f"The route's promise was not replayed: {error}")
            return []

    def _simulate(self, promises: Sequence[Promise], track: Track) -> list[PromiseReplay]:
        recording, pricing = self.recording, self._pricing
        if not recording.is_priced:
            raise InputError(f"a promise weighs cost against risk, so it needs prices. {pricing.reason}")
        policy = pricing.route.policy if pricing.route else self.comparing
        grader_price, assumptions = grading_terms(recording, pricing)
        requests = [read_recorded(row, policy) for row in track(recording.rows, "Reading")]
        simulation = PromiseSimulation(requests, recording, policy, grader_price)
        results = [simulation.replay(promise) for promise in track(promises, "Replaying promises")]
        self._notes += assumptions
        return results

    def report(self, promises: list[PromiseReplay], advance: Callable[[], None]) -> EvalReport:
        """Replays every policy and measures it. Calls `advance` once for each request under each policy."""
        recording, rows, baselines = self.recording, self.recording.rows, self.baselines
        notes = [*self._notes, *recording.notes, *caveats.of_recording(rows, baselines.alone)]
        results, predictions = [], []
        for policy in self.policies:
            self._runs[policy.name] = run = replay(recording, policy.settings, policy.judge, advance)
            notes += caveats.of_policy(policy, recording, run)
            served = np.asarray(replay_results(run, self.markings))
            missed = np.array([each.ran_out or bool(each.lacking) for each in run])
            results.append(PolicyResults(policy.name, served, missed, policy.is_faithful))
            predictions.append(self._prediction(policy, results[-1]))
        evidence = LabelSources(self.markings)
        alone = {model: baselines.performance(each) for model, each in baselines.alone.items()}
        return EvalReport(
            recording=self._job.recording.name,
            questions=len(rows),
            without_gold=sum(row.gold is None for row in rows),
            ungraded=evidence.unmarked,
            evidence=evidence,
            small_models=pool_of(rows),
            middle_models=recording.ladder,
            best_small_model=baselines.best_small_model,
            large_model=rows[0].large[0].model,
            samples=max(len(row.small) for row in rows),
            price_ratio=recording.ratio,
            prices_from=self._prices_from,
            caveats=notes,
            recommendation=recommend(results, baselines, evidence, self._job.max_loss),
            policies=predictions,
            baselines={
                "always_small": alone[baselines.best_small_model],
                "always_large": alone[baselines.large_model],
                "oracle": baselines.performance(oracle_results(recording, self.markings)),
            },
            alone=alone,
            tags=list(self._applications(results)),
            promises=promises,
        )

    def reported_confidences(self, policy: AdaptedPolicy) -> list[MarkedScore]:
        """The confidences that clients got in the policy's replay, each with whether its answer was right."""
        return [
            MarkedScore(each.leader is not None and marking.right(each.leader), each.confidence)
            for each, marking in zip(self._runs[policy.name], self.markings, strict=True)
            if each.confidence is not None and marking.can_grade
        ]

    def _prediction(self, policy: AdaptedPolicy, results: PolicyResults) -> PolicyPrediction:
        run, settings = self._runs[policy.name], policy.settings
        compared = self.baselines.compare(results.results)
        served_by = Counter(
            self.baselines.large_model if each.reply is row.large[0] else each.served_by or "no model"
            for each, row in zip(run, self.recording.rows, strict=True)
        )
        return PolicyPrediction(
            **{field.name: getattr(compared, field.name) for field in fields(compared)},
            name=policy.name,
            replaced=policy.replaced,
            is_tuned=settings.tuned is not None,
            ranks=any(rule and rule.lowest_percent for rule in (settings.escalate, settings.reflect)),
            break_even_price_ratio=self._break_even_price_ratio(run),
            calls_per_request=sum(each.calls for each in run) / len(run),
            samples_per_request=sum(each.samples for each in run) / len(run),
            escalated=sum(each.escalated for each in run) / len(run),
            climbed=sum(each.climbed for each in run) / len(run),
            reflected=sum(each.reflected for each in run) / len(run),
            unchecked=sum(each.unchecked for each in run) / len(run),
            served_by={model: count / len(run) for model, count in served_by.most_common()},
            confidence=score_quality(self.reported_confidences(policy)),
        )

    def _break_even_price_ratio(self, run: Sequence[ReplayResult]) -> float | None:
        """The small models' tokens that the policy spent for each token of the large model that it saved."""
        always_large = sum(row.tokens(row.large[0]) for row in self.recording.rows)
        saved = always_large - sum(each.large_tokens for each in run)
        if saved <= 0 or any(each.climbed for each in run):
            return None
        return sum(each.small_tokens for each in run) / saved

    def _applications(self, results: Sequence[PolicyResults]) -> Iterator[ApplicationReport]:
        """A report for each tag, the most common first. There is none if no request has a tag."""
        by_tag: dict[str | None, list[int]] = defaultdict(list)
        for index, row in enumerate(self.recording.rows):
            by_tag[row.tag].append(index)
        if not any(by_tag):
            return
        for tag, requests in sorted(by_tag.items(), key=lambda item: -len(item[1])):
            baselines, policies = self.baselines.subset(requests), [each.subset(requests) for each in results]
            evidence = LabelSources(self.markings[index] for index in requests)
            yield ApplicationReport(
                tag,
                len(requests),
                {policy.name: baselines.performance(policy.results) for policy in policies},
                baselines.performance(baselines.large),
                recommend(policies, baselines, evidence, self._job.max_loss),
            )


def _random_subset(rows: list[RecordedRequest], limit: int | None) -> list[RecordedRequest]:
    """At most `limit` rows in their original order. They are the same in every run."""
    if not limit or limit >= len(rows):
        return rows
    return [rows[index] for index in sorted(random.Random(0).sample(range(len(rows)), limit))]
