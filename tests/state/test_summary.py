import random
import time

import pytest
from scipy.stats import binomtest

from allroads.state import Store
from allroads.state.summary import wilson
from tests.state.support import audit, decision


async def summary_of(*records, **query):
    store = Store()
    for record in records:
        store.log(record)
    summary = await store.summary(**query)
    await store.close()
    return summary


async def test_an_empty_store_claims_nothing():
    summary = await summary_of()
    assert (summary.requests, summary.timeline) == (0, [])
    assert summary.savings is summary.audit is summary.accuracy is summary.mean_samples is None


async def test_savings_count_audit_spend_and_leave_out_bypasses():
    summary = await summary_of(
        *(decision(number) for number in range(9)),
        decision("hard", action="escalate", cost_usd=1.1, confidence=0.3),
        decision("direct", action="bypass", cost_usd=5, large_cost_usd=5, confidence=None, samples=0),
        audit(0, cost_usd=2.5, large_cost_usd=2),
    )
    assert summary.actions == {"accept": 9, "escalate": 1, "bypass": 1}
    assert (summary.spend_usd, summary.savings.saved_usd) == pytest.approx((9.5, 5.5))
    # The audit measured always-large at 2 a request, twice the estimate.
    assert (summary.audit.policy_cost_share, summary.audit.cost_share) == pytest.approx((0.1, 0.225))
    assert {index: bar for index, bar in enumerate(summary.confidence) if bar} == {
        6: {"escalate": 1},
        18: {"accept": 9},
    }
    assert summary.mean_samples == 2


async def test_an_unknown_price_is_never_zero():
    summary = await summary_of(
        decision("a", large_cost_usd=None),
        decision("b", action="escalate", cost_usd=None, large_cost_usd=None),
        audit("a", cost_usd=None, large_cost_usd=None),
    )
    assert summary.spend_usd is summary.savings is summary.audit.cost_share is None
    assert (summary.known_spend_usd, summary.unpriced_requests, summary.audit.agreement.value) == (0.1, 1, 1)


async def test_agreement_weighs_routes_by_traffic_not_by_audits():
    records = [decision(f"{route}{number}", route=route) for route in "ab" for number in range(100)]
    records += [audit(f"a{number}", route="a") for number in range(100)]
    records += [audit(f"b{number}", route="b", agrees=False) for number in range(5)]
    agreement = (await summary_of(*records)).audit.agreement
    assert (agreement.value, agreement.count) == (0.5, 105)
    assert agreement.high - agreement.low > 0.35
    only_b = await summary_of(*records, route="b")
    assert (only_b.audit.agreement.value, only_b.requests, only_b.routes) == (0, 100, ["a", "b"])


@pytest.mark.parametrize(("hits", "size"), [(0, 7), (48, 50), (300, 300)])
def test_the_interval_is_wilsons(hits, size):
    ours, theirs = wilson(hits / size, size, size), binomtest(hits, size).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=1e-6)


async def test_the_interval_covers_the_truth_across_unequal_routes():
    rng, covered = random.Random(0), 0
    for _ in range(100):
        records, agreed = [], 0
        for route, rate, share in ("a", 0.95, 0.6), ("b", 0.6, 0.15):
            for number in range(100):
                agreed += (agrees := rng.random() < rate)
                records.append(decision(f"{route}{number}", route=route))
                if rng.random() < share:
                    records.append(audit(f"{route}{number}", route=route, agrees=agrees))
        agreement = (await summary_of(*records)).audit.agreement
        covered += agreement.low <= agreed / 200 <= agreement.high
    assert covered >= 92


@pytest.mark.parametrize(("age", "step"), [(600, 60), (5 * 3600, 300), (86400, 3600), (20 * 86400, 21600)])
async def test_the_timeline_has_no_gaps_and_a_step_that_fits(age, step):
    records = decision("old", time=time.time() - age, action="escalate"), decision("new")
    summary = await summary_of(*records)
    starts, actions = zip(*summary.timeline, strict=True)
    assert (summary.step_seconds, starts) == (step, tuple(range(starts[0], starts[-1] + 1, step)))
    assert [point for point in actions if point] == [{"escalate": 1}, {"accept": 1}]
    assert (await summary_of(*records, since=time.time() - 300)).actions == {"accept": 1}
