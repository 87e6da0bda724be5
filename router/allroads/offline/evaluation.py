"""`allroads eval`: replays policies on a recording, and compares them with each model alone.

Start at `Evaluation`. Each policy is first adapted to what the recording holds, and the report gets notes on
how its replay differs from real service.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from allroads.confidence.assessor import prepare
from allroads.confidence.settings import ScoringSettings
from allroads.config.routes import DEFAULT_POLICY, Promise
from allroads.errors import InputError
from allroads.offline import Track
from allroads.offline.recording.check_results import with_check_results
from allroads.offline.recording.format import RecordedRequest, pool_of, read_recording, session_numbers
from allroads.offline.recording.marking import LabelSources, Marking
from allroads.offline.recording.pricing import PricedRecording, Pricing, at_tuned_prices, find_pricing
from allroads.offline.replay.adaptation import AdaptedPolicy, adapt
from allroads.offline.replay.engine import ReplayResult, check_replayable, replay
from allroads.offline.replay.live_judge import LiveJudge
from allroads.offline.report.measure import (
    Baselines,
    MarkedScore,
    oracle_results,
    replay_results,
    score_quality,
)
from allroads.offline.report.model import (
    ApplicationReport,
    EvalReport,
    PolicyPrediction,
    PromiseReplay,
)
from allroads.offline.report.notes import policy_notes, pricing_notes, recording_notes, route_notes
from allroads.offline.report.recommendation import PolicyResults, recommend
from allroads.offline.tuning.promise_cases import grader_price_and_notes, read_recorded_case
from allroads.offline.tuning.promise_replay import PromiseSimulation
from allroads.policy.settings import PolicySettings, load_policy, ready_made_policies
from allroads.schema import validate


def _ready_made_policies() -> dict[str, PolicySettings]:
    """The ready-made policies by name, with the default first and the paper's last."""
    paths = ready_made_policies()
    names = sorted(paths, key=lambda name: (name != DEFAULT_POLICY, name.startswith("paper-")))
    return {name: load_policy(str(paths[name]), Path()) for name in names}


def default_policies(route_policy: PolicySettings | None) -> dict[str, PolicySettings]:
    """The policies to replay when none is named: the route's own, if any, and the ready-made ones."""
    known = _ready_made_policies()
    name = next((name for name, settings in known.items() if settings == route_policy), "Route's policy")
    return ({name: route_policy} if route_policy else {}) | known


