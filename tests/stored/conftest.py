"""Files that earlier code wrote must keep opening whole. Never write them again: add a folder.

`version-N` holds a store of format N, and `release-X` what that release wrote.
"""

import json
import shutil
import time

import pytest

from tests.state.conftest import redis_server, started  # noqa: F401


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, tmp_path, monkeypatch):
    """The URL of a copy of the store in the module's `FOLDER`, and what its writer read from it."""
    folder = request.module.FOLDER
    then = json.loads((folder / f"state-{request.param}.json").read_text())
    monkeypatch.setattr(time, "time", lambda: then["time"])
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(folder / 'state.sqlite', tmp_path)}", then
    shutil.copy(folder / "state.rdb", tmp_path / "dump.rdb")
    return request.getfixturevalue("redis_server").url, then
