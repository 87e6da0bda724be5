"""`allroads.score` and `allroads score`."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from allroads.cli import app
from allroads.confidence import standalone
from allroads.confidence.standalone import score
from allroads.errors import InputError
from tests.support import config_for

ROW = {
    "question": "How many?",
    "samples": [
        {"steps": ["a", "b"], "answer": 1},
        {"steps": ["a", "c"], "answer": "1"},
        {"steps": ["d", "c"], "answer": "2"},
    ],
}


@pytest.fixture
def run(tmp_path):
    def run(lines, *flags, encoding="utf-8", newline="\n"):
        path = tmp_path / "samples.jsonl"
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        path.write_text(text, encoding=encoding, newline=newline)
        done = CliRunner().invoke(app, ["score", *flags, str(path)], catch_exceptions=False)
        return done, [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_the_result():
    assert (
        score(**ROW)
        == score(ROW)
        == {
            "answer": "1",
            "confidence": pytest.approx(8 / 14),
            "answers": [
                {"answer": "1", "confidence": pytest.approx(8 / 14), "samples": [0, 1]},
                {"answer": "2", "confidence": pytest.approx(6 / 14), "samples": [2]},
            ],
            "support": [0.5, 0.5, 0],
            "compared_as": "short_answer",
            "differs_in": None,
        }
    )


def test_no_answer_has_no_confidence():
    assert score("Write a poem.", ["Leaves fall on the road.", ""]) == {
        "answer": None,
        "confidence": None,
        "answers": [],
        "support": [0, 0],
        "compared_as": None,
        "differs_in": None,
    }


def test_steps_come_with_a_step_scorer():
    right = "She has 16 - 7 = 9 eggs. They bring 9 * 2 = 18 dollars. The answer is 18."
    wrong = "She has 16 - 7 = 9 eggs. They bring 9 * 3 = 27 dollars. The answer is 27."
    result = score(
        "Of 16 eggs she uses 7, and sells the rest at $2.", [right, right, wrong], step_scorer="nibs"
    )
    assert result["suspect_steps"] == [None, None, 1]
    assert [step["text"] for step in result["steps"][2]] == [
        "She has 16 - 7 = 9 eggs.",
        "They bring 9 * 3 = 27 dollars.",
    ]


def test_half_an_emoji_is_mended_wherever_it_is_given():
    def scored(mark):
        prompts = []
        samples = [
            {"text": f"We add {mark} up. The answer is 1.", "reasoning": f"Think {mark}."},
            {"steps": [f"We sum {mark} up."], "answer": f"no {mark}"},
            f"Round {mark} and round. " * 40,
        ]
        request = {"id": mark, "question": f"Why {mark}?", "samples": samples}
        return score(
            request, matcher="llm", graph="json", judge=lambda new: prompts.extend(new) or []
        ), prompts

    result, prompts = scored("\ud83d")
    assert (result, prompts) == scored("\ufffd")
    assert result["graph"]["nodes"][0]["text"] == "Why \ufffd?"
    assert "We sum \ufffd up." in prompts[0]


def test_an_answer_pattern():
    assert score("Which?", ["Answer: 5. Code <7>"], answer_pattern="<(.)>")["answer"] == "7"
    with pytest.raises(InputError, match="regular expression"):
        score(ROW, answer_pattern="(")


def test_a_request_cannot_name_files_or_patterns():
    assert score(
        {**ROW, "step_weights": "missing.safetensors", "answer_pattern": "("}, step_scorer="nibs"
    ) == score(ROW, step_scorer="nibs")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": []}, "from 1 to"),
        ({"samples": "text"}, "samples: should be a list"),
        ({"samples": ["a", None]}, "samples.1: should be a text"),
        ({"samples": [{"content": "a"}]}, 'should have "text", "steps" or "answer"'),
        ({"samples": [{"steps": "a"}]}, "steps: should be a list"),
        ({"question": None}, 'give either "question"'),
        ({"scorer": "pathwieght"}, "Did you mean 'pathweight'"),
        ({"matchers": "exact"}, "Did you mean 'matcher'"),
        ({"matcher": "llm"}, "judge"),
        ({"samples": ["a"] * (standalone.MAX_SAMPLES + 1)}, "from 1 to 1,000"),
        ({"samples": [{"steps": ["a"] * standalone.MAX_STEPS}] * 2}, "the limit is 20,000"),
        ({"samples": ["a" * standalone.MAX_CHARS]}, "the limit is 4,000,000"),
    ],
)
def test_a_wrong_request_is_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        score(ROW | change)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_the_command_gives_what_python_gives(run, encoding, newline):
    done, results = run(
        [ROW, "", {**ROW, "id": 7, "gold": "1", "score": 0.5}], encoding=encoding, newline=newline
    )
    assert done.exit_code == 0
    assert results == [score(ROW), {"id": 7, **score(ROW)}]


def test_a_flag_beats_a_line_which_beats_the_default(run):
    assert run([{**ROW, "scorer": "vote"}])[1] == [score(ROW, scorer="vote")]
    assert run([{**ROW, "scorer": "vote"}], "--scorer", "CenConf")[1] == [score(ROW, scorer="cenconf")]


def test_a_bad_line_is_reported_by_number_and_keeps_its_place(run):
    done, results = run([ROW, "{broken", {"question": "q"}, ROW])
    assert done.exit_code == 1
    assert "line 2: not valid JSON" in done.stderr
    assert "line 3: samples: is required" in done.stderr
    assert ["error" in result for result in results] == [False, True, True, False]


def test_the_graph_is_exported(run):
    (result,) = run([ROW], "--graph", "json")[1]
    assert [answer["confidence"] for answer in result["graph"]["answers"]] == pytest.approx([8 / 14, 6 / 14])
    assert run([ROW], "--graph", "dot")[1][0]["graph"].startswith("digraph")


def test_the_llm_matcher_asks_a_configured_model(run, upstream, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(config_for(upstream, tmp_path, route={"judge": "large"})))
    upstream.script("large", "\n".join(f"{number}: yes" for number in range(1, 4)))
    row = {
        "question": "q",
        "samples": [{"steps": [step], "answer": step[0]} for step in ("x k", "x l", "y m")],
    }
    with pytest.raises(InputError, match="--yes"):
        run([row], "--matcher", "llm", "--config", str(config))
    done, (result,) = run([row], "--matcher", "llm", "--config", str(config), "--graph", "json", "--yes")
    assert [node["weight"] for node in result["graph"]["nodes"] if node["kind"] == "step"] == [2, 1]
    assert len(upstream.bodies("large")) == 1
    assert "Calls to the judge, large: 1" in done.stderr
    with pytest.raises(InputError, match="--config"):
        run([row], "--matcher", "llm")


def test_a_request_and_assistant_messages_are_scored():
    request = {"messages": [{"role": "user", "content": "Go."}], "tools": [{"function": {"name": "go"}}]}
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in ("go", "go", "stop")]
    result = score(
        request=request, samples=[{"role": "assistant", "content": None, "tool_calls": [c]} for c in calls]
    )
    assert (result["answer"], result["compared_as"], result["support"]) == (
        "go({})",
        "tool_call",
        [0.5, 0.5, 0],
    )
