"""Where `eval` and `tune` get their models' roles and prices. No price is ever assumed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from allroads.config import Config, load_config
from allroads.config.loading import expand
from allroads.config.routes import RouteSettings
from allroads.errors import InputError
from allroads.files import read_yaml
from allroads.policy.settings import PolicySettings
from allroads.recording.format import Row, pool_of
from allroads.recording.lineup import Lineup, choose_route
from allroads.schema import validate

_HOW = "Give --config, a file whose route names the recording's models and their prices, or --price-ratio."
_FOR_SERVING = {"server", "state", "log"}
_FOR_CALLING = {"api_key", "headers", "params"}


@dataclass(frozen=True, slots=True)
class Pricing:
    lineup: Lineup | None
    reason: str = ""
    """Why there is no lineup, and how to give one."""
    config: Path | None = None
    route: RouteSettings | None = None
    """With `config`, where the lineup came from, unless from a ratio."""


def find_pricing(
    rows: Sequence[Row], config: Path | None, route: str | None, price_ratio: float | None
) -> Pricing:
    """From --config, --route and --price-ratio. A config that was asked for must fit the recording."""
    if price_ratio is not None:
        if route and not config:
            raise InputError("--route takes prices from a config, and --price-ratio replaces them. Give one.")
        return Pricing(Lineup.by_ratio(rows, price_ratio))
    named = config or os.environ.get("ALLROADS_CONFIG")
    path = Path(named or "config.yaml").expanduser()
    if not (named or route or path.exists()):
        return Pricing(None, f"No prices were given. {_HOW}")
    try:
        settings = _without_secrets(path)
        chosen = choose_route(settings, route)
        return Pricing(Lineup.by_route(rows, settings, chosen), config=path, route=chosen)
    except InputError as misfit:
        if config or route:
            raise
        return Pricing(None, f"{path} gives no prices for this recording: {str(misfit).rstrip('.')}. {_HOW}")


def own_lineup(rows: Sequence[Row], policy: PolicySettings) -> Lineup | None:
    """At the prices that a policy was tuned for."""
    if not (tuning := policy.tuned):
        return None
    prices = {name: model.price for name, model in tuning.models.items()}
    pool = pool_of(rows)
    if len(prices) == len(pool) == 1:
        # A lone model may go by any name.
        prices = dict(zip(pool, prices.values(), strict=True))
    return Lineup.by_prices(rows, prices, tuning.large.price)


def _without_secrets(path: Path) -> Config:
    """Leaves out what only a call needs, so that the variables there need not be set."""
    data = read_yaml(path) if path.exists() else None
    if not isinstance(data, dict) or not isinstance(models := data.get("models"), dict):
        return load_config(path)
    kept = {key: value for key, value in data.items() if key not in _FOR_SERVING}
    kept["models"] = {name: _for_pricing(model) for name, model in models.items()}
    return validate(Config, expand(kept, str(path)), str(path), context=path.parent)


def _for_pricing(model: object) -> object:
    if not isinstance(model, dict):
        return model
    # The address tells whose price list applies.
    unneeded = _FOR_CALLING | ({"base_url"} if model.get("price") else set())
    return {key: value for key, value in model.items() if key not in unneeded}
