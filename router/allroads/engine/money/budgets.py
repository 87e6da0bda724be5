"""What a call can cost, and the token limit that keeps it within what a budget has reserved.

Spending caps. A call reserves the most that it can cost before it is sent, and is charged as it ends.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

from allroads.config import Config
from allroads.config.routes import Budget
from allroads.engine.request.parse import Caller, count_media
from allroads.engine.request.routes import Route
from allroads.models import UpstreamError
from allroads.models.compat.known_quirks import TOKEN_LIMITS
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.prices import Price, cost_of
from allroads.schema import Json
from allroads.state.spend import RunSpend, Spend, current_period
from allroads.usage import Usage
from allroads.wire import dumps, most_tokens

_NEAR = 0.9
_POLL_SECONDS = 0.01
_ROUNDING_USD = 1e-9
_RUN = "run"


class SpendPriority(Enum):
    OPTIONAL = auto()
    """A second opinion or an audit. These stop at 90% of a cap."""
    REPLY = auto()
    LAST_RESORT = auto()
    """One small call, which `when_spent: small_only` always allows."""


class BudgetError(UpstreamError):
    """A call was not sent, or its reply was cut short, for want of money."""


class Cap(NamedTuple):
    """A budget, and where its spending is counted."""

    scope: str
    budget: Budget
    spend: Spend

    @classmethod
    def of_run(cls, usd: float) -> "Cap":
        """The cap of a command's `--max-usd`."""
        return cls(_RUN, Budget(usd=usd), RunSpend())

    @property
    def left(self) -> float:
        return self.budget.usd - self.spend.total(self.scope, self.budget.per)

    @property
    def share(self) -> float:
        """The most that one call may reserve. Other processes may be reserving at the same moment."""
        return self.left / self.spend.processes

    def allows(self, need: SpendPriority, usd: float) -> bool:
        is_kept_for_replies = need == SpendPriority.OPTIONAL and self.scope != _RUN
        kept = (1 - _NEAR) * self.budget.usd if is_kept_for_replies else 0
        return self.left > kept + _ROUNDING_USD and usd <= self.left + _ROUNDING_USD

    def has_room(self, usd: float) -> bool:
        """Whether this much is left beside what calls in flight have reserved."""
        return self.spend.exposure(self.scope, self.budget.per, usd) <= self.budget.usd + _ROUNDING_USD

    def refusal(self) -> BudgetError:
        usd, period = self.budget.usd, self.budget.per
        if self.scope == _RUN:
            problem = f"This run has too little left of its --max-usd of ${usd:g}."
            return BudgetError(429, problem, code="insufficient_quota")
        state = "has spent" if self.left <= _ROUNDING_USD else "has too little left for this call in"
        return BudgetError(
            429,
            f"The {self.scope.replace(':', ' ', 1)} {state} its budget of ${usd:g} for this {period}.",
            code="insufficient_quota",
            retry_after=current_period(period).end - time.time(),
        )


class Queues(defaultdict[tuple[str, ...], asyncio.Lock]):
    """A line for each set of budgets, so that a key at its cap holds up no other."""

    def __init__(self) -> None:
        super().__init__(asyncio.Lock)


def caps_for(config: Config, target: Route | str | None, caller: Caller, spend: Spend) -> list[Cap]:
    """The caps on a request to a route, or to the model of that name."""
    budgets = {}
    if isinstance(target, Route) and target.settings.budget:
        budgets[f"route:{target.name}"] = target.settings.budget
    if caller.key and caller.key.budget:
        budgets[f"key:{caller.key.client}"] = caller.key.budget
    if config.server.budget:
        budgets["server"] = config.server.budget
    if isinstance(target, str) and not budgets:
        budgets = _budgets_of_routes_using(config, target)
    return [Cap(scope, budget, spend) for scope, budget in budgets.items()]


def _budgets_of_routes_using(config: Config, model: str) -> dict[str, Budget]:
    """The budgets that naming a model would escape: none, if some route serves it without a cap."""
    budgets = {}
    for name, route in config.routes.items() if config.has_budget else ():
        if any(model in names for names in route.model_names.values()):
            if route.shadow or not route.budget:
                return {}
            budgets[f"route:{name}"] = route.budget
    return budgets


