import json
import logging
import shutil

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
async def started(monkeypatch):
    """Starts a `Store` that is closed after the test."""
    stores = []

    async def start(url, **options):
        stores.append(store := Store(url, **options))
        await store.start()
        return store

    yield start
    # A test may leave the database down for good.
    monkeypatch.setattr("allroads.state.store._LAST_TRIES_SECONDS", 0)
    for store in stores:
        await store.close()
