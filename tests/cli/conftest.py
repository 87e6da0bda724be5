import json
import sys

import pytest

from allroads.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, config=None):
        if config:
            (tmp_path / "config.yaml").write_text(json.dumps(config))
        monkeypatch.setattr(sys, "argv", ["allroads", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, "".join(capsys.readouterr())

    return run
