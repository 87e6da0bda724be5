"""Tunes a policy for a target on a recording, and cross-validates it.

Held-out cases are served by the same policy code as in `serve`, including its tracking of the budget.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from allroads.confidence.scoring.fused import shipped_weights
from allroads.errors import InputError
from allroads.fitting.cases import Case
from allroads.fitting.dataset import Array, Dataset, PricesAndRoles, count_replies
from allroads.fitting.search import FittedPlan, PlanMetrics, Target
from allroads.fitting.simulate import Qualities, SimulatedOutcomes
from allroads.fitting.split import TrainingSplit
from allroads.offline.recording.marking import LabelSources
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.cases import PlayedCase, play_case
from allroads.offline.tuning.cases import read_case
from allroads.policy import build_policy
from allroads.policy.protocol import Action
from allroads.policy.settings import PolicySettings, SampleRange
from allroads.state import Store

FOLDS = 5
_MIN_REQUESTS = 20
# A policy that costs more than this share of always calling the large model is not worth having.
_NO_SAVING = 0.99
PASSES = 3
"""How many times `tune_policy` calls `advance` for each request."""

Advance = Callable[[], None]


@dataclass(frozen=True, slots=True)
class TuningJob:
    """What the user asked `tune` for."""

    target: Target
    max_waves: int
    base: PolicySettings
    """The policy whose settings for prompting and for reading replies are kept."""


@dataclass(frozen=True, slots=True)
class TuningResult:
    """A tuned policy, with the data and the held-out results from which its report is made."""

    job: TuningJob
    recording: PricedRecording
    evidence: LabelSources
    policy: PolicySettings
    is_single: bool
    """Whether the policy only asks one model once."""
    dataset: Dataset
    held_out: Array
    """For each case, a `HeldOutResult` row from a policy that was tuned without it."""
    first_pass: Array
    """Like `held_out`, but from the first pass only, so that each confidence is paired with its outcome."""


def tune_policy(recording: PricedRecording, job: TuningJob, advance: Advance = lambda: None) -> TuningResult:
    """Fits a policy to the whole recording, and measures the same procedure by cross-validation."""
    cases, evidence = _read_cases(recording, job, advance)
    dataset = Dataset(
        cases, PricesAndRoles(recording.prices, recording.large_price, recording.ladder, job.base.open_ended)
    )
    fused_weights = (job.base.weights or shipped_weights()).coefficients
    folds = np.random.default_rng(0).permutation(len(cases)) % FOLDS
    held_out, fits = [np.flatnonzero(folds == fold) for fold in range(FOLDS + 1)], []
    # There is one fit for each fold, and a last one on all cases, which becomes the policy that is written.
    for fold, indices in enumerate(held_out):
        fits.append(
            FittedPlan.of(TrainingSplit.of(dataset, folds != fold, fused_weights), job.target, job.max_waves)
        )
        for _ in indices:
            advance()
    serving_target = _serving_target(job.target, fits)

    def settings_with_plan(fit: FittedPlan) -> PolicySettings:
        threshold_keys = {"samples": SampleRange(), "escalate": None, "reflect": None, "weights": None}
        # A tuned policy ranks answers itself and matches steps lexically, so both settings are reset.
        scoring = {"scorer": "vote", "matcher": PolicySettings().matcher}
        return job.base.model_copy(update={**threshold_keys, **scoring, "tuned": fit.tuning(serving_target)})

    results = [
        play_held_out(fit.simulator.split, settings_with_plan(fit), indices.tolist(), advance)
        for fit, indices in zip(fits[:FOLDS], held_out, strict=False)
    ]
    order = np.argsort(np.concatenate(held_out))
    played, first_pass = (np.concatenate(parts)[order] for parts in zip(*results, strict=True))
    kept = fits[FOLDS]
    is_single = kept.is_single and bool(serving_target)
    return TuningResult(
        job, recording, evidence, settings_with_plan(kept), is_single, dataset, played, first_pass
    )


def _read_cases(
    recording: PricedRecording, job: TuningJob, advance: Advance
) -> tuple[list[Case], LabelSources]:
    """Turns the requests that can be graded into cases. Refuses a recording with too little to learn from."""
    cases, evidence = [], LabelSources()
    for row in recording.rows:
        case, marking = read_case(row, job.base)
        evidence.add(marking)
        cases += [case] * marking.can_grade
        advance()
    if len(cases) < _MIN_REQUESTS:
        why = f" ({evidence.unmarked} more have no label and no answer from the large model)"
        raise InputError(
            f"tuning needs at least {_MIN_REQUESTS} requests, and this recording has {len(cases)}"
            f"{why if evidence.unmarked else ''}. A few hundred give a dependable policy."
        )
    if not count_replies(cases).keys() - recording.ladder:
        raise InputError("no small model answers even half of the requests. Record one pool at a time.")
    if not any(reply.quality and reply.answer is not None for case in cases for reply in case.replies):
        raise InputError(
            "no reply of a small or middle model counts as right, so there is nothing to tune on. If they "
            "are right in other words, give the route a `grader` and record again. If they mark their "
            "answers in a way of their own, give an answer_pattern through --base."
        )
    return cases, evidence


def _serving_target(target: Target, fits: list[FittedPlan]) -> Target | None:
    """The target that the policy tracks in service. None if only the large model alone meets the user's."""
    if target.limits_spending:
        _, cheapest = target.find_cost_weight(fits[FOLDS].result)
        if target.slack(cheapest) < 0:
            raise InputError(_unreachable_message(target, cheapest))
        return target
    # In service only the policy's own estimate of its loss is known, and that is optimistic. So the target
    # becomes the estimate that the policy made when its real loss on held-out requests met the limit.
    _, result = target.find_cost_weight(partial(_held_out_metrics, fits[:FOLDS]))
    if not fits[FOLDS].is_single and (target.slack(result) < 0 or result.cost > _NO_SAVING):
        return None
    return Target("expected_loss", round(100 * result.expected_loss, 2))


