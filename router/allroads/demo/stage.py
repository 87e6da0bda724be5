"""A configuration that serves the sample, with a store that has already seen its requests."""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from allroads.config import Config, load_config
from allroads.demo import CONFIG
from allroads.demo.upstream import recorded_upstream
from allroads.engine import Engine, configured_store
from allroads.engine.request import Caller
from allroads.recording.format import Row
from allroads.schema import Json


@contextmanager
def staged(rows: Sequence[Row]) -> Iterator[Path]:
    """Gives the configuration's path. Nothing is left afterwards."""
    with tempfile.TemporaryDirectory(prefix="allroads-demo-") as folder, recorded_upstream(rows) as base_url:
        path = Path(folder, "config.yaml")
        path.write_text(yaml.safe_dump(_settings(base_url, Path(folder, "demo.db"))), "utf-8")
        asyncio.run(_replay(load_config(path), rows))
        yield path


def _settings(base_url: str, database: Path) -> Json:
    settings: Json = yaml.safe_load(CONFIG.read_text("utf-8"))
    for name, model in settings["models"].items():
        model.update(model=name, base_url=base_url)
    return settings | {"state": f"sqlite:///{database}"}


async def _replay(config: Config, rows: Sequence[Row]) -> None:
    async with Engine(config, store=configured_store(config)) as engine:
        for row in rows:
            await engine.complete(row.request | {"model": config.main_route}, Caller(tag=row.tag))
