"""`make figures`: the commands behind the measured figures, run as they are written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import FIGURES, ROOT, anchor, blocks

pytestmark = [pytest.mark.figures, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("block", [each for each in blocks("sh") if each.page in FIGURES], ids=str)
def test_the_command_behind_a_figure(block):
    if "$RECORDINGS" in block.text and not os.environ.get("RECORDINGS"):
        pytest.skip("RECORDINGS names no folder")
    (folder := ROOT / "build/figures").mkdir(parents=True, exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (printed := folder / f"{anchor(block.heading)}.txt").open("w") as output:
        command = ["bash", "-euc", block.text]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, stdout=output, check=True)
    assert any(character.isdigit() for character in printed.read_text())