def _held_out_metrics(fits: list[FittedPlan], cost_weight: float) -> PlanMetrics:
    """The metrics of all requests, each taken from the fit that did not train on it."""
    runs = [(fit.run(cost_weight), ~fit.simulator.split.is_training) for fit in fits]
    parts = ("quality", "cost", "escalated", "expected_loss")
    columns = {
        part: np.sum([getattr(run, part) * is_held_out for run, is_held_out in runs], axis=0)
        for part in parts
    }
    dataset = fits[0].simulator.dataset
    all_rows = np.ones(len(dataset.case_of_row), dtype=bool)
    outcomes = SimulatedOutcomes(**columns, waves_drawn=np.empty(0))
    return PlanMetrics.of(outcomes, Qualities.as_recorded(dataset), dataset, all_rows)


def _unreachable_message(target: Target, cheapest: PlanMetrics) -> str:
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


# A policy needs some requests to settle on its budget, so a small fold is served in several passes.
_MIN_REQUESTS_SERVED = 200


class HeldOutResult(NamedTuple):
    """How one held-out request was served, or the mean over several passes."""

    quality: float
    cost: float
    """The cost, as a multiple of a typical call to the large model."""
    escalated: float
    reflected: float
    samples: float
    middle_calls: float
    waves: float
    confidence: float
    """NaN where the samples gave no answer."""
    leader_quality: float
    """The quality of the small models' answer, before any reflection or escalation."""


def play_held_out(
    split: TrainingSplit, settings: PolicySettings, cases: Sequence[int], advance: Callable[[], None]
) -> tuple[Array, Array]:
    """Serves the cases with these indices.

    Returns two arrays with a `HeldOutResult` row for each case: the mean over all passes, and the first pass.
    """
    ladder = split.dataset.setup.ladder
    pool = [model for model in split.dataset.replies_per_model if model not in ladder]
    policy, history = build_policy(settings, pool, list(ladder)), Store().history("holdout")
    passes: list[list[HeldOutResult]] = [[] for _ in range(math.ceil(_MIN_REQUESTS_SERVED / len(cases)))]

    async def play_all() -> None:
        for results in passes:
            for index in cases:
                case = split.dataset.cases[index]
                played = await play_case(case, pool, policy, settings.open_ended, history)
                played.conclusion.learn()
                if played.conclusion.verdict.action == Action.ESCALATE:
                    played.conclusion.report_large_usage(case.large.usage)
                results.append(_measure_decision(split, index, played))
                if results is passes[0]:
                    advance()

    asyncio.run(play_all())
    return np.mean(passes, axis=0), np.array(passes[0])


def _measure_decision(split: TrainingSplit, index: int, played: PlayedCase) -> HeldOutResult:
    """The quality and cost of carrying out the policy's decision on the case with this index."""
    dataset, (conclusion, best, waves) = split.dataset, played
    case, row = dataset.cases[index], int(np.searchsorted(dataset.case_of_row, index))
    seen, action, leader = conclusion.seen, conclusion.verdict.action, conclusion.assessment.leader
    quality = before = 0.0 if best is None else case.replies[best].quality
    cost = sum(
        dataset.cost(usage, dataset.setup.prices[call.source])
        for call in seen.replies
        for usage in (call.usage, call.check_usage)
    )
    if action == Action.ESCALATE:
        quality, cost = case.large.quality, cost + dataset.large_cost[row]
    elif action == Action.REFLECT and best is not None and split.reflections:
        quality = float(split.reflections.quality_after(row, case.replies[best].answer or 0, before))
        cost += split.reflections.cost[row]
    middle_calls = sum(source in dataset.setup.ladder for source in seen.sources)
    return HeldOutResult(
        quality,
        cost,
        escalated=action == Action.ESCALATE,
        reflected=action == Action.REFLECT,
        samples=len(seen.replies) - middle_calls,
        middle_calls=middle_calls,
        waves=waves,
        confidence=leader.confidence if leader else math.nan,
        leader_quality=before,
    )
