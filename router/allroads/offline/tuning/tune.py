"""From a recording and a target to a policy, with figures from requests that its fit never saw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from allroads.confidence.scoring.fused.weights import shipped_weights
from allroads.errors import InputError
from allroads.fitting.cases import Case
from allroads.fitting.dataset import Array, Dataset, PricesAndRoles, count_replies
from allroads.fitting.estimators import TrainingSplit
from allroads.fitting.search import FittedPlan
from allroads.fitting.simulate import Qualities, SimulatedOutcomes
from allroads.fitting.targets import PlanMetrics, Target
from allroads.offline.recording.marking import LabelSources
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.tuning.cases import read_case
from allroads.offline.tuning.holdout import play_held_out
from allroads.policy.settings import PolicySettings, SampleRange

FOLDS = 5
_FEWEST_REQUESTS = 20
_NO_SAVING = 0.99
PASSES = 3
"""How many times `tune_policy` calls `advance` for each request."""

Advance = Callable[[], None]


@dataclass(frozen=True, slots=True)
class TuningJob:
    target: Target
    max_waves: int
    base: PolicySettings
    """Its keys on prompts and on reading replies are kept."""


@dataclass(frozen=True, slots=True)
class TuningResult:
    job: TuningJob
    lineup: PricedRecording
    evidence: LabelSources
    policy: PolicySettings
    is_single: bool
    dataset: Dataset
    played: Array
    """For each case, a `Played` row from a policy tuned without it."""
    first_pass: Array


def tune_policy(lineup: PricedRecording, job: TuningJob, advance: Advance = lambda: None) -> TuningResult:
    cases, evidence = _read_cases(lineup, job, advance)
    dataset = Dataset(
        cases, PricesAndRoles(lineup.prices, lineup.large_price, lineup.ladder, job.base.open_ended)
    )
    wording = (job.base.weights or shipped_weights()).coefficients
    folds = np.random.default_rng(0).permutation(len(cases)) % FOLDS
    held_out, fits = [np.flatnonzero(folds == fold) for fold in range(FOLDS + 1)], []
    # Each fold's fit, and last the one that is kept, which learns from every request.
    for fold, own in enumerate(held_out):
        fits.append(
            FittedPlan.of(TrainingSplit.of(dataset, folds != fold, wording), job.target, job.max_waves)
        )
        for _ in own:
            advance()
    held = _to_hold(job.target, fits)

    def policy(fit: FittedPlan) -> PolicySettings:
        by_hand = {"samples": SampleRange(), "escalate": None, "reflect": None, "weights": None}
        # Its estimates read no graph, so a slow matcher would work for nothing.
        scoring = {"scorer": "vote", "matcher": PolicySettings().matcher}
        return job.base.model_copy(update={**by_hand, **scoring, "tuned": fit.tuning(held)})

    rehearsed = [
        play_held_out(fit.simulator.split, policy(fit), own.tolist(), advance)
        for fit, own in zip(fits[:FOLDS], held_out, strict=False)
    ]
    order = np.argsort(np.concatenate(held_out))
    played, first_pass = (np.concatenate(parts)[order] for parts in zip(*rehearsed, strict=True))
    kept = fits[FOLDS]
    return TuningResult(
        job, lineup, evidence, policy(kept), kept.is_single and bool(held), dataset, played, first_pass
    )


def _read_cases(lineup: PricedRecording, job: TuningJob, advance: Advance) -> tuple[list[Case], LabelSources]:
    cases, evidence = [], LabelSources()
    for row in lineup.rows:
        case, marking = read_case(row, job.base)
        evidence.add(marking)
        cases += [case] * marking.can_grade
        advance()
    if len(cases) < _FEWEST_REQUESTS:
        why = f" ({evidence.unmarked} more have no label and no answer from the large model)"
        raise InputError(
            f"tuning needs at least {_FEWEST_REQUESTS} requests, and this recording has {len(cases)}"
            f"{why if evidence.unmarked else ''}. A few hundred give a dependable policy."
        )
    if not count_replies(cases).keys() - lineup.ladder:
        raise InputError("no small model answers even half of the requests. Record one pool at a time.")
    if not any(reply.quality and reply.answer is not None for case in cases for reply in case.replies):
        raise InputError(
            "no reply of a small or middle model counts as right, so there is nothing to tune on. If they "
            "are right in other words, give the route a `grader` and record again. If they mark their "
            "answers in a way of their own, give an answer_pattern through --base."
        )
    return cases, evidence


def _to_hold(target: Target, fits: list[FittedPlan]) -> Target | None:
    """What the policy is to keep to in service. None where only the large model alone keeps the quality."""
    if target.limits_spending:
        _, cheapest = target.find_cost_weight(fits[FOLDS].result)
        if target.slack(cheapest) < 0:
            raise InputError(_out_of_reach(target, cheapest))
        return target
    # Quality cannot be seen in service, but the policy's own reckoning of it can. That flatters the policy,
    # so the level to hold is the one at which the real loss met the target on held-out requests.
    _, result = target.find_cost_weight(partial(_held_out_result, fits[:FOLDS]))
    if not fits[FOLDS].is_single and (target.slack(result) < 0 or result.cost > _NO_SAVING):
        return None
    return Target("expected_loss", round(100 * result.expected_loss, 2))


def _held_out_result(fits: list[FittedPlan], price: float) -> PlanMetrics:
    runs = [(fit.run(price), ~fit.simulator.split.is_training) for fit in fits]
    parts = ("quality", "cost", "escalated", "expected_loss")
    columns = {part: np.sum([getattr(run, part) * own for run, own in runs], axis=0) for part in parts}
    dataset = fits[0].simulator.dataset
    everyone = np.ones(len(dataset.case_of_row), dtype=bool)
    return PlanMetrics.of(
        SimulatedOutcomes(**columns, waves_drawn=np.empty(0)),
        Qualities.as_recorded(dataset),
        dataset,
        everyone,
    )


def _out_of_reach(target: Target, cheapest: PlanMetrics) -> str:
    if target.kind == "escalate_percent":
        return (
            f"no policy escalates as few as {target.value:g}% of these requests: for "
            f"{cheapest.escalated:.1%} the samples give no answer. Raise --escalate-percent or --max-waves."
        )
    unanswered = f", escalating the {cheapest.escalated:.1%} with no answer," if cheapest.escalated else ""
    return (
        f"no policy costs as little as {target.value:.1%} of always calling the large model. The cheapest "
        f"found{unanswered} costs {cheapest.cost:.1%}. Raise --max-cost, or use a cheaper small model."
    )
