"""Files that release 0.1.0 wrote keep opening whole, and give what they gave then.

Its `record`, `tune`, `train` and fusion report wrote `version-1/` from scripted replies, with `tiny_encoder`
as the embedder, and `results.json` is what it made of them.
"""

import json
import math
import re
from pathlib import Path

import pytest
import yaml
from safetensors import safe_open
from safetensors.numpy import load

import allroads
from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.scoring.stepwise.gibs import load_head
from allroads.offline.recording.format import read_recording
from allroads.policy.settings import load_policy
from tests.stored.support import assert_holds
from tests.support import Say, user

FOLDER = Path(__file__).with_name("version-1")
ROWS = [json.loads(line) for line in (FOLDER / "recording.jsonl").read_text().splitlines()]
RESULTS = json.loads((FOLDER / "results.json").read_text())
POOL = ["ash", "birch", "cedar"]


def test_a_recording_opens_whole():
    rows = read_recording(FOLDER / "recording.jsonl")
    assert_holds([row.model_dump(mode="json") | {"question": row.question} for row in rows], ROWS)
    assert [row.request for row in rows] == [{"messages": user(row["question"])} for row in ROWS]


def test_a_tuned_policy_opens_whole():
    stored, opened = yaml.safe_load((FOLDER / "tuned.yaml").read_text()), load_policy("tuned.yaml", FOLDER)
    old, new = stored.pop("tuned"), opened.tuned
    assert_holds(opened.model_dump(mode="json"), stored)
    assert (new.price, new.hold.max_cost, new.answer) == (
        old["price"],
        old["hold"]["max_cost"],
        old["answer"],
    )
    assert {name: model.reply_tokens for name, model in new.models.items()} == old["typical"]["replies"]
    assert {new.large.price.output / model.price.input for model in new.models.values()} == {
        old["price_ratio"]
    }
    for step, (wave, was) in enumerate(zip(new.waves, old["waves"], strict=True)):
        lines = {key: [w["bias"], w["bias"] + w["confidence"]] for key, w in wave.after[step]}
        assert (list(wave.ask), lines) == (
            was["ask"],
            {k: pytest.approx(v) for k, v in was["outlook"].items()},
        )
    for key in ("large", "reflection"):
        second_try = getattr(new, key).model_dump()
        assert 1 / (1 + math.exp(-second_try["unsampled"]["bias"])) == pytest.approx(old[key].pop("accuracy"))
        assert_holds(second_try, old[key])


def test_a_label_of_a_tuned_policy_keeps_its_weight(upstream, serve):
    stored = yaml.safe_load((FOLDER / "tuned.yaml").read_text())
    stored["tuned"] |= {"answer": {"says yes": 3}, "waves": stored["tuned"]["waves"][:1], "price": 100}
    upstream.script("birch", "Yes", "No")
    proxy = serve(stored, route={"sample": POOL}, models={model: {} for model in POOL})
    confidences = [proxy.ask("Is ice cold?").allroads["confidence"] for _ in range(2)]
    assert confidences == pytest.approx([0.953, 0.5], abs=0.001)


def test_a_tuned_policy_that_asked_for_consensus_checks(tmp_path):
    stored = yaml.safe_load((FOLDER / "tuned.yaml").read_text()) | {"open_ended": "consensus"}
    (tmp_path / "tuned.yaml").write_text(yaml.safe_dump(stored))
    assert load_policy("tuned.yaml", tmp_path).open_ended == "check"


def test_a_tuned_policy_makes_the_same_decisions(upstream, serve):
    by_question = {row["question"]: row for row in ROWS}

    def as_recorded(body):
        row = by_question[body["messages"][0]["content"]]
        first_turn = next(each for each in row["small"] + row["large"] if each["model"] == body["model"])
        reply = row["reflections"]["plain"] if len(body["messages"]) > 1 else first_turn
        usage = {key: reply[key] for key in ("prompt_tokens", "completion_tokens")}
        return Say(
            reply["text"], reply.get("finish_reason", "stop"), {"reasoning": reply.get("reasoning")}, usage
        )

    for model in (*POOL, "large"):
        upstream.script(model, as_recorded)
    models = {model: {"price": {"input": 1, "output": 1}} for model in POOL}
    proxy = serve(str(FOLDER / "tuned.yaml"), route={"sample": POOL}, models=models)
    reports = (proxy.ask(question).allroads for question in by_question)
    decisions = [
        f"{r['action']} {r['answer']} after {r['samples']} at {r['confidence']:.3f}" for r in reports
    ]
    # That release gave the samples' answer for an escalation, where we give the one that was served.
    ours, stored = (
        [re.sub(r"^escalate \S+", "escalate", each) for each in found]
        for found in (decisions, RESULTS["decisions"])
    )
    assert ours == stored


def test_fused_weights_open_whole_and_give_the_same_confidence(tmp_path):
    stored = json.loads((FOLDER / "fused.json").read_text())
    (tmp_path / "policy.yaml").write_text(json.dumps({"scorer": "fused", "weights": stored}))
    policy = load_policy("policy.yaml", tmp_path)
    assert_holds(policy.weights.model_dump(mode="json"), stored)
    rows = read_recording(FOLDER / "recording.jsonl")
    confidences = [
        Assessor(RequestView(row.question), policy).assess(row.samples()).confidence for row in rows
    ]
    assert confidences == pytest.approx(RESULTS["fused"], abs=1e-6)


def test_gibs_weights_open_whole_and_give_the_same_scores(tiny_encoder):
    pytest.importorskip("torch")
    path = FOLDER / "gibs.safetensors"
    head = load_head(path)
    with safe_open(path, "np") as file:
        assert_holds(head.description.model_dump(mode="json"), json.loads(file.metadata()["allroads.gibs"]))
    opened, stored = (
        {name: tensor.tolist() for name, tensor in load(data).items()}
        for data in (head.to_bytes(), path.read_bytes())
    )
    assert opened == stored
    samples = [reply["text"] for reply in ROWS[0]["small"]]
    result = allroads.score(ROWS[0]["question"], samples, step_scorer="gibs", step_weights=path)
    scores = [step["confidence"] for steps in result["steps"] for step in steps]
    assert scores == pytest.approx(RESULTS["gibs"], abs=1e-5)