def asks_for_judge(policy: PolicySettings) -> bool:
    """Whether a policy of the user's own uses the llm matcher.

    Ready-made ones do not count: a judge costs money, and naming such a policy is no consent to that.
    """
    return policy.matcher == "llm" and policy not in _ready_made_policies().values()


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
    """The most quality that the recommended option may lose, as a share from 0 to 1."""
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
        self.comparison_settings = next(iter(policies.values()))
        """The first policy, whose settings say how replies are compared when they are graded."""
        # A judge's calls cost money, so it is never taken from a config that was only found by default.
        self.judge = None
        if job.config and self._needs_judge(policies):
            self.judge = LiveJudge(job.config, job.route, job.recording, job.max_usd)
        self._prices_from, priced = self._choose_prices(rows, policies)
        self.recording = replace(priced, rows=with_check_results(priced.rows, route))
        self._notes = list(route_notes(route)) if route else []
        if self._prices_from is None:
            self._notes.append(f"Costs are unknown. {self._pricing.reason}")
        self.policies = list(self._replayable_policies(policies))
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
            # --config may have been given only to name a judge. In that case, missing prices are no error.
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

    def _replayable_policies(self, policies: dict[str, PolicySettings]) -> Iterator[AdaptedPolicy]:
        """Adapts each policy. One that cannot be replayed gets a note, or raises if the user named it."""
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
        """For each request, the `Marking` that grades its replies."""
        markings = [Marking(row, self.comparison_settings) for row in self.recording.rows]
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
        """Simulates both kinds of promise, at the percentages that were asked for or else at the route's."""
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
        policy = pricing.route.policy if pricing.route else self.comparison_settings
        grader_price, assumptions = grader_price_and_notes(recording, pricing)
        requests = [read_recorded_case(row, policy) for row in track(recording.rows, "Reading")]
        simulation = PromiseSimulation(requests, recording, policy, grader_price)
        both = [
            each.with_percent(each.percent, is_net=is_net) for each in promises for is_net in (False, True)
        ]
        results = [simulation.replay(promise) for promise in track(both, "Replaying promises")]
        self._notes += assumptions
        if any(recording.caches_alone(row).large.held for row in recording.rows):
            self._notes.append(
                "A promise is priced as if every model had been sent every request. In service, a model that "
                "gets only some of them has less in its cache, and costs more."
            )
        return results

    def report(self, promises: list[PromiseReplay], advance: Callable[[], None]) -> EvalReport:
        """Replays every policy and measures it. Calls `advance` once for each request under each policy."""
        recording, rows, baselines = self.recording, self.recording.rows, self.baselines
        notes = [*self._notes, *recording.notes, *recording_notes(rows, baselines.alone)]
        notes += pricing_notes(recording)
        results, predictions = [], []
        for policy in self.policies:
            self._runs[policy.name] = run = replay(recording, policy.settings, policy.judge, advance)
            notes += policy_notes(policy, recording, run)
            served = np.asarray(replay_results(run, self.markings))
            missed = np.array([each.ran_out or bool(each.lacking) for each in run])
            results.append(PolicyResults(policy.name, served, missed, policy.is_faithful))
            predictions.append(self._build_prediction(policy, results[-1]))
        evidence = LabelSources(self.markings)
        alone = {model: baselines.performance(each) for model, each in baselines.alone.items()}
        return EvalReport(
            recording=self._job.recording.name,
            questions=len(rows),
            without_gold=sum(row.gold is None for row in rows),
            ungraded=evidence.unmarked,
            evidence=evidence,
            grader=evidence.grader,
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
            tags=list(self._application_reports(results)),
            promises=promises,
        )

    def reported_confidences(self, policy: AdaptedPolicy) -> dict[int, MarkedScore]:
        """By request, the confidence that the client got in the policy's replay, and whether it was right."""
        return {
            index: MarkedScore(each.leader is not None and marking.right(each.leader), each.confidence)
            for index, (each, marking) in enumerate(zip(self._runs[policy.name], self.markings, strict=True))
            if each.confidence is not None and marking.can_grade
        }

    def _build_prediction(self, policy: AdaptedPolicy, results: PolicyResults) -> PolicyPrediction:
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
            skipped=sum(each.skipped for each in run) / len(run),
            unchecked=sum(each.unchecked for each in run) / len(run),
            served_by={model: count / len(run) for model, count in served_by.most_common()},
            confidence=score_quality(self.reported_confidences(policy), self.baselines),
        )

    def _break_even_price_ratio(self, run: Sequence[ReplayResult]) -> float | None:
        """The small models' tokens that the policy spent for each token of the large model that it saved."""
        always_large = sum(row.tokens(row.large[0]) for row in self.recording.rows)
        saved = always_large - sum(each.large_tokens for each in run)
        if saved <= 0 or any(each.climbed for each in run):
            return None
        return sum(each.small_tokens for each in run) / saved

    def _application_reports(self, results: Sequence[PolicyResults]) -> Iterator[ApplicationReport]:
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
    """At most `limit` rows in their original order, in whole sessions but for one. The same in every run."""
    if not limit or limit >= len(rows):
        return rows
    sessions = session_numbers(rows)
    count = max(sessions) + 1
    ranks = {each: rank for rank, each in enumerate(random.Random(0).sample(range(count), min(limit, count)))}
    by_rank = sorted(range(len(rows)), key=lambda index: ranks.get(sessions[index], count))
    return [rows[index] for index in sorted(by_rank[:limit])]
