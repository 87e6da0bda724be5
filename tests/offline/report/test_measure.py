import pytest

from allroads.offline.recording.marking import Marking
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.report.measure import Baselines, RequestResult, oracle_results
from allroads.offline.report.model import BestMix
from tests.offline.support import parsed, reply, row


def strategy(usd, *qualities):
    return [RequestResult(quality, usd) for quality in qualities]


ALONE = {
    "small": strategy(1, 1, 0, 0, 0),
    "poor buy": strategy(2, 0, 0.5, 0, 0),
    "middle": strategy(3, 1, 1, 1, 0),
    "large": strategy(10, 1, 1, 1, 1),
}
BASELINES = Baselines(ALONE, [True] * 4)


@pytest.mark.parametrize(
    ("budget", "shares", "cost", "quality"),
    [
        (0.05, {"small": 1}, 0.1, 0.25),
        (0.2, {"small": 0.5, "middle": 0.5}, 0.2, 0.5),
        (0.3, {"middle": 1}, 0.3, 0.75),
        (0.65, {"middle": 0.5, "large": 0.5}, 0.65, 0.875),
        (1.5, {"large": 1}, 1, 1),
    ],
)
def test_the_best_mix_is_over_all_models(budget, shares, cost, quality):
    mix = BASELINES.best_mix(budget)
    assert mix.shares == pytest.approx(shares)
    assert (mix.cost, mix.accuracy) == pytest.approx((cost, quality))
    gain = BASELINES.compare(strategy(10 * budget, 1, 1, 0.6, 0)).gain_over_best_mix
    assert gain.value == pytest.approx(0.65 - quality)
    assert gain.low <= gain.value <= gain.high


def test_a_budget_is_not_spent_on_a_dearer_model_that_is_no_better():
    alone = ALONE | {"middle": strategy(3, 1, 1, 1, 1)}
    assert Baselines(alone, [True] * 4).best_mix(0.8) == BestMix({"middle": 1}, accuracy=1, cost=0.3)


def test_an_ungraded_request_counts_for_cost_alone():
    baselines = Baselines({"large": strategy(10, 1, 0)}, [True, False])
    assert baselines.cost_and_quality([RequestResult(0.5, 1), RequestResult(0, 9)]) == (0.5, 0.5)


def strategies(rows):
    recording = PricedRecording.by_ratio(parsed(rows), 10)
    markings = [Marking(each) for each in recording.rows]
    baselines = Baselines.of_recording(recording, markings)
    results = baselines.alone | {"oracle": oracle_results(recording, markings)}
    return {name: baselines.cost_and_quality(each) for name, each in results.items()}


def test_the_oracle_buys_the_cheapest_of_the_best_replies():
    assert strategies([row([20, 18]), row([20, 20]), row([20, 20], large=7), row([18, 7])]) == {
        "small": pytest.approx((0.1, 0.25)),
        "large": (1, 0.75),
        "oracle": pytest.approx((0.325, 0.75)),
    }


def test_a_model_is_not_credited_with_the_replies_of_another():
    found = strategies([row([reply(18, "a")]), row([reply(20, "b")])])
    assert found.keys() == {"a or b", "large", "oracle"}
    found = strategies([row([reply(20, "a"), reply(20, "b")])] * 9 + [row([reply(20, "a")])])
    assert found["b"] == pytest.approx((0.19, 0.1))


def test_one_name_in_two_roles_gives_two_strategies():
    assert strategies([row([reply(20, "large")])]).keys() == {"large", "large (escalated)", "oracle"}
