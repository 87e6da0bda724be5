"""Looking up a model's price and longest reply, in the config or in the table that litellm bundles."""

import re
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path

import orjson
from yarl import URL

from allroads.config.models import ModelSettings
from allroads.prices import Price
from allroads.schema import Json

_TABLE = "litellm/model_prices_and_context_window_backup.json"
_COLUMNS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
}
_TIER = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_PROVIDER_OF_HOST = {
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.together.xyz": "together_ai",
    "api.x.ai": "xai",
    "generativelanguage.googleapis.com": "gemini",
    "openrouter.ai": "openrouter",
}


def find_prices(models: Mapping[str, ModelSettings]) -> dict[str, Price | None]:
    """Each model's price: from the config, else from the table, else None."""
    unpriced = any(model.price is None and model.kind != "local" for model in models.values())
    table = _read_table() if unpriced else {}
    return {name: model.price or _price_in_table(model, table) for name, model in models.items()}


def find_longest_replies(models: Mapping[str, ModelSettings]) -> dict[str, int | None]:
    """The most tokens that each model can write, by its context and the table. None if neither says."""
    table = _read_table()
    bounds = {
        name: (model.context_tokens, _table_entry(model, table).get("max_output_tokens"))
        for name, model in models.items()
    }
    return {name: min(filter(None, known), default=None) for name, known in bounds.items()}


def _read_table() -> Json:
    """Read litellm's table from its file, since importing litellm takes seconds."""
    table: Json = orjson.loads(Path(str(distribution("litellm").locate_file(_TABLE))).read_bytes())
    return table


def _table_entry(settings: ModelSettings, table: Json) -> Json:
    name = settings.model
    if provider := _PROVIDER_OF_HOST.get(URL(settings.base_url or "").host or ""):
        name = f"{provider}/{name}"
    entry: Json | None = table.get(name)
    if entry is None:
        provider, _, bare = name.partition("/")
        entry = table.get(bare, {})
        if entry.get("litellm_provider") != provider:
            return {}
    return entry


def _price_in_table(settings: ModelSettings, table: Json) -> Price | None:
    entry = _table_entry(settings, table)
    bands = {
        band["range"][0]: _rates_per_million(band)
        for band in entry.get("tiered_pricing", ())
        if "range" in band
    }
    base = {"output": 0} | _rates_per_million(entry) | bands.pop(0, {})
    # A zero price counts as unknown: the table has zeros for self-hosted models, which are not free.
    if not base.get("input"):
        return None
    bands |= {
        1000 * int(tier[2]): _rates_per_million(entry, tier[1])
        for tier in filter(None, map(_TIER.fullmatch, entry))
    }
    return Price.model_validate(
        base | {"tiers": [base | rates | {"above_tokens": n} for n, rates in bands.items()]}
    )


def _rates_per_million(entry: Json, suffix: str = "") -> dict[str, float]:
    listed = {rate: entry.get(column + suffix) for rate, column in _COLUMNS.items()}
    return {rate: usd * 1e6 for rate, usd in listed.items() if usd is not None}
