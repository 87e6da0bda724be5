"""Text that the terminal or the shell cannot encode."""

import json
import os
import subprocess
import sys


def run(*arguments, **environment):
    command = [sys.executable, "-m", "allroads", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONUTF8": "1"} | environment)


def test_a_character_that_the_terminal_lacks_is_shown_as_a_question_mark(tmp_path):
    config = {
        "models": {"small": {"model": "small"}},
        "routes": {"é-小": {"sample": "small", "escalate_to": "small"}},
    }
    (path := tmp_path / "config.yaml").write_text(json.dumps(config))
    done = run("status", "--config", path, PYTHONIOENCODING="cp1252")
    assert done.returncode == 0
    assert "é-?" in done.stdout.decode("cp1252")


def test_an_argument_in_another_encoding_is_refused_by_name():
    done = run("ask", "Un café?".encode("cp1252"))
    assert done.returncode == 1
    assert done.stderr.decode().startswith("error: the argument 'Un caf\ufffd?' is not UTF-8 text.")
