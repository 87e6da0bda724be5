from pathlib import Path

import pytest

from allroads.errors import InputError
from allroads.policy.settings import load_policy, ready_made_policies
from tests.policy.support import Route


def test_the_ready_made_policies():
    assert set(ready_made_policies()) == {
        "balanced",
        "careful",
        "paper-cascade",
        "paper-reflection",
        "thrifty",
    }


@pytest.mark.parametrize("name", ready_made_policies())
@pytest.mark.parametrize("pool", [("small",), ("x", "y"), tuple("stuvwxyz")])
def test_each_works_with_any_pool(name, pool):
    route = Route(load_policy(name, Path()), pool)
    assert route.ask("a" * 11).action == "accept"
    assert route.ask("-" * 11).action == "escalate"


def test_the_papers_policies_draw_eleven_at_once_for_the_lowest_15_percent():
    cascade, reflection = (load_policy(f"paper-{name}", Path()) for name in ("cascade", "reflection"))
    assert (cascade.escalate.lowest_percent, cascade.reflect) == (15, None)
    assert (reflection.reflect.lowest_percent, reflection.escalate) == (15, None)
    for policy in cascade, reflection:
        assert (policy.scorer, policy.matcher, policy.pick) == ("pathweight", "llm", "first")
        assert Route(policy).ask("a" * 11).waves == [("small",) * 11]


def test_a_name_is_found_as_people_type_it():
    assert load_policy(" Paper_Cascade.yaml", Path()) == load_policy("paper-cascade", Path())


def test_a_file_beside_the_config_comes_before_a_ready_made_one(tmp_path):
    (tmp_path / "balanced.yaml").write_bytes(b"\xef\xbb\xbfescalate:\r\n  lowest_percent: 7%\r\n")
    assert load_policy("balanced.yaml", tmp_path).escalate.lowest_percent == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "is empty"),
        ("escalate: {}", "either lowest_percent"),
        ("escalate: {below: 0.5, lowest_percent: 15}", "either lowest_percent"),
        ("escalate: {below: 0.5, unanimous: true}", "goes with lowest_percent"),
        ("escalate: {below: 50}", "escalate.below"),
        ("samples: {min: 5, max: 3}", r"min \(5\) is above max \(3\)"),
        ("escalte: {below: 0.5}", "Did you mean 'escalate'"),
    ],
)
def test_a_wrong_policy_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_policy("mine.yaml", tmp_path)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'thrifty'"):
        load_policy("thrify", Path())


def test_a_hand_written_consensus_names_its_replacement(tmp_path):
    (tmp_path / "old.yaml").write_text("open_ended: consensus")
    with pytest.raises(InputError, match="is now `check`"):
        load_policy("old.yaml", tmp_path)
