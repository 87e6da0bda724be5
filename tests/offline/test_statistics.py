import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, roc_auc_score

from allroads.offline import statistics

marks = st.lists(st.tuples(st.booleans(), st.integers(0, 10).map(lambda tenths: tenths / 10)), max_size=30)


@given(marks)
def test_auroc_and_brier_agree_with_scikit_learn(drawn):
    truths, scores = zip((True, 0.5), (False, 0.5), *drawn, strict=True)
    assert statistics.auroc(truths, scores) == pytest.approx(roc_auc_score(truths, scores))
    assert statistics.brier(truths, scores) == pytest.approx(brier_score_loss(truths, scores))


@pytest.mark.parametrize("metric", [statistics.auroc, statistics.brier, statistics.ece])
def test_a_batch_gives_what_its_rows_give(metric):
    rng = np.random.default_rng(1)
    truths, scores = rng.random((4, 50)) < 0.5, rng.random((4, 50)).round(1)
    assert metric(truths, scores) == pytest.approx(list(map(metric, truths, scores)))


def test_ece_weighs_each_bins_gap_by_its_size():
    truths, scores = [1, 1, 1, 0, 0], [1, 1, 1, 1, 0.1 + 0.2]
    assert statistics.ece(truths, scores) == pytest.approx(0.8 * 0.25 + 0.2 * 0.3)
    assert statistics.reliability(truths, scores) == [(pytest.approx(0.3), 0, 1), (1, 0.75, 4)]


def test_the_interval_of_a_share_is_about_the_binomial_one():
    found = statistics.estimate(statistics.mean, [0, 1] * 200)
    assert (found.low, found.value, found.high) == pytest.approx((0.451, 0.5, 0.549), abs=0.006)


def test_the_interval_of_auroc_is_that_of_a_plain_bootstrap():
    rng = np.random.default_rng(2)
    truths, scores = rng.random(40) < 0.5, rng.random(40).round(1)
    plain = statistics.estimate(lambda *columns: statistics.auroc(*columns), truths, scores)
    assert statistics.estimate(statistics.auroc, truths, scores) == plain


@pytest.mark.parametrize("truths", [[], [True, True]])
def test_auroc_without_both_kinds_is_undefined(truths):
    assert statistics.estimate(statistics.auroc, truths, [0.5] * len(truths)) is None
