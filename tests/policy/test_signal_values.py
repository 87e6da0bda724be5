"""Stored policies hold weights for these features, so their values must not change."""

import pytest

from allroads.policy.signals import SIGNALS
from allroads.policy.signals.base import Logprobs, SampleCall


@pytest.mark.parametrize(("p_true", "value"), [(0, -20.723), (0.5, 0), (0.999999, 13.815), (1, 20.723)])
def test_a_self_check_counts_by_its_log_odds(p_true, value):
    features = SIGNALS["self-check"].of_call(SampleCall("m", p_true=p_true), None)
    assert features == {"self-check of m": pytest.approx(value, abs=0.001)}


def test_log_probabilities_count_by_their_logarithm():
    features = SIGNALS["logprobs"].of_call(SampleCall("m", logprobs=Logprobs(0, -1)), None)
    assert features == pytest.approx({"mean logprob of m": 9.21, "least logprob of m": 0}, abs=0.001)
