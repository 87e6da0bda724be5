import json
import logging
import shutil
import time
from pathlib import Path

import pytest

from allroads.state import Store
from tests.state.support import RedisServer


@pytest.fixture
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return f"sqlite:///{tmp_path}/allroads.db"


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, tmp_path, monkeypatch):
    """A store of the test module's `VERSION`, and what the code that wrote it read from it."""
    folder = Path(__file__).parents[1] / "stored" / f"version-{request.module.VERSION}"
    then = json.loads((folder / f"state-{request.param}.json").read_text())
    monkeypatch.setattr(time, "time", lambda: then["time"])
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(folder / 'state.sqlite', tmp_path)}", then
    shutil.copy(folder / "state.rdb", tmp_path / "dump.rdb")
    return request.getfixturevalue("redis_server").url, then


@pytest.fixture
def logged(caplog):
    """Gives the log's lines that start with some words."""
    caplog.set_level(logging.INFO, "allroads")
    return lambda words: [
        line
        for record in caplog.records
        if record.name == "allroads" and (line := json.loads(record.message))["event"].startswith(words)
    ]


@pytest.fixture
async def started():
    stores = []

    async def start(url, **options):
        stores.append(store := Store(url, **options))
        await store.start()
        return store

    yield start
    for store in stores:
        await store.close()
