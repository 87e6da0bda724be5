"""From a recording and a target to a policy, with figures from questions that its fit never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from allroads.confidence.fused.weights import shipped_weights
from allroads.errors import InputError
from allroads.policy.settings import PolicySettings, SampleRange
from allroads.policy.tuned.settings import LOWEST_PRICE, Hold, Tuning
from allroads.recording.format import Row
from allroads.tuning.cases import GradedCase, read_case, supply
from allroads.tuning.dataset import Dataset, Plan, View, stages
from allroads.tuning.estimators import fit_estimators
from allroads.tuning.feature_table import Array
from allroads.tuning.holdout import rehearse
from allroads.tuning.search import Search
from allroads.tuning.simulate import Grades, Outcomes, Terms, Trials
from allroads.tuning.targets import Result, Target

FOLDS = 5
_FEWEST_QUESTIONS = 20
_NO_SAVING = 0.99
PASSES = 4
"""How many times `tune_policy` calls `advance` for each question."""

Advance = Callable[[], None]


@dataclass(frozen=True, slots=True)
class Job:
    target: Target
    price_ratio: float
    max_waves: int
    base: PolicySettings
    """Its keys on prompts and on reading replies are kept."""


@dataclass(frozen=True, slots=True)
class Tuned:
    job: Job
    policy: PolicySettings
    dataset: Dataset
    played: Array
    """For each question, a `Played` row from a policy tuned without it."""
    first_pass: Array
    brier: dict[str, float]
    """Of the confidence on held-out questions, by scorer."""


@dataclass(frozen=True, slots=True)
class _Fit:
    """What was learnt from some of the questions."""

    plan: Plan
    trials: Trials

    def result(self, grades: Grades, price: float) -> Result:
        outcomes = self.trials.run(self.plan, price, grades)
        return Result.of(outcomes, grades, self.trials.terms.dataset, self.trials.allowed)

    def tuning(self, held: Target | None, grades: Grades) -> Tuning:
        if held is None:
            return self.trials.tuning((), LOWEST_PRICE, None)
        price, _ = held.find_price(partial(self.result, grades))
        return self.trials.tuning(self.plan, price, Hold.model_validate({held.kind: held.value}))


def tune_policy(rows: Sequence[Row], job: Job, advance: Advance = lambda: None) -> Tuned:
    dataset = Dataset(_read_cases(rows, job, advance))
    terms = Terms(dataset, job.price_ratio, job.base.open_ended)
    grades = Grades.as_recorded(dataset)
    folds = np.random.default_rng(0).permutation(len(dataset.cases)) % FOLDS
    # Each fold's fit, and last the one that is kept, which learns from every question.
    allowed = [folds != fold for fold in range(FOLDS + 1)]
    plans = _choose_plans(terms, job, grades, allowed, advance)
    scorer, brier, fits = _choose_scorer(terms, job, plans, allowed, advance)
    held = _to_hold(job.target, fits, grades)

    def policy(index: int) -> PolicySettings:
        tuning = fits[index].tuning(held, grades)
        by_hand = {"samples": SampleRange(), "escalate": None, "reflect": None, "weights": None}
        return job.base.model_copy(update={**by_hand, "scorer": scorer, "tuned": tuning})

    held_out = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
    rehearsed = [rehearse(dataset, policy(fold), own.tolist(), advance) for fold, own in enumerate(held_out)]
    order = np.argsort(np.concatenate(held_out))
    played, first_pass = (np.concatenate(parts)[order] for parts in zip(*rehearsed, strict=True))
    return Tuned(job, policy(FOLDS), dataset, played, first_pass, brier)


def _read_cases(rows: Sequence[Row], job: Job, advance: Advance) -> list[GradedCase]:
    cases = []
    for row in rows:
        if case := read_case(row, job.base):
            cases.append(case)
        advance()
    if len(cases) < _FEWEST_QUESTIONS:
        ungraded = len(rows) - len(cases)
        why = (
            f" ({ungraded} more have neither a gold answer nor one from the large model)" if ungraded else ""
        )
        raise InputError(
            f"tuning needs at least {_FEWEST_QUESTIONS} questions, and this recording has {len(cases)}{why}. "
            "A few hundred give a dependable policy."
        )
    if not supply(cases):
        raise InputError("no small model answers even half of the questions. Record one pool at a time.")
    if not any(case.assessment.candidates for case in cases):
        raise InputError(
            "no sample has an answer, so there is nothing to tune on. "
            "If the replies mark their answers in a way of their own, give an answer_pattern through --base."
        )
    return cases


def _choose_plans(
    terms: Terms, job: Job, grades: Grades, allowed: list[Array], advance: Advance
) -> list[Plan]:
    dataset, plans = terms.dataset, []
    training = dataset.assorted_training_set()
    for each in allowed:
        trials = Trials(terms, dataset.by_vote, fit_estimators(dataset, training, each, {}), each)
        plans.append(Search(trials, grades).best_plan(job.target, job.max_waves))
        for _ in range(np.count_nonzero(~each)):
            advance()
    return plans


def _choose_scorer(
    terms: Terms, job: Job, plans: list[Plan], allowed: list[Array], advance: Advance
) -> tuple[str, dict[str, float], list[_Fit]]:
    """Fit each plan afresh to the requests that it meets, with and without the fused scorer's features."""
    dataset, prior = terms.dataset, (job.base.weights or shipped_weights()).coefficients

    def fit(view: View, plan: Plan, own: Array) -> _Fit:
        estimators = fit_estimators(dataset, dataset.training_set_for(plan, view), own, prior)
        return _Fit(plan, Trials(terms, view, estimators, own))

    fused = dataset.fused(plans, job.base.model_copy(update={"scorer": "fused"}), advance)
    fits = {
        scorer: [fit(view, plan, own) for plan, own in zip(plans, allowed, strict=True)]
        for scorer, view in (("vote", dataset.by_vote), ("fused", fused))
    }
    brier = {scorer: _held_out_brier(each[:FOLDS]) for scorer, each in fits.items()}
    best = min(brier, key=brier.__getitem__)
    return best, brier, fits[best]


