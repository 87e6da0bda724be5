"""The configuration file: reading it, filling in `${VARIABLES}`, and the checks that span its sections.

Start at `Config` and `load_config`. The other modules have the sections, and `starter.yaml` is the file that
`allroads init` writes.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from allroads.config.models import ModelSettings
from allroads.config.routes import RouteSettings
from allroads.config.server import LimitSettings, LogSettings, ServerSettings
from allroads.errors import InputError
from allroads.files import read_yaml, user_path
from allroads.policy import build_policy
from allroads.schema import Json, Settings, format_key_path, is_secret, suggestion, validate


class Config(Settings):
    """A validated configuration file."""

    models: dict[str, ModelSettings] = Field(min_length=1)
    routes: dict[str, RouteSettings] = Field(default_factory=dict)
    default_route: str | None = None
    server: ServerSettings = ServerSettings()
    limits: LimitSettings = LimitSettings()
    log: LogSettings = LogSettings()
    state: str = "sqlite:///allroads.db"

    @property
    def main_route(self) -> str | None:
        """The route for a caller that names none: the default one, or else the first."""
        return self.default_route or next(iter(self.routes), None)

    @property
    def has_budget(self) -> bool:
        """Whether the server or any route has a budget. Client keys' budgets are left out."""
        return bool(self.server.budget or any(route.budget for route in self.routes.values()))

    @field_validator("state")
    @classmethod
    def _require_known_store(cls, url: str) -> str:
        if not url.startswith(("sqlite:///", "redis://", "rediss://")):
            raise ValueError("should be a URL such as sqlite:///allroads.db or redis://127.0.0.1:6379")
        return url

    @model_validator(mode="after")
    def _require_known_names(self) -> Self:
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


_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
# This matches the usual form of a variable's name. Under a secret key, any other name may be an API key
# pasted between the braces, so errors do not show it.
_USUAL_NAME = re.compile(r"[A-Z]+|[A-Z\d]*_[A-Z\d_]*")


def load_config(source: str | Path | Json) -> Config:
    """Read a YAML file, or the same keys as a mapping. A file's policy paths start from its own folder."""
    if isinstance(source, Mapping):
        return validate(Config, expand_variables(source, "config"), "config")
    path = user_path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. `allroads init` writes one; --config names another.")
    data = read_yaml(path)
    if data is None:
        raise InputError(f"{path} is empty. `allroads init` writes a config to start from.")
    return validate(Config, expand_variables(data, str(path)), str(path), context=path.parent)


def load_without_keys(
    path: Path,
    also_without: Collection[str] = (),
    unneeded_of_model: Callable[[Json], Collection[str]] = lambda _: (),
) -> Config:
    """Load a config without its secrets, for a command that calls no model.

    The variables in the parts left out need not be set. `also_without` names more sections to leave out, and
    `unneeded_of_model` more keys of a model.
    """
    data = read_yaml(path) if path.exists() else None
    if not isinstance(data, dict) or not isinstance(models := data.get("models"), dict):
        return load_config(path)

    def without(part: Json, *keys: str) -> Json:
        return {key: value for key, value in part.items() if key not in keys}

    kept = without(data, "server", "log", *also_without)
    kept["models"] = {
        name: without(model, "api_key", "headers", *unneeded_of_model(model))
        if isinstance(model, dict)
        else model
        for name, model in models.items()
    }
    return validate(Config, expand_variables(kept, str(path)), str(path), context=path.parent)


def expand_variables(value: object, source: str, place: tuple[str, ...] = ()) -> object:
    """Fill in `${VARIABLES}` throughout parsed data. Doing so after parsing means no value can add keys."""
    if isinstance(value, Mapping):
        return {key: expand_variables(item, source, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, source, place) for item in value]
    if not isinstance(value, str):
        return value

    def lookup(variable: re.Match[str]) -> str:
        name, default = variable.groups()
        found = os.environ.get(name) or default
        if found is not None:
            return str(found)
        where = f"{source}: {format_key_path(place)}"
        if name in os.environ:
            raise InputError(f"{where}: the environment variable {name} is empty. Give it a value.")
        if is_secret(place) and not _USUAL_NAME.fullmatch(name):
            raise InputError(f"{where}: its environment variable is not set. Only a name goes inside ${{…}}.")
        near = suggestion(name, set(os.environ) - {name})
        hint = near if near.startswith("Did") else f"Export it, or give a default: ${{{name}:-value}}"
        raise InputError(f"{where}: the environment variable {name} is not set. {hint}")

    return _VARIABLE.sub(lookup, value)


def config_and_policy_files(path: Path) -> list[Path]:
    """The config file and the policy files that it names, so that no command writes over them.

    The config need not be valid.
    """
    try:
        routes = expand_variables(read_yaml(path)["routes"], "")
        policies = [route.get("policy") for route in routes.values()]  # type: ignore[attr-defined]
        names = [name.strip() for name in policies if isinstance(name, str) and "\0" not in name]
        return [path, *(path.parent / user_path(name) for name in names)]
    except (InputError, KeyError, TypeError, AttributeError):
        return [path]
