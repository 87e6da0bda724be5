"""What a promise does with one request. The engine and the offline replay both run this code."""

from collections.abc import Sequence

from allroads.confidence.worse import Mark
from allroads.policy.settings import PolicySettings
from allroads.promise import bound
from allroads.promise.account import Count
from allroads.promise.credit import LocalCredit, SpotCheck
from allroads.promise.plan import PromisePlan

FIRST_CASES = 200
"""The first plan is fitted once there are this many training cases."""
KEPT_CASES = 500
ASK_TWICE_SHARE = 0.15
"""For this share of the training cases the large model is asked again, to see how often it varies."""

# After the first fit, `_CASE_SHARE` of the spot checks become training cases, but no more than
# `_MAX_CASE_SHARE` of all requests.
_CASE_SHARE, _MAX_CASE_SHARE = 0.4, 0.1
# Training cases may cost this share of what sending every request to the large model would.
_CASE_BUDGET = 0.03
_MAX_CASE_SAMPLES = 4
# If the chance of a spot check must be higher than this, sampling costs more than it can save.
_MAX_USEFUL_CHECK_CHANCE = 0.9


class RequestPromise:
    """One request's dealings with a promise. It makes no calls and never waits.

    Call `draw_spot_check` if the policy accepts a cheap reply, `record_answer` when the client has a reply,
    and `resolve` once a spot check has its mark.
    """

    def __init__(self, credit: LocalCredit, plan: PromisePlan | None, coin: float) -> None:
        """`coin` is a random number from 0 to 1, which must have no influence on the cheap reply."""
        self.spot_check: SpotCheck | None = None
        # `coin` also selects spot checks, and their chance is never lower, so the large model answers
        # every training case.
        self.is_training_case = coin < case_chance(credit, plan)
        self.awaits_mark = False
        """Whether a spot check has taken a deposit that `resolve` has yet to settle."""
        self._credit, self._plan, self._coin = credit, plan, coin

    def draw_spot_check(self, *, is_forced: bool = False) -> bool:
        """Decide whether the large model answers in place of a cheap reply that the policy accepted."""
        planned = 1 if is_forced else self._plan.chance if self._plan else bound.FLOOR
        self.spot_check = drawn = self._credit.draw_spot_check(planned, self._coin)
        # At a chance of 1 no cheap reply could have been served, so there is nothing to charge.
        self.awaits_mark = drawn.is_selected and drawn.chance < 1
        return drawn.is_selected

    def resolve(self, mark: Mark) -> None:
        """Settle the spot check's deposit, if one is waiting. Later calls are ignored."""
        if self.spot_check and self.awaits_mark:
            self._credit.resolve(self.spot_check, mark)
            self.awaits_mark = False

    def record_answer(self, *, cheaply: bool) -> None:
        """Earn this request's credit. A cheap reply that the coin did not let through is charged."""
        was_let_through = self.spot_check is not None and not self.spot_check.is_selected
        self._credit.record_answer(cheaply=cheaply, is_forced=cheaply and not was_let_through)


def can_serve_cheaply(credit: LocalCredit) -> bool:
    """Whether there is enough credit for sampling to be worth its cost."""
    return credit.least_chance <= _MAX_USEFUL_CHECK_CHANCE


def case_chance(credit: LocalCredit, plan: PromisePlan | None) -> float:
    """The chance that a request becomes a training case.

    It is never above the chance of a spot check, so that the cases are a fair sample of all requests.
    """
    counts = credit.counts
    if (tried := counts.get(Count.CASES, 0) + counts.get(Count.CASES_FAILED, 0)) < FIRST_CASES:
        return credit.least_chance
    if plan and not plan.saves:
        chance = _CASE_SHARE * _MAX_CASE_SHARE
    else:
        chance = min(_CASE_SHARE * credit.least_chance, _MAX_CASE_SHARE)
    # With an expensive grader, one case costs as much as many calls of the large model.
    large_call_usd = counts.get(Count.ALWAYS_LARGE_USD, 0) / max(counts.get(Count.REQUESTS, 0), 1)
    case_usd = counts.get(Count.CASES_USD, 0) / tried
    return min(chance, _CASE_BUDGET * large_call_usd / case_usd) if case_usd else chance


def case_sample_models(pool: Sequence[str], settings: PolicySettings) -> tuple[str, ...]:
    """The model for each sample of a training case: the members of the pool, in turn."""
    count = max(len(pool), 2, min(settings.samples.bounds(len(pool))[1], _MAX_CASE_SAMPLES))
    return tuple(pool[turn % len(pool)] for turn in range(count))


def is_fit_due(cases: int, plan: PromisePlan | None) -> bool:
    """Whether enough training cases have been collected to fit a first or a new plan."""
    return cases >= (plan.cases + KEPT_CASES // 10 if plan else FIRST_CASES)
