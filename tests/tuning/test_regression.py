import numpy as np
import pytest
from allroads.tuning.estimators import fit_outlook
from allroads.tuning.feature_table import States
from allroads.tuning.regression import fit_choice, fit_logistic
from sklearn.linear_model import LogisticRegression


def test_the_logistic_fit_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features, counts = rng.normal(size=(300, 3)), rng.random(300)
    truths = rng.random(300) < 1 / (1 + np.exp(-features @ [2, -1, 0]))
    widths = np.array([0.5, 0.1, 3])
    # A prior of width 1 on the weight of a scaled column is one of that scale on the weight itself.
    reference = LogisticRegression(fit_intercept=False, tol=1e-8).fit(features * widths, truths, counts)
    assert fit_logistic(features, truths, counts, widths) == pytest.approx(
        reference.coef_[0] * widths, abs=1e-3
    )


def choices(count):
    """Requests of two answers and "neither", drawn with the weights 1.5 and -0.5."""
    rng = np.random.default_rng(0)
    features, places = rng.normal(size=(3 * count, 2)), np.tile([-1, 0, 1], count)
    scores = ((features @ [1.5, -0.5]) * (places >= 0) + rng.gumbel(size=3 * count)).reshape(count, 3)
    right = (scores == scores.max(axis=1, keepdims=True)).ravel() & (places >= 0)
    return States.of(features, right, places, *np.zeros((3, count)))


def test_the_choice_fit_recovers_the_weights_that_made_the_data():
    weights = fit_choice(choices(4000), np.ones(4000), np.full(2, 3.0), np.zeros(2))
    assert weights == pytest.approx([1.5, -0.5], abs=0.1)


def test_requests_that_count_for_nothing_leave_the_prior():
    assert fit_choice(choices(50), np.zeros(50), np.ones(2), np.array([0.3, 0.7])) == pytest.approx(
        [0.3, 0.7]
    )


def test_an_outlook_describes_a_wave_that_settles_the_question():
    rng = np.random.default_rng(0)
    before = rng.uniform(0.1, 0.9, 20_000)
    after = (rng.random(20_000) < before).astype(float)
    outlook = fit_outlook(before, after, after, np.ones(20_000))
    assert outlook.mends == (0, 0)
    assert outlook.chance_of_rise == pytest.approx((0, 1), abs=0.03)
    assert outlook.spread == pytest.approx((1, 1), abs=0.03)


def test_only_a_change_of_leader_counts_as_a_gain():
    before, counts = np.linspace(0.1, 0.9, 1000), np.ones(1000)
    after = before + (1 - before) / 2
    assert fit_outlook(before, after, before, counts).mends == pytest.approx((0.5, 0.5), abs=0.01)
    assert fit_outlook(before, after, after, counts).mends == (0, 0)
