"""Spending caps for routes and client keys."""

import time
from enum import IntEnum

from allroads.config.routes import Budget
from allroads.engine.calls import Call
from allroads.engine.request import Caller
from allroads.engine.routes import Route
from allroads.errors import RequestError
from allroads.state import Store

_NEAR = 0.9
_SECONDS = {"hour": 3600, "day": 86400}


class Pressure(IntEnum):
    NONE = 0
    NEAR = 1
    """One wave of samples, and no escalation, reflection or audit."""
    SPENT = 2
    """One small call."""


class Wallet:
    """The budgets that one request draws on, by scope."""

    def __init__(self, store: Store, budgets: dict[str, Budget]) -> None:
        self._store = store
        self._budgets = budgets

    def pressure(self, *, can_economise: bool = True) -> Pressure:
        """Raises a 429 where a spent budget leaves no way to answer."""
        pressure = Pressure.NONE
        for scope, budget in self._budgets.items():
            spent = self._store.spent(scope, budget.per)
            if spent >= budget.usd:
                if budget.when_spent == "refuse" or not can_economise:
                    raise RequestError(
                        429,
                        f"The {scope.replace(':', ' ', 1)} has spent its budget of ${budget.usd:g} "
                        f"for this {budget.per}.",
                        code="insufficient_quota",
                        retry_after=-time.time() % _SECONDS[budget.per],
                    )
                pressure = Pressure.SPENT
            elif spent >= _NEAR * budget.usd:
                pressure = max(pressure, Pressure.NEAR)
        return pressure

    def charge(self, calls: list[Call]) -> None:
        if self._budgets and (usd := sum(call.cost_usd or 0 for call in calls)):
            for scope in self._budgets:
                self._store.spend(scope, usd)


def wallet_for(store: Store, route: Route | None, caller: Caller) -> Wallet:
    budgets = {}
    if route and route.settings.budget:
        budgets[f"route:{route.name}"] = route.settings.budget
    if caller.key and caller.key.budget:
        budgets[f"key:{caller.key.client}"] = caller.key.budget
    return Wallet(store, budgets)
