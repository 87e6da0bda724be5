"""Tuning again over a tuned policy."""

from pathlib import Path

import pytest
import yaml

from allroads.errors import InputError
from allroads.fitting import dataset
from allroads.offline.tuning.report import to_yaml
from allroads.policy.settings import load_policy
from tests.offline.support import run, write
from tests.offline.tuning.support import recording

OWN = {"open_ended": "escalate", "json_fields": ["a"], "answer_pattern": r"is (\d+)", "prompt": "steps"}
TUNED = Path("tuned.yaml")


def tune(*more):
    run("tune", "r.jsonl", "--price-ratio", 20, "--max-cost", 0.5, "-o", TUNED, *more)
    return {key: value for key, value in yaml.safe_load(TUNED.read_text()).items() if key in OWN}


@pytest.fixture(autouse=True)
def tuned_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dataset, "_TARGET_ROWS", 100)
    monkeypatch.setattr("allroads.offline.tuning.tune._MIN_REQUESTS_SERVED", 20)
    write(Path("r.jsonl"), recording(25, ("small",)))
    assert tune() == {}


def test_the_files_own_keys_are_kept_unless_the_base_sets_them():
    TUNED.write_text(yaml.safe_dump(OWN) + TUNED.read_text())
    assert tune() == OWN
    Path("base.yaml").write_text("prompt: graph\nopen_ended: check")
    assert tune("--base", "base.yaml") == {key: OWN[key] for key in ("json_fields", "answer_pattern")} | {
        "prompt": "graph"
    }


def test_a_tuned_file_with_a_mistake_needs_force():
    TUNED.write_text("promt: steps\n" + TUNED.read_text())
    with pytest.raises(InputError, match=r"(?s)Did you mean 'prompt'.*--force"):
        tune()
    assert tune("--force") == {}


def test_step_weights_are_still_found_from_the_files_folder():
    policy = load_policy("tuned.yaml", Path()).model_copy(update={"step_weights": Path("sub/head")})
    assert yaml.safe_load(to_yaml(policy, [], Path("sub")))["step_weights"] == "head"
