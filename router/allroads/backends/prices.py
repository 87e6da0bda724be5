"""Prices from the table that litellm bundles, read without the cost of importing litellm."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

import orjson
from yarl import URL

from allroads.config.models import ModelSettings, Price
from allroads.schema import Json

_TABLE = "model_prices_and_context_window_backup.json"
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
    return {name: model.price or _listed(model, table) for name, model in models.items()}


def _read_table() -> Json:
    spec = importlib.util.find_spec("litellm")
    path = Path(spec.origin).with_name(_TABLE) if spec and spec.origin else None
    table: Json = orjson.loads(path.read_bytes()) if path and path.is_file() else {}
    return table


def _listed(settings: ModelSettings, table: Json) -> Price | None:
    name = settings.model
    if provider := _PROVIDER_OF_HOST.get(URL(settings.base_url or "").host or ""):
        name = f"{provider}/{name}"
    entry = table.get(name)
    if entry is None:
        provider, _, bare = name.partition("/")
        entry = table.get(bare, {})
        if entry.get("litellm_provider") != provider:
            return None
    # The table has zeros for models that people host themselves, which are not free.
    if not entry.get("input_cost_per_token"):
        return None
    cached = entry.get("cache_read_input_token_cost")
    return Price(
        input=entry["input_cost_per_token"] * 1e6,
        output=entry.get("output_cost_per_token", 0) * 1e6,
        cached_input=None if cached is None else cached * 1e6,
    )