def _held_out_brier(fits: list[_Fit]) -> float:
    errors = []
    for fit in fits:
        for stage in map(fit.trials.stage, stages(fit.plan)[1:]):
            error = stage.forecast.confidence - stage.states.right[stage.leaders]
            errors.append(error[~fit.trials.allowed])
    return float(np.square(np.concatenate(errors)).mean())


def _to_hold(target: Target, fits: list[_Fit], grades: Grades) -> Target | None:
    """What the policy is to keep to in service. None where only the large model alone keeps the accuracy."""
    if target.limits_spending:
        _, cheapest = target.find_price(partial(fits[FOLDS].result, grades))
        if target.slack(cheapest) < 0:
            raise InputError(_out_of_reach(target, cheapest))
        return target
    # Accuracy cannot be seen in service, but the policy's own reckoning of it can. That flatters the policy,
    # so the level to hold is the one at which the real loss met the target on held-out questions.
    _, result = target.find_price(partial(_held_out_result, fits[:FOLDS], grades))
    if target.slack(result) < 0 or result.cost > _NO_SAVING:
        return None
    return Target("expected_loss", round(100 * result.expected_loss, 2))


def _held_out_result(fits: list[_Fit], grades: Grades, price: float) -> Result:
    runs = [(fit.trials.run(fit.plan, price, grades), ~fit.trials.allowed) for fit in fits]
    columns = (np.sum([getattr(run, f.name) * own for run, own in runs], axis=0) for f in fields(Outcomes))
    dataset = fits[0].trials.terms.dataset
    return Result.of(Outcomes(*columns), grades, dataset, np.ones(len(dataset.trials), dtype=bool))


def _out_of_reach(target: Target, cheapest: Result) -> str:
    if target.kind == "escalate_percent":
        return (
            f"no policy escalates as few as {target.value:g}% of these questions: for "
            f"{cheapest.escalated:.1%} the samples give no answer. Raise --escalate-percent or --max-waves."
        )
    unanswered = f", escalating the {cheapest.escalated:.1%} with no answer," if cheapest.escalated else ""
    return (
        f"no policy costs as little as {target.value:.1%} of always calling the large model. The cheapest "
        f"found{unanswered} costs {cheapest.cost:.1%}. Raise --max-cost, or use a cheaper small model."
    )
