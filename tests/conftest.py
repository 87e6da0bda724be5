"""Fixtures and settings for all tests."""

import contextlib
import gc
import os
import sys
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Where the environment turns bytecode caching off, every process that a test starts compiles the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_collection_finish():
    """Collects garbage less often. With torch and litellm imported, a full collection is slow."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture
def tiny_encoder(monkeypatch):
    """Hashed words in eight dimensions, in place of any sentence embedder."""

    def embed(texts, model=None):
        counts = [
            np.bincount([zlib.crc32(w.encode()) % 8 for w in [*t.split(), ""]], minlength=8) for t in texts
        ]
        return (counts / np.linalg.norm(counts, axis=1, keepdims=True)).astype(np.float32)

    monkeypatch.setattr("allroads.confidence.scoring.matchers.encoders.embed", embed)


@pytest.fixture
def upstream():
    from tests.support import Upstream

    with Upstream() as scripted:
        yield scripted


@pytest.fixture
def serve(upstream, tmp_path):
    """Starts the proxy in front of `upstream`. Takes the arguments of `config_for`."""
    from tests.support import config_for, proxy_in_thread

    with contextlib.ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(
            proxy_in_thread(config_for(upstream, tmp_path, *args, **kwargs))
        )
