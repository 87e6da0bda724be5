import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from allroads.fitting.dataset import FeatureTable
from allroads.fitting.estimators import fit_wave_effect
from allroads.fitting.regression import fit_answers, fit_logistic
from allroads.policy.signals.base import SignalInput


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


def two_answers(count, rivalry):
    """Their quality is drawn with the weights 1.5, -0.5 and 0."""
    rng, one, none = np.random.default_rng(0), np.ones(count), np.zeros(count)
    features = rng.normal(size=(2, 3, count))
    scores = np.einsum("f,afn->na", [1.5, -0.5, 0], features)
    if rivalry:
        right = (np.column_stack([scores, none]) + rng.gumbel(size=(count, 3))).argmax(axis=1)[:, None] == [
            0,
            1,
        ]
    else:
        right = scores + rng.logistic(size=(count, 2)) > 0
    facts = SignalInput("ab", {}, [{}, {}], [one, one], [[one, none], [none, one]], (), 0, np)
    return FeatureTable(
        np.arange(count), facts, {}, [dict(zip("xyz", each, strict=True)) for each in features], 1.0 * right
    )


@pytest.mark.parametrize("rivalry", [0, 1])
def test_the_fit_recovers_the_weights_that_made_the_data_and_tells_which_matter(rivalry):
    widths, centre = np.full(3, 3.0), np.zeros(3)
    posterior = fit_answers([two_answers(4000, rivalry)], "xyz", 1, rivalry, widths, centre)
    assert posterior.weights == pytest.approx([1.5, -0.5, 0], abs=0.1)
    assert [posterior.evidence_for(np.array([i]), widths, centre) > 0 for i in range(3)] == [
        True,
        True,
        False,
    ]


def test_requests_that_count_for_nothing_leave_the_prior():
    centre = np.array([0.3, 0.7, 0])
    assert fit_answers([two_answers(50, 1)], "xyz", 0, 1, np.ones(3), centre).weights == pytest.approx(centre)


def test_an_outlook_describes_a_wave_that_settles_the_question():
    rng = np.random.default_rng(0)
    before = rng.uniform(0.1, 0.9, 20_000)
    after = (rng.random(20_000) < before).astype(float)
    outlook = fit_wave_effect(before, after, after, {}, np.ones(20_000))
    assert outlook.mends == {}
    assert outlook.chance_of_rise == pytest.approx({"bias": 0, "confidence": 1}, abs=0.03)
    assert outlook.spread == pytest.approx({"bias": 1}, abs=0.03)


def test_only_a_change_of_leader_counts_as_a_gain():
    before, counts = np.linspace(0.1, 0.9, 1000), np.ones(1000)
    after = before + (1 - before) / 2
    assert fit_wave_effect(before, after, before, {}, counts).mends == pytest.approx({"bias": 0.5}, abs=0.01)
    assert fit_wave_effect(before, after, after, {}, counts).mends == {}
