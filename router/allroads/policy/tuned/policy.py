"""After each wave, take the action that is worth most at the current price."""

from collections.abc import Sequence
from dataclasses import replace

from allroads.errors import InputError
from allroads.policy.protocol import NO_ANSWER, Action, Draw, History, Seen, Verdict
from allroads.policy.reasons import Reason, Why
from allroads.policy.tuned.forecasts import forecast
from allroads.policy.tuned.pacing import Entry, Pacer
from allroads.policy.tuned.settings import Tuning
from allroads.policy.tuned.stopping import worth
from allroads.usage import Usage

_REASONS = {
    Action.ACCEPT: Why.NOTHING_WORTH_IT,
    Action.REFLECT: Why.REFLECTION_WORTH_IT,
    Action.ESCALATE: Why.LARGE_WORTH_IT,
}


class TunedPolicy:
    def __init__(self, tuning: Tuning, pool: Sequence[str]) -> None:
        self._tuning = tuning
        self._budget = Pacer(tuning)
        self._in_route = _match_pool(tuning, pool)
        self._as_recorded = {member: recorded for recorded, member in self._in_route.items()}

    def next(self, seen: Seen, history: History) -> Draw | Verdict:
        verdict = self._decide(seen, history, may_sample=True)
        return verdict or Draw(
            tuple(self._in_route[source] for source in self._tuning.waves[seen.step].ask), seen.step + 1
        )

    def conclude(self, seen: Seen, history: History) -> Verdict:
        verdict = self._decide(seen, history, may_sample=False)
        assert verdict
        return verdict

    def learn(self, seen: Seen, verdict: Verdict, history: History) -> None:
        ahead = forecast(self._renamed(seen), self._tuning)[1]
        small_tokens = sum(sum(each.usage[:2]) for each in seen.replies)
        small = small_tokens / (self._tuning.price_ratio * self._tuning.typical.large_call)
        is_escalated = verdict.action == Action.ESCALATE
        right = ahead.large.right if is_escalated else ahead.confidence
        if verdict.action == Action.REFLECT and ahead.reflection:
            small, right = small + ahead.reflection.cost, ahead.reflection.right
        self._budget.book(history, Entry(small, ahead.large.cost, is_escalated, ahead.large.right - right))

    def settle(self, seen: Seen, large: Usage, history: History) -> None:
        expected = forecast(self._renamed(seen), self._tuning)[1].large.cost
        self._budget.correct(history, expected, sum(large[:2]) / self._tuning.typical.large_call)

    def _decide(self, seen: Seen, history: History, may_sample: bool) -> Verdict | None:
        """None to draw the next wave."""
        assessment, ahead = forecast(self._renamed(seen), self._tuning)
        actions = worth(ahead if may_sample else replace(ahead, waves=()), self._budget.price(history))
        best = max(actions, key=actions.__getitem__)
        if best == "sample":
            return None
        if best != Action.ESCALATE or assessment.candidates:
            return Verdict(Action(best), Reason(_REASONS[Action(best)]), assessment)
        return NO_ANSWER if seen.sources else Verdict(Action.ESCALATE, Reason(Why.SAMPLES_NOT_WORTH_IT))

    def _renamed(self, seen: Seen) -> Seen:
        return replace(
            seen,
            replies=tuple(r._replace(source=self._as_recorded.get(r.source, r.source)) for r in seen.replies),
        )


def _match_pool(tuning: Tuning, pool: Sequence[str]) -> dict[str, str]:
    """The route's name for each recorded model. A lone model may go by any name."""
    recorded, members = list(tuning.typical.replies), list(dict.fromkeys(pool))
    if len(recorded) == len(members) == 1:
        return {recorded[0]: members[0]}
    if missing := [source for source in dict.fromkeys(tuning.asked) if source not in members]:
        raise InputError(
            f"the tuned policy asks {', '.join(missing)}, but the route samples {', '.join(members)}. "
            "Name the models under `sample` as the recording does, or record this pool and tune again."
        )
    return {source: source for source in recorded if source in members}
