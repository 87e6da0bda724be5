"""Prepares what the demo serves: a config for the sample's models, and a store filled with its requests."""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from allroads.config import Config, load_config
from allroads.engine import Engine, configured_store
from allroads.engine.request.parse import Caller
from allroads.offline.demo import CONFIG
from allroads.offline.recording.format import RecordedRequest
from allroads.offline.replay.http_upstream import recorded_upstream
from allroads.schema import Json


@contextmanager
def demo_config(rows: Sequence[RecordedRequest]) -> Iterator[Path]:
    """Yields the path of a temporary config, whose models are served for as long as the block runs."""
    with tempfile.TemporaryDirectory(prefix="allroads-demo-") as folder, recorded_upstream(rows) as base_url:
        path = Path(folder, "config.yaml")
        path.write_text(yaml.safe_dump(_settings(base_url, Path(folder, "demo.db"))), "utf-8")
        asyncio.run(_fill_store(load_config(path), rows))
        yield path


def _settings(base_url: str, database: Path) -> Json:
    settings: Json = yaml.safe_load(CONFIG.read_text("utf-8"))
    for name, model in settings["models"].items():
        model.update(model=name, base_url=base_url)
    return settings | {"state": f"sqlite:///{database}"}


async def _fill_store(config: Config, rows: Sequence[RecordedRequest]) -> None:
    async with Engine(config, store=configured_store(config)) as engine:
        for row in rows:
            await engine.complete(row.request | {"model": config.main_route}, Caller(tag=row.tag))
