import pytest
from hypothesis import given
from hypothesis import strategies as st

from allroads.research.paper_results import chance_among_lowest


def test_ties_at_the_cut_share_what_is_left():
    assert list(chance_among_lowest([0.9, 0.2, 0.5, 0.5], 0.5)) == [0, 1, 0.5, 0.5]


@given(st.lists(st.sampled_from([0, 0.3, 0.5, 1]), min_size=1), st.floats(0, 1))
def test_the_lowest_share_is_exactly_that_share(confidences, share):
    assert chance_among_lowest(confidences, share).mean() == pytest.approx(share)
