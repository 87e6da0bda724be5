"""Where `eval` and `tune` get their models' roles and prices. No price is ever assumed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from allroads.config.models import ModelSettings
from allroads.config.root import load_without_keys
from allroads.config.routes import RouteSettings
from allroads.errors import InputError
from allroads.models.price_table import find_prices
from allroads.offline.recording.format import RecordedRequest, pool_of
from allroads.offline.recording.recorded_models import RecordedModels, choose_route
from allroads.policy.settings import PolicySettings
from allroads.prices import Price
from allroads.schema import Json

_HOW = "Give --config, a file whose route names the recording's models and their prices, or --price-ratio."


@dataclass(frozen=True, slots=True)
class Pricing:
    lineup: RecordedModels | None
    reason: str = ""
    """Why there is no lineup, and how to give one."""
    config: Path | None = None
    route: RouteSettings | None = None
    """With `config`, where the lineup came from, unless from a ratio."""
    grader: ModelSettings | None = None

    @property
    def grader_price(self) -> Price | None:
        return find_prices({"": self.grader})[""] if self.grader else None


def find_pricing(
    rows: Sequence[RecordedRequest], config: Path | None, route: str | None, price_ratio: float | None
) -> Pricing:
    """From --config, --route and --price-ratio. A config that was asked for must fit the recording."""
    if price_ratio is not None:
        if route and not config:
            raise InputError("--route takes prices from a config, and --price-ratio replaces them. Give one.")
        return Pricing(RecordedModels.by_ratio(rows, price_ratio))
    named = config or os.environ.get("ALLROADS_CONFIG")
    path = Path(named or "config.yaml").expanduser()
    if not (named or route or path.exists()):
        return Pricing(None, f"No prices were given. {_HOW}")
    try:
        settings = load_without_keys(path, ["state"], _not_for_pricing)
        chosen = choose_route(settings, route)
        grader = settings.models[chosen.grader] if chosen.grader else None
        return Pricing(
            RecordedModels.by_route(rows, settings, chosen), config=path, route=chosen, grader=grader
        )
    except InputError as misfit:
        if config or route:
            raise
        return Pricing(None, f"{path} gives no prices for this recording: {str(misfit).rstrip('.')}. {_HOW}")


def own_lineup(rows: Sequence[RecordedRequest], policy: PolicySettings) -> RecordedModels | None:
    """At the prices that a policy was tuned for."""
    if not (tuning := policy.tuned):
        return None
    prices = {name: model.price for name, model in tuning.models.items()}
    pool = pool_of(rows)
    if len(prices) == len(pool) == 1:
        # A lone model may go by any name.
        prices = dict(zip(pool, prices.values(), strict=True))
    return RecordedModels.by_prices(rows, prices, tuning.large.price)


def _not_for_pricing(model: Json) -> list[str]:
    # The address tells whose price list applies.
    return ["params", "base_url"] if model.get("price") else ["params"]
