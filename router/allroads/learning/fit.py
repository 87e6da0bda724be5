"""A plan, with estimates fitted to just the requests that it will meet."""

from dataclasses import dataclass

from allroads.learning.estimators import Lesson, fit_policy
from allroads.learning.search import Search
from allroads.learning.simulate import Grades, Outcomes, Plan, Trials
from allroads.learning.targets import Result, Target
from allroads.policy.tuned.settings import HIGHEST_PRICE, LOWEST_PRICE, Hold, Tuning


@dataclass(frozen=True, slots=True)
class Fit:
    plan: Plan
    is_single: bool
    """One model answers everything that it can."""
    trials: Trials

    @classmethod
    def of(cls, lesson: Lesson, target: Target, max_waves: int) -> "Fit":
        plan, is_single = Search(lesson).best_plan(target, max_waves)
        return cls(
            plan, is_single, Trials(lesson, fit_policy(lesson, plan.states(lesson.dataset), plan.checked))
        )

    def run(self, price: float) -> Outcomes:
        grades = Grades.as_recorded(self.trials.dataset)
        return self.trials.run(self.plan, HIGHEST_PRICE if self.is_single else price, grades)

    def result(self, price: float) -> Result:
        dataset = self.trials.dataset
        return Result.of(self.run(price), Grades.as_recorded(dataset), dataset, self.trials.lesson.allowed)

    def tuning(self, held: Target | None) -> Tuning:
        """With nothing to hold, the large model answers everything."""
        if held is None:
            return self.trials.tuning(Plan(()), LOWEST_PRICE, None)
        if self.is_single:
            return self.trials.tuning(self.plan, HIGHEST_PRICE, None)
        price, _ = held.find_price(self.result)
        return self.trials.tuning(self.plan, price, Hold.model_validate({held.kind: held.value}))
