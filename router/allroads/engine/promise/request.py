"""One request under a promise: whether its cheap reply may be served, and what is charged for it."""

import random
from dataclasses import replace

from allroads.engine.context import Context
from allroads.engine.money.budgets import SpendPriority
from allroads.engine.outcome import Decision, Outcome
from allroads.engine.request.routes import Route
from allroads.engine.request.thought_signatures import is_signed
from allroads.engine.sampling.replies import SampledReply
from allroads.engine.serving.bypass import large_attempts
from allroads.policy.protocol import Action
from allroads.policy.reasons import Reason, ReasonCode
from allroads.promise import bound
from allroads.promise.account import Count
from allroads.promise.credit import Toss
from allroads.promise.plan import HOPELESS, study_chance
from allroads.promise.sync import PromiseSync
from allroads.state import DecisionRecord, RequestStatus

# Not the shared generator, which a host program may seed.
_coins = random.SystemRandom()


class RequestPromise:
    def __init__(self, context: Context, route: Route, keeper: PromiseSync) -> None:
        self.keeper = keeper
        self.configured = route
        self.toss: Toss | None = None
        self._context = context
        self._meter, self._plan = keeper.meter, keeper.plan
        self._is_covered = route.uses_own_policy
        self._coin = _coins.random()
        self._is_drawn_for_study = self._coin < study_chance(
            self._meter.counts, self._meter.least_chance, self._plan
        )

    @classmethod
    def of(cls, context: Context) -> "RequestPromise | None":
        """Gives the context the route that the promise has learnt, unless the client has changed it."""
        if not (context.route and (keeper := context.services.promises.keeper(context.route))):
            return None
        pledge = cls(context, context.route, keeper)
        if context.route.uses_own_policy:
            context.route = context.services.promises.as_learnt(context.route, keeper)
        return pledge

    def before_sampling(self) -> Decision | None:
        """An escalation, where no cheap reply could be served whatever the samples said."""
        if not (self._is_covered and self._context.budgets.allows(SpendPriority.OPTIONAL)):
            return None
        if self._context.request.choices > 1:
            return self._up(Decision(Action.ESCALATE, Reason(ReasonCode.PROMISE_CHOICES)))
        if self._meter.least_chance > HOPELESS:
            return self._up(Decision(Action.ESCALATE, Reason(ReasonCode.PROMISE_NO_CREDIT)))
        return None

    def after_sampling(self, decision: Decision) -> Decision:
        """A budget outranks the promise, so a reply that it forces is served with no toss."""
        if decision.action == Action.ESCALATE or not (
            self._is_covered and self._context.budgets.allows(SpendPriority.OPTIONAL)
        ):
            return decision
        if decision.best is None or self._context.request.choices > 1:
            return decision
        planned = self._plan.chance if self._plan else bound.FLOOR
        if not self._may_be_served(decision.best):
            planned = 1
        self.toss = self._meter.toss(planned, self._coin)
        if not self.toss.went_up:
            return decision
        return self._up(
            replace(decision, action=Action.ESCALATE, reason=Reason(ReasonCode.PROMISE_CHECK), learnt=None)
        )

    def close(self, outcome: Outcome) -> None:
        """As the request ends, however it ends."""
        if outcome.decision and outcome.decision.reason.code == ReasonCode.RULE:
            self._is_covered = False
        if not self._is_covered:
            self._meter.count(Count.UNCOVERED)
        elif outcome.served_by:
            # A stream that broke off has still shown the client something, and so is charged.
            cheaply = self._is_cheap(outcome)
            if cheaply or outcome.status == RequestStatus.OK:
                self._meter.answered(cheaply=cheaply, by_toss=bool(self.toss and not self.toss.went_up))

    def wants_review(self, outcome: Outcome) -> bool:
        has_reference = (
            outcome.status == RequestStatus.OK and outcome.is_routed and not self._is_cheap(outcome)
        )
        return self._is_covered and has_reference and (self.has_a_stake or self.is_studied)

    @property
    def has_a_stake(self) -> bool:
        return bool(self.toss and self.toss.went_up and self.toss.chance < 1)

    @property
    def is_studied(self) -> bool:
        return self._is_drawn_for_study and self._context.request.choices == 1

    def resolve(self, worse: bool | None) -> None:
        """Only the first word counts. None is for a comparison that failed or was never made."""
        if self.toss and self.has_a_stake:
            self._meter.resolve(self.toss, worse)
            self.toss = None

    def account_for(self, record: DecisionRecord) -> None:
        """Once its record is final."""
        self.resolve(None)
        if self._is_covered and record.saved_usd is not None and record.large_cost_usd is not None:
            self._meter.count(Count.ALWAYS_LARGE_USD, record.large_cost_usd)
            self._meter.count(Count.SPENT_USD, record.large_cost_usd - record.saved_usd)

    def _may_be_served(self, cheap: SampledReply) -> bool:
        """A reply that was cut short can be compared with nothing, so its check would fail for certain.

        A signed call would bind the rest of its tool loop to this model, past any toss, unless it is the only
        one sampled.
        """
        message = cheap.reply.first.raw["message"] if cheap.reply else {}
        binds = message.get("tool_calls") and is_signed(message)
        return cheap.sample.usable and not (
            binds and {*self.configured.settings.sample} != {cheap.sample.source}
        )

    def _is_cheap(self, outcome: Outcome) -> bool:
        """A stand-in for the large model is no standard if it is also one of the cheap models."""
        settings = self.configured.settings
        stand_ins = {*settings.escalate_to[1:]} - {*settings.sample, *settings.ladder}
        return bool(outcome.served_samples) or outcome.served_by not in (settings.escalate_to[0], *stand_ins)

    def _up(self, decision: Decision) -> Decision:
        return replace(decision, attempts=large_attempts(self._context, self.configured))
