import importlib.util
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from allroads.cli import app
from allroads.confidence.scoring.matchers import encoders
from allroads.confidence.scoring.stepwise import attribute, prepare
from allroads.errors import AllroadsError, InputError, MissingExtraError
from allroads.research.steps import evaluate_steps
from tests.confidence.scoring.stepwise.support import (
    QUESTION,
    RIGHT,
    WRONG,
    assess,
    labelled,
    recorded,
    write_lines,
)

pytest.importorskip("torch")
VERSION_1 = Path(__file__).parents[3] / "stored/version-1/gibs.safetensors"
SPLIT = [(RIGHT, "34"), (RIGHT, "34"), (WRONG, "14")]


@pytest.fixture
def train(tmp_path, tiny_encoder):
    recording = write_lines(tmp_path / "recording.jsonl", recorded(range(10, 40)))

    def run(name, *flags):
        arguments = ["train", str(recording), "--output", str(tmp_path / name), *flags]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
        return tmp_path / name

    return run


def test_training_learns_the_consensus_and_is_seeded(train):
    weights = train("a")
    shared, departed, _ = attribute(QUESTION, assess(*SPLIT), "gibs", weights=weights).steps[2]
    assert shared > 0.8 > 0.2 > departed
    assert weights.read_bytes() == train("b").read_bytes()
    assert not np.array_equal(
        load_file(weights)["edge.weight"], load_file(train("c", "--seed", "1"))["edge.weight"]
    )


@pytest.mark.parametrize(
    ("part", "layers"),
    [
        ("edge-encoder", {"gcn1", "gcn2", "fuse", "select"}),
        ("graph-encoder", {"edge", "fuse", "select"}),
        ("agreement", {"edge", "gcn1", "gcn2", "fuse", "select"}),
    ],
)
def test_an_ablation_trains_and_scores_without_its_part(train, part, layers):
    weights = train("head", "--without", part, "--graphs", "8")
    assert {name.partition(".")[0] for name in load_file(weights)} == layers
    assert all(0 < s < 1 for s in attribute(QUESTION, assess(*SPLIT), "gibs", weights=weights).steps[2])


def test_the_loss_is_entropy_plus_weighted_cross_entropy():
    import torch

    from allroads.confidence.scoring.stepwise.gibs.head import loss

    entropy = -(0.8 * math.log(0.8) + 0.2 * math.log(0.2))
    found = loss(torch.tensor([0.8]).logit(), torch.tensor([1.0]), 3.0)
    assert found.item() == pytest.approx(entropy - 3 * math.log(0.8))


def test_evaluation_leaves_out_the_questions_of_training(train, tmp_path):
    weights = train("head")
    report = evaluate_steps(write_lines(tmp_path / "some.jsonl", labelled(range(37, 42))), weights=[weights])
    assert (report.left_out, report.wrong_chains, report.correct_chains) == (6, 2, 2)
    with pytest.raises(InputError, match="trained on every question"):
        evaluate_steps(write_lines(tmp_path / "all.jsonl", labelled([10])), weights=[weights])


def test_training_refuses_bad_arguments_and_keeps_the_recording(train, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'edge-encoder'"):
        train("head", "--without", "edge-encode")
    with pytest.raises(InputError, match="other than the recording"):
        train("recording.jsonl")
    write_lines(tmp_path / "recording.jsonl", [{**row, "gold": "1"} for row in recorded([3])])
    with pytest.raises(InputError, match="nothing to train on"):
        train("head")


def altered(path, tensors=(), **description):
    with safe_open(VERSION_1, "np") as file:
        ((key, text),) = file.metadata().items()
    save_file(load_file(VERSION_1) | dict(tensors), path, {key: json.dumps(json.loads(text) | description)})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot read"),
        (lambda path: path.mkdir(), "cannot read"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:999]), "cannot read"),
        (lambda path: save_file({"other": np.zeros(1)}, path), "holds no GIBS weights"),
        (lambda path: altered(path, version=2), "Upgrade allroads"),
        (lambda path: altered(path, {"fuse.bias": np.zeros(3)}), "do not fit"),
        (lambda path: altered(path, {"select.bias": np.full(1, np.nan)}), "not finite"),
    ],
)
def test_unusable_weights_are_refused(tiny_encoder, tmp_path, write, message):
    write(tmp_path / "head")
    with pytest.raises(InputError, match=message):
        prepare("gibs", tmp_path / "head")


def test_weights_for_another_encoder_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(encoders, "embed", lambda texts, model: np.ones((len(texts), 5), np.float32))
    with pytest.raises(InputError, match=r"take 8 dimensions, and .* gives 5"):
        prepare("gibs", shutil.copy(VERSION_1, tmp_path))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match="semantic"):
        prepare("gibs")


@pytest.mark.models
def test_a_missing_encoder_is_named(tmp_path):
    altered(tmp_path / "head", encoder=str(tmp_path / "gone"))
    with pytest.raises(AllroadsError, match=r"cannot load the model .*gone"):
        prepare("gibs", tmp_path / "head")


def test_the_shipped_head_is_small():
    from allroads.confidence.scoring.stepwise.gibs.head import SHIPPED

    assert SHIPPED.stat().st_size < 400_000
