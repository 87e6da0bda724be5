import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.evaluation.cost import CostModel, Served, followed_by, lowest, oracle

SMALL = [Served(right, 100, 0) for right in (1, 1, 0, 0)]
LARGE = [Served(right, 0, 100) for right in (1, 0, 1, 0)]


def cost_model(price_ratio=10, large=LARGE):
    return CostModel(large, [True] * 4, price_ratio)


def test_the_oracle_escalates_only_what_the_large_model_fixes():
    assert cost_model().place(oracle(SMALL, LARGE)) == pytest.approx((0.1 + 0.25, 0.75))


def test_at_the_break_even_ratio_the_cost_is_that_of_always_large():
    strategy = followed_by(SMALL, LARGE, [1, 1, 1, 0])
    assert cost_model().break_even(strategy) == 4
    assert cost_model(4).place(strategy)[0] == pytest.approx(1)


def test_escalating_everything_never_breaks_even():
    assert cost_model().break_even(followed_by(SMALL, LARGE, [1] * 4)) is None


def test_the_gain_is_over_a_coin_toss_at_the_same_cost():
    large = [Served(1, 0, 100)] * 4
    # At 35% of the cost, a toss sends 25/90 of the questions to the large model.
    gain = cost_model(large=large).gain_over_coin_toss(followed_by(SMALL, large, [0, 0, 1, 0]), SMALL)
    assert gain.value == pytest.approx(0.75 - (0.5 + 0.5 * 25 / 90))


def test_ties_at_the_cut_share_what_is_left():
    assert list(lowest([0.9, 0.2, 0.5, 0.5], 0.5)) == [0, 1, 0.5, 0.5]


@given(st.lists(st.sampled_from([0, 0.3, 0.5, 1]), min_size=1), st.floats(0, 1))
def test_the_lowest_share_is_exactly_that_share(confidences, share):
    assert lowest(confidences, share).mean() == pytest.approx(share)
