"""A configuration, ready to serve: its models connected and its policies built."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from allroads.backends import Backend
from allroads.backends.prices import find_prices
from allroads.backends.upstream import Upstream, build_backend
from allroads.config import Config
from allroads.config.routes import RouteSettings
from allroads.errors import InputError, RequestError
from allroads.policy import build_policy
from allroads.policy.protocol import Policy
from allroads.policy.settings import PolicySettings
from allroads.schema import suggestion


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    settings: RouteSettings
    rules: PolicySettings
    """The route's policy settings, or a request's overrides of them."""
    policy: Policy
    learns: bool = True
    """Whether the request enters the route's windows and audits."""


class Routing:
    """Never changes. A reload makes a new one, and requests in flight keep theirs."""

    def __init__(
        self, config: Config, backends: Mapping[str, Backend], previous: "Routing | None" = None
    ) -> None:
        self.config = config
        self.models: dict[str, Upstream] = {}
        prices = find_prices(config.models)
        for name, settings in config.models.items():
            old = previous.models.get(name) if previous and previous.config.limits == config.limits else None
            if old and old.settings == settings:
                self.models[name] = old
            else:
                backend = backends.get(name) or build_backend(settings, config.limits)
                self.models[name] = Upstream(name, settings, prices[name], backend, config.limits)
        self.routes = {
            name: Route(name, route, route.policy, build_policy(route.policy, route.sample))
            for name, route in config.routes.items()
        }
        homes = sorted((name, model.model, model.base_url or "") for name, model in config.models.items())
        self.fingerprint = hashlib.sha256(repr(homes).encode()).hexdigest()[:12]
        """The same in every worker and replica, so that each knows a request that another has sent on."""
        self._check_budgets_have_prices()

    def find(self, name: str | None) -> Route | Upstream:
        found = self.routes.get(name or "") or self.models.get(name or "")
        if found := found or self.routes.get(self.config.default_route or ""):
            return found
        if not name:
            raise RequestError(400, "Invalid request: model: is required", param="model")
        hint = suggestion(name, [*self.routes, *self.models])
        raise RequestError(
            404, f"The model '{name}' does not exist. {hint}", code="model_not_found", param="model"
        )

    def _check_budgets_have_prices(self) -> None:
        """A call at an unknown price would count as free, and the cap would never bind."""
        capped = {
            f"routes.{name}.budget": [model for models in route.model_names.values() for model in models]
            for name, route in self.config.routes.items()
            if route.budget
        }
        if any(key.budget for key in self.config.server.api_keys):
            capped["server.api_keys.budget"] = list(self.models)
        for place, names in capped.items():
            for name in names:
                if self.models[name].price is None:
                    raise InputError(f"{place}: the price of '{name}' is unknown. Set models.{name}.price.")
