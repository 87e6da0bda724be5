"""Spending caps. A call reserves what it may cost before it is sent, and is charged as it ends."""

import asyncio
import time
from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from allroads.backends import UpstreamError
from allroads.config import Config
from allroads.config.routes import Budget
from allroads.engine.request import Caller
from allroads.engine.routes import Route
from allroads.state.spend import Spend, current_span

_NEAR = 0.9
# A call is refused if its usual cost would take the spend past this share of the cap.
_GRACE = 1.05
# A reservation for a reply far longer than any seen is cut to this share, so that a small cap still serves.
_MOST_FOR_A_GUESS = 0.1
_POLL_SECONDS = 0.01


class Need(Enum):
    OPTIONAL = auto()
    """A second opinion or an audit. These stop at 90% of a cap."""
    REPLY = auto()
    LAST_RESORT = auto()
    """One small call, which `when_spent: small_only` always allows."""


class BudgetError(UpstreamError):
    """A call was not sent, for want of money."""


class Quote(NamedTuple):
    """What a call may cost, in USD."""

    usual: float
    largest_seen: float
    largest_plausible: float

    def within(self, cap: Budget) -> float:
        return max(self.largest_seen, min(self.largest_plausible, _MOST_FOR_A_GUESS * cap.usd))


class Queues(defaultdict[tuple[str, ...], asyncio.Lock]):
    """A line for each set of budgets, so that a key at its cap holds up no other."""

    def __init__(self) -> None:
        super().__init__(asyncio.Lock)


def caps_for(config: Config, route: Route | None, caller: Caller) -> dict[str, Budget]:
    """By scope, which is how the store knows them."""
    caps = {}
    if route and route.settings.budget:
        caps[f"route:{route.name}"] = route.settings.budget
    if caller.key and caller.key.budget:
        caps[f"key:{caller.key.client}"] = caller.key.budget
    if config.server.budget:
        caps["server"] = config.server.budget
    return caps


class Budgets:
    """The caps that one request draws on."""

    def __init__(
        self, spend: Spend, queues: Queues, caps: dict[str, Budget], is_shadow: bool = False
    ) -> None:
        """A route's cap counts the replies of shadow mode, but stops only the work that comes after them."""
        self.caps = caps
        self._is_shadow = is_shadow
        self._spend = spend
        self._queues = queues

    def allows(self, need: Need) -> bool:
        return not self.caps or self._refusal(need, 0) is None

    def check(self, need: Need, usd: float = 0) -> None:
        if self.caps and (refusal := self._refusal(need, usd)):
            raise refusal

    async def reserve(self, quote: Quote, need: Need, deadline: float) -> None:
        """Waits while calls in flight hold what is left, since most of that comes back as they end."""
        self.check(need, quote.usual)
        binding = self._binding(need)
        if binding and (
            (queue := self._queues[tuple(binding)]).locked() or not self._has_room(binding, quote)
        ):
            try:
                async with asyncio.timeout(deadline - time.monotonic()), queue:
                    self.check(need, quote.usual)
                    # Polls, since room is also made by other processes and by the clock.
                    while not self._has_room(binding, quote):
                        await asyncio.sleep(_POLL_SECONDS)
                        self.check(need, quote.usual)
            except TimeoutError:
                problem = "What is left of the budget is reserved for calls in flight."
                raise BudgetError(503, problem, code="budget_reserved", retry_after=1) from None
        for scope, cap in self.caps.items():
            self._spend.hold(scope, quote.within(cap))

    def release(self, quote: Quote) -> None:
        for scope, cap in self.caps.items():
            self._spend.release(scope, quote.within(cap))

    def charge(self, usd: float) -> None:
        for scope in self.caps:
            self._spend.add(scope, usd)

    def _binding(self, need: Need) -> dict[str, Budget]:
        return {
            scope: cap
            for scope, cap in self.caps.items()
            if (need != Need.LAST_RESORT or cap.when_spent == "refuse")
            and not (self._is_shadow and need != Need.OPTIONAL and scope.startswith("route:"))
        }

    def _has_room(self, caps: dict[str, Budget], quote: Quote) -> bool:
        """A lone call needs no room for its worst case, or the end of a budget could not be spent."""
        spend = self._spend
        return all(
            not spend.is_held(scope) or spend.exposure(scope, cap.per, quote.within(cap)) <= cap.usd
            for scope, cap in caps.items()
        )

    def _refusal(self, need: Need, usd: float) -> BudgetError | None:
        for scope, cap in self._binding(need).items():
            spent, limit = (
                self._spend.total(scope, cap.per),
                cap.usd * (_NEAR if need == Need.OPTIONAL else 1),
            )
            if spent >= limit or spent + usd > _GRACE * cap.usd:
                state = "has spent" if spent >= cap.usd else "has too little left for this call in"
                owner = scope.replace(":", " ", 1)
                return BudgetError(
                    429,
                    f"The {owner} {state} its budget of ${cap.usd:g} for this {cap.per}.",
                    code="insufficient_quota",
                    retry_after=current_span(cap.per).end - time.time(),
                )
        return None
