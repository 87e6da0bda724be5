import json

import pytest
from typer.testing import CliRunner

from allroads.cli import app
from allroads.errors import InputError
from allroads.research.steps import (
    LabelledChain,
    ScoredChain,
    accuracy_at,
    evaluate_steps,
    is_steps_file,
    measure,
)
from tests.confidence.scoring.stepwise.support import labelled, problem, recorded, write_lines


def scored(first_error, confidences, suspect):
    chain = LabelledChain(
        question=str(confidences), steps=("a", "b", "c"), first_error=first_error, others=()
    )
    return ScoredChain(chain, confidences, suspect)


def test_figures_match_a_worked_example():
    figures = measure(
        [
            scored(1, [0.9, 0.2, 0.0], 1),
            scored(2, [0.8, 0.4, 0.6], 1),
            scored(0, None, None),
            scored(None, [1.0, 1.0, 0.1], 2),
            scored(None, [1.0, 1.0, 1.0], None),
        ]
    )
    # Right steps score 0.9, 0.8 and 0.4, and wrong ones 0.2 and 0.6. The 0.0 comes after an error.
    assert figures.auroc.value == pytest.approx(5 / 6)
    assert figures.aucpr == pytest.approx((1 + 2 / 3) / 2)
    assert figures.accuracy_at_80 == pytest.approx(3 / 4)
    assert figures.ece == pytest.approx((0.1 + 0.2 + 0.6 + 0.2 + 0.6) / 5)
    assert figures.auroc_all_chains == pytest.approx(15 / 18)
    assert figures.first_error.value == pytest.approx(1 / 3)
    assert figures.false_alarms.value == 0.5
    assert figures.scored == 0.8


def test_tied_steps_share_the_coverage_whatever_their_order():
    assert accuracy_at(0.8, [1, 1, 1, 1, 0], [0.5] * 5) == pytest.approx(0.8)


def test_eval_reports_the_scorer_beside_both_baselines(tmp_path):
    path = write_lines(tmp_path / "steps.jsonl", labelled(range(6, 12)))
    report = json.loads(CliRunner().invoke(app, ["eval", str(path), "--json"], catch_exceptions=False).stdout)
    figures = {method["scorer"]: method["figures"] for method in report["methods"]}
    assert list(figures) == ["nibs", "position", "random"]
    assert [figures["nibs"][name]["value"] for name in ("auroc", "first_error", "false_alarms")] == [1, 1, 0]
    assert "First error named" in CliRunner().invoke(app, ["eval", str(path)]).stdout


def test_only_the_correct_consensus_reads_the_gold_answer(tmp_path):
    question, right, gold, wrong = problem(6)
    others = ["\n".join(steps) for steps in (wrong, wrong, right)]
    row = {"question": question, "gold": gold, "steps": wrong, "first_error": 1, "others": others}
    path = write_lines(tmp_path / "steps.jsonl", [row])
    report = evaluate_steps(path, consensus=["leading", "correct", "All"])
    named = {method.consensus: method.figures.first_error.value for method in report.methods[:3]}
    assert named == {"leading": 0, "correct": 1, "all": 0}

    write_lines(path, [{**row, "gold": None}])
    assert evaluate_steps(path).methods[0] == report.methods[0]
    with pytest.raises(InputError, match="needs a gold answer"):
        evaluate_steps(path, consensus=["correct"])


def test_undefined_figures_are_shown_as_such(tmp_path):
    row = {"question": "Why?", "steps": ["Because."], "first_error": None, "others": []}
    report = evaluate_steps(write_lines(tmp_path / "steps.jsonl", [row]))
    assert report.tables[0].rows[0] == ["nibs", *["n/a"] * 5]


def test_a_recording_is_not_a_steps_file(tmp_path):
    assert not is_steps_file(write_lines(tmp_path / "recording.jsonl", recorded([3])))


@pytest.mark.parametrize(
    "change", [{"first_error": 4}, {"first_error": -1}, {"steps": []}, {"others": "text"}]
)
def test_a_bad_row_is_named_by_its_line(tmp_path, change):
    good, _ = labelled([3])
    with pytest.raises(InputError, match=f"line 2: {next(iter(change))}"):
        evaluate_steps(write_lines(tmp_path / "steps.jsonl", [good, good | change]))
