import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policy.support import Route, seen_after

THREE = {"min": 3, "max": 3}


def actions(route, confidences):
    return [route.ask("aab", confidence).action for confidence in confidences]


def spread(count, low=0.01, high=0.99):
    rng = random.Random(0)
    return [rng.uniform(low, high) for _ in range(count)]


@pytest.mark.parametrize(
    ("confidence", "action", "reason"),
    [
        (0.39, "escalate", "below 0.4"),
        (0.4, "reflect", "below 0.7"),
        (0.69, "reflect", "below 0.7"),
        (0.7, "accept", "confident"),
    ],
)
def test_two_fixed_thresholds_make_three_bands(confidence, action, reason):
    route = Route({"samples": THREE, "escalate": {"below": 0.4}, "reflect": {"below": 0.7}})
    verdict = route.ask("aab", confidence).verdict
    assert (verdict.action, verdict.reason.phrase) == (action, reason)


@pytest.mark.parametrize(
    ("rules", "escalated", "reflected"),
    [
        ({"escalate": {"lowest_percent": 15}}, 15, 0),
        ({"reflect": {"lowest_percent": 15}}, 0, 15),
        ({"escalate": {"lowest_percent": 15}, "reflect": {"lowest_percent": 10}}, 15, 10),
        ({"escalate": {"below": 0.3}, "reflect": {"lowest_percent": 10}}, 30, 10),
        ({"escalate": {"lowest_percent": 15}, "reflect": {"below": 0.5}}, 15, 35),
        ({"escalate": {"lowest_percent": 0}}, 0, 0),
        ({"escalate": {"lowest_percent": 100}}, 100, 0),
        ({}, 0, 0),
    ],
)
def test_shares_hold_alone_and_together(rules, escalated, reflected):
    counts = Counter(actions(Route({"samples": THREE, **rules}), spread(4000)))
    assert counts["escalate"] / 40 == pytest.approx(escalated, abs=2 * (0 < escalated < 100))
    assert counts["reflect"] / 40 == pytest.approx(reflected, abs=2 * bool(reflected))


def test_the_escalated_are_the_least_confident():
    confidences = spread(1000)
    taken = actions(Route({"samples": THREE, "escalate": {"lowest_percent": 15}}), confidences)
    late = list(zip(confidences, taken, strict=True))[200:]
    assert all(action == "escalate" for confidence, action in late if confidence < 0.1)
    assert all(action == "accept" for confidence, action in late if confidence > 0.22)


def test_equal_confidences_share_the_escalations_evenly():
    taken = actions(Route({"samples": THREE, "escalate": {"lowest_percent": 20}}), [2 / 3] * 400)
    assert [taken[start : start + 50].count("escalate") for start in range(50, 400, 50)] == pytest.approx(
        [10] * 7, abs=1
    )


@pytest.mark.parametrize(("confidence", "action"), [(0.05, "escalate"), (0.6, "accept")])
def test_an_empty_window_goes_by_the_confidence_itself(confidence, action):
    assert actions(Route({"samples": THREE, "escalate": {"lowest_percent": 15}}), [confidence]) == [action]


def test_the_rate_recovers_after_confidences_shift():
    route = Route({"samples": THREE, "escalate": {"lowest_percent": 15}})
    actions(route, spread(1000, 0.1, 0.4))
    assert actions(route, spread(2000, 0.6, 0.9))[1000:].count("escalate") / 10 == pytest.approx(15, abs=2.5)


def test_unanimous_requests_never_fill_a_share():
    rules = {"samples": THREE, "escalate": {"lowest_percent": 50}, "reflect": {"lowest_percent": 50}}
    route = Route(rules)
    assert {route.ask("aaa").action for _ in range(100)} == {"accept"}
    assert route.ask("aab").action == "escalate"


def test_no_answer_is_escalated_whatever_the_rules():
    assert Route({"samples": THREE}).ask("---").action == "escalate"


@pytest.mark.parametrize(
    ("answers", "drawn", "action"),
    [
        ("aabbbbbbbb", 2, "accept"),
        ("abaaaaaaaa", 4, "accept"),
        ("abcdefghij", 4, "escalate"),
        ("a-aaaaaaaa", 3, "accept"),
    ],
)
def test_sampling_stops_once_the_action_is_clear(answers, drawn, action):
    played = Route({"escalate": {"below": 0.5}}).ask(answers)
    assert (len(played.sources), played.action) == (drawn, action)


def test_a_pool_is_taken_in_turn_and_by_default_once_each():
    assert Route({}, ("x", "y", "z")).ask("abc").sources == ["x", "y", "z"]
    assert Route({"samples": THREE}, ("x", "y")).ask("abc").waves == [("x", "y", "x")]


def test_a_large_maximum_takes_few_waves():
    played = Route({"samples": {"max": 128}}).ask("ab" * 64)
    assert len(played.sources) == 128
    assert len(played.waves) <= 12


def test_concluding_early_gives_a_verdict_and_deciding_enters_nothing():
    route = Route({"escalate": {"below": 0.6}})
    seen = seen_after("ab", ("small", "small"), step=1)
    assert route.policy.conclude(seen, route.history).action == "escalate"
    assert len(route.history.window("confidence")) == 0


@given(st.text("abc-", min_size=12, max_size=12), st.integers(1, 6), st.integers(0, 6), st.floats(0, 1))
def test_the_number_of_samples_stays_within_bounds(answers, least, more, below):
    route = Route({"samples": {"min": least, "max": least + more}, "escalate": {"below": below}})
    assert least <= len(route.ask(answers).sources) <= least + more
    assert len(route.history.window("confidence")) == 1
