"""What follows a reply: its entry in the log, and the audit or shadow run that it may start."""

import time
from dataclasses import replace

from allroads.engine.accounts import Account
from allroads.engine.audit import audit, read_large
from allroads.engine.budgets import Pressure, Wallet
from allroads.engine.calls import calls_for, total_cost
from allroads.engine.deliberation import Deliberation
from allroads.engine.request import ChatRequest
from allroads.engine.routes import Route, Routing
from allroads.engine.services import Services
from allroads.logs import log
from allroads.schema import Json
from allroads.state import Audit


class Aftermath:
    def __init__(
        self,
        services: Services,
        routing: Routing,
        request: ChatRequest,
        account: Account,
        reply: Json,
        started: float,
    ) -> None:
        self._services = services
        self._routing = routing
        self._request = request
        self._account = account
        self._reply = reply
        self._latency_ms = round(1000 * (time.monotonic() - started), 2)

    def record(self, name: str, route: Route | None, deliberation: Deliberation | None) -> None:
        if deliberation:
            deliberation.settle(self._account.large_tokens)
        self._log(name, self._account, self._always_large_cost(route), shadow=False)

    async def audit(self, deliberation: Deliberation, wallet: Wallet) -> None:
        account, calls = self._account, deliberation.calls
        calls.allowance = calls_for(self._routing, account.caller, self._services.observer).allowance
        large = None
        if account.large_tokens is not None and not account.ruling.degraded:
            large = await read_large(self._request, deliberation.route, account.served_by, self._reply)
        try:
            self._keep(
                await audit(
                    account.caller.id, self._routing, self._request, deliberation, account.ruling, large
                )
            )
        finally:
            wallet.charge(calls.made[len(account.calls) :])

    async def shadow(self, route: Route, wallet: Wallet, *, audited: bool) -> None:
        """Run the policy on a request that the large model has already answered."""
        served = self._account
        calls = calls_for(self._routing, served.caller, self._services.observer)
        deliberation = Deliberation(self._services, self._routing, route, self._request, calls)
        try:
            ruling = await deliberation.run(Pressure.NONE)
            would_call, sampled = list(calls.made), len(calls.made)
            if ruling.action == "escalate":
                would_call += [replace(call, purpose="escalate") for call in served.calls]
            account = replace(served, ruling=ruling, samples=deliberation.samples, calls=would_call)
            deliberation.settle(account.large_tokens)
            self._log(route.name, account, total_cost(served.calls), shadow=True)
            large = await read_large(self._request, route, served.served_by, self._reply)
            found = await audit(
                served.caller.id, self._routing, self._request, deliberation, ruling, large, every=audited
            )
            # Whatever was really spent beyond the decision, which includes the reply that the client got.
            extra = calls.made[sampled:] + ([] if ruling.action == "escalate" else served.calls)
            self._keep(replace(found, cost_usd=total_cost(extra)))
        finally:
            wallet.charge(calls.made)

    def _always_large_cost(self, route: Route | None) -> float | None:
        """Measured where a large model answered; else its price for a reply as long as the one served."""
        account = self._account
        served = [
            c for c in account.calls if c.purpose in ("escalate", "bypass") and c.model == account.served_by
        ]
        if route is None or (served and account.served_by in route.settings.escalate_to):
            return total_cost(served)
        price = next((self._routing.models[name].price for name in route.settings.escalate_to), None)
        prompt_tokens = next((c.prompt_tokens for c in account.calls), self._request.prompt_tokens)
        return price.of(prompt_tokens, self._reply["usage"]["completion_tokens"]) if price else None

    def _log(self, name: str, account: Account, large_cost: float | None, *, shadow: bool) -> None:
        text = account.text(self._request, self._reply) if self._routing.config.log.text else None
        decision = account.decision(name, large_cost, self._latency_ms, text, shadow=shadow)
        self._services.store.log(decision)
        self._services.observer.decided(decision)
        log.info(
            "decided",
            route=name,
            action=decision.action,
            confidence=decision.confidence,
            samples=decision.samples,
            served_by=decision.served_by,
            degraded=decision.degraded,
            cost_usd=decision.cost_usd,
            latency_ms=decision.latency_ms,
        )

    def _keep(self, found: Audit) -> None:
        self._services.store.log(found)
        self._services.observer.audited(found)
