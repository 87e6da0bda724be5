"""A SQLite store of format 2, beside what `export` then read from it. Redis's layout did not change."""

import json
import shutil
import time
from pathlib import Path

from tests.stored.support import exported

FOLDER = Path(__file__).with_name("version-2")


async def test_it_opens_whole_before_and_after_it_is_migrated(tmp_path, monkeypatch, started):
    then = json.loads((FOLDER / "state-sqlite.json").read_text())
    monkeypatch.setattr(time, "time", lambda: then["time"])
    url = f"sqlite:///{shutil.copy(FOLDER / 'state.sqlite', tmp_path)}"

    def is_whole():
        pairs = zip(exported(url, "--format", "jsonl"), then["jsonl"], strict=True)
        return (
            all(now.items() >= before.items() for now, before in pairs) and exported(url) == then["recording"]
        )

    assert is_whole()
    store = await started(url)
    await store.write_documents("owner", {"name": b"data"})
    assert await store.documents("owner", "") == {"name": b"data"}
    assert is_whole()
    assert (await store.summary("auto")).requests == 3
