from tests.cli.conftest import run
from tests.engine.conftest import engine_with, log

__all__ = ["engine_with", "log", "run"]
