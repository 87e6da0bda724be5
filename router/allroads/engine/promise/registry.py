"""The promises that this process keeps, and the route that each has learnt to be."""

from dataclasses import replace
from functools import partial

from allroads.engine.request.routes import Route, Routing
from allroads.fitting.cases import Case
from allroads.policy.settings import SampleRange
from allroads.policy.tuned.policy import TunedPolicy
from allroads.promise.plan import FitInput, PromisePlan
from allroads.promise.status import PromiseStatus
from allroads.promise.sync import PromiseSync
from allroads.state import Store


class Promises:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._keepers: dict[str, PromiseSync] = {}
        """One from before a reload stays, for its requests in flight."""
        self._learnt: dict[str, tuple[Route, PromisePlan, Route, TunedPolicy]] = {}

    async def start(self, routing: Routing) -> None:
        for route in routing.routes.values():
            if route.promise_id and route.settings.promise:
                assign = partial(_homework, routing, route)
                if keeper := self._keepers.get(route.promise_id):
                    keeper.assign = assign
                    continue
                keeper = PromiseSync(self._store, route.promise_id, route.settings.promise, assign)
                self._keepers[route.promise_id] = keeper
                await keeper.start()

    async def close(self) -> None:
        while self._keepers:
            await self._keepers.popitem()[1].close()

    def keeper(self, route: Route | None) -> PromiseSync | None:
        return self._keepers[route.promise_id] if route and route.promise_id else None

    def statuses(self, routing: Routing) -> list[PromiseStatus]:
        keepers = ((route.name, self.keeper(route)) for route in routing.routes.values())
        return [keeper.status(name) for name, keeper in keepers if keeper]

    def as_learnt(self, route: Route, keeper: PromiseSync) -> Route:
        """With the fitted policy in place of the route's own, as cautious as the balance makes it."""
        if (plan := keeper.plan) is None:
            return route
        known = self._learnt.get(route.name)
        if not (known and known[0] is route and known[1] is plan):
            by_hand = {"samples": SampleRange(), "escalate": None, "reflect": None}
            rules = route.policy_settings.model_copy(
                update={**by_hand, "scorer": "vote", "tuned": plan.tuning}
            )
            policy = TunedPolicy(plan.tuning, route.settings.sample, route.settings.ladder)
            known = self._learnt[route.name] = route, plan, replace(route, policy_settings=rules), policy
        return replace(known[2], policy=known[3].with_cost_weight_times(keeper.meter.caution))


def _homework(routing: Routing, route: Route, cases: list[Case], studied: int) -> FitInput:
    settings, prices = (
        route.settings,
        {name: model.price for name, model in routing.models.items() if model.price},
    )
    assert settings.promise
    return FitInput(
        max_worse_percent=settings.promise.max_worse_percent,
        cases=cases,
        studied=studied,
        prices={name: prices[name] for name in (*settings.sample, *settings.ladder)},
        large_price=prices[settings.escalate_to[0]],
        ladder=settings.ladder,
        open_ended=route.policy_settings.open_ended,
        start=route.policy_settings.tuned.answer if route.policy_settings.tuned else {},
    )
