import pytest

from allroads.config import load_config
from allroads.engine import Engine
from allroads.engine.engine import configured_store
from tests.engine.support import ADAPTIVE, Log
from tests.support import config_for


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def engine_with(upstream, tmp_path, log):
    """Takes the arguments of `config_for`."""

    def build(policy=ADAPTIVE, *, is_stored=False, **keys):
        config = load_config(config_for(upstream, tmp_path, policy, **keys))
        return Engine(config, observer=log, store=configured_store(config) if is_stored else None)

    return build