class Budgets:
    """The caps that one request draws on."""

    def __init__(self, queues: Queues, caps: Sequence[Cap], is_shadow: bool = False) -> None:
        """A route's cap counts the replies of shadow mode, but stops only the work that comes after them."""
        self.caps = caps
        self._is_shadow = is_shadow
        self._queues = queues

    def allows(self, need: SpendPriority) -> bool:
        return not self.caps or all(cap.allows(need, 0) for cap in self._binding(need))

    def check(self, need: SpendPriority, usd: float = 0) -> None:
        for cap in self._binding(need) if self.caps else ():
            if not cap.allows(need, usd):
                raise cap.refusal()

    async def reserve(self, usual: float, most: float, need: SpendPriority, deadline: float) -> float:
        """Reserve `most` USD, or what the caps have left if that is less, and give the amount.

        It waits while calls in flight hold that money, since most of it comes back as they end.
        """
        binding = self._binding(need)

        def available() -> float | None:
            self.check(need, usual)
            usd = min(most, max(usual, min((cap.share for cap in binding), default=math.inf)))
            return usd if all(cap.has_room(usd) for cap in binding) else None

        queue, usd = self._queues[tuple(cap.scope for cap in binding)], available()
        if usd is None or queue.locked():
            try:
                async with asyncio.timeout(deadline - time.monotonic()), queue:
                    # Polls, since room is also made by other processes and by the clock.
                    while (usd := available()) is None:  # noqa: ASYNC110
                        await asyncio.sleep(_POLL_SECONDS)
            except TimeoutError:
                problem = "What is left of the budget is reserved for calls in flight."
                raise BudgetError(503, problem, code="budget_reserved", retry_after=1) from None
        for cap in self.caps:
            cap.spend.hold(cap.scope, usd)
        return usd

    def release(self, usd: float) -> None:
        for cap in self.caps:
            cap.spend.release(cap.scope, usd)

    def charge(self, usd: float) -> None:
        for cap in self.caps:
            cap.spend.add(cap.scope, usd)

    def tightest(self, need: SpendPriority) -> Cap:
        return min(self._binding(need), key=lambda cap: cap.share)

    def _binding(self, need: SpendPriority) -> list[Cap]:
        return [
            cap
            for cap in self.caps
            if (need != SpendPriority.LAST_RESORT or cap.budget.when_spent == "refuse")
            and not (self._is_shadow and need != SpendPriority.OPTIONAL and cap.scope.startswith("route:"))
        ]


# A tokeniser may do worse than our estimate, most of all on code.
_PROMPT_MARGIN = 2
# An image or a file is not measured here, and may fill a context.
_MEDIA_TOKENS = 200_000
# Servers count tokens in their own ways, so a reply that is cut this near to a limit was cut by it.
_NEAR_THE_LIMIT = 0.9


class Quote(NamedTuple):
    """The cost of one call, in USD."""

    usual: float
    most: float
    prompt: float
    per_token: float
    """Of a reply, over all its choices."""
    reply_tokens: int
    """The most that the call asks for: its token limit, or else the model's longest reply."""

    @classmethod
    def of(cls, model: Upstream, price: Price, body: Json, prompt: int) -> Self:
        """`body` is as the model will get it, and `prompt` is our estimate of its tokens."""
        sizes, choices = model.sizes, body.get("n", 1)
        # Of two limits, a server may heed either.
        limit = max((body[name] for name in TOKEN_LIMITS if isinstance(body.get(name), int)), default=None)
        if "messages" not in body:
            usd = cost_of(Usage(prompt), price)
            return cls(usd, cost_of(Usage(_PROMPT_MARGIN * prompt), price), usd, 0, 0)
        prompt += sum(
            most_tokens(dumps(body[k]).decode()) for k in ("response_format", "prediction") if k in body
        )
        media = (model.settings.context_tokens or _MEDIA_TOKENS) if count_media(body["messages"]) else 0
        longest_prompt = _PROMPT_MARGIN * prompt + sizes.most_unseen + media
        per_token = cost_of(Usage(longest_prompt, choices), price) - cost_of(Usage(longest_prompt), price)
        return cls(
            cost_of(sizes.usual(prompt, limit, choices, guess=1), price),
            _dearest(longest_prompt, price) + per_token * sizes.most_written(limit),
            _dearest(prompt + sizes.most_unseen, price),
            per_token,
            limit or sizes.most_written(None),
        )

    def limit_within(self, usd: float) -> int | None:
        """The token limit that keeps the call within this much, or None if it needs none."""
        if usd >= self.most or not self.per_token:
            return None
        tokens = max(1, int((usd - self.prompt) / self.per_token))
        return tokens if tokens < self.reply_tokens else None


def with_limit(body: Json, limit: int) -> Json:
    """Lower the token limit, under whichever names the body has for it."""
    lowered = {name: min(body[name], limit) for name in TOKEN_LIMITS if name in body}
    return body | (lowered or {"max_tokens": limit})


def is_cut_at(reply: Completion, limit: int) -> bool:
    is_near = reply.usage.estimated or reply.usage.completion >= _NEAR_THE_LIMIT * limit
    return is_near and any(choice.finish_reason == "length" for choice in reply.choices)


def _dearest(prompt: int, price: Price) -> float:
    """The cost of a prompt at its highest rate, which may be that of a write to the provider's cache."""
    written = Usage(prompt, cache_written=prompt, cache_written_1h=prompt)
    return max(cost_of(Usage(prompt), price), cost_of(written, price))
