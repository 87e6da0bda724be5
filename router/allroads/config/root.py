"""The whole configuration, and the checks that span its sections."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from allroads.config.models import ModelSettings
from allroads.config.routes import RouteSettings
from allroads.config.server import Limits, LogSettings, ServerSettings
from allroads.policy import build_policy
from allroads.schema import Settings, suggestion


class Config(Settings):
    models: dict[str, ModelSettings] = Field(min_length=1)
    routes: dict[str, RouteSettings] = Field(default_factory=dict)
    default_route: str | None = None
    server: ServerSettings = ServerSettings()
    limits: Limits = Limits()
    log: LogSettings = LogSettings()
    state: str = "sqlite:///allroads.db"

    @property
    def main_route(self) -> str | None:
        """The route for a caller that names none: the default one, or else the first."""
        return self.default_route or next(iter(self.routes), None)

    @property
    def has_budget(self) -> bool:
        """Whether the server or a route has one. A key's binds only requests that present the key."""
        return bool(self.server.budget or any(route.budget for route in self.routes.values()))

    @field_validator("state")
    @classmethod
    def _known_store(cls, url: str) -> str:
        if not url.startswith(("sqlite:///", "redis://", "rediss://")):
            raise ValueError("should be a URL such as sqlite:///allroads.db or redis://127.0.0.1:6379")
        return url

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        for name, route in self.routes.items():
            if name in self.models:
                raise ValueError(f"'{name}' names both a model and a route. Rename one of them.")
            for key, models in route.model_names.items():
                for model in models:
                    if model not in self.models:
                        hint = suggestion(model, self.models)
                        raise ValueError(f"routes.{name}.{key}: unknown model '{model}'. {hint}")
            try:
                build_policy(route.policy, route.sample, route.ladder)
            except ValueError as misfit:
                raise ValueError(f"routes.{name}.policy: {misfit}") from None
        for model in (model for key in self.server.api_keys for model in key.models or ()):
            if model not in self.routes and model not in self.models:
                hint = suggestion(model, [*self.routes, *self.models])
                raise ValueError(
                    f"server.api_keys: `models` names '{model}', which is no route or model. {hint}"
                )
        if self.default_route is not None and self.default_route not in self.routes:
            hint = suggestion(self.default_route, self.routes)
            raise ValueError(f"default_route: unknown route '{self.default_route}'. {hint}")
        return self
