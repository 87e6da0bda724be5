"""The real replicas and account, on simulated traffic. The truth about each reply is known only here."""

import heapq
import math
import random

import pytest

from allroads.confidence.worse import Mark
from allroads.promise import bound
from allroads.promise.account import Account, Count
from allroads.promise.credit import LocalCredit
from allroads.promise.rules import case_chance

SHARE, CONFIDENCE, REQUESTS = 0.1, 0.9, 2500
# The chance that a cheap reply is worse, by the request's number.
TRAFFIC = {
    "steady": lambda turn: 0.25,
    "drifting": lambda turn: 0.6 * turn / REQUESTS,
    "suddenly bad": lambda turn: 0.02 if turn < 900 else 1,
}


class BlindToPending(LocalCredit):
    """Charges for a worse reply only once it is found."""

    def draw_spot_check(self, planned, coin):
        check = super().draw_spot_check(planned, coin)
        self.held += check.deposit
        return check

    def resolve(self, check, worse):
        self.held -= check.deposit
        super().resolve(check, worse)


def exchange(replica, account, now=0):
    account.apply_report(replica.report(), now)
    replica.confirm(account)


def simulate(traffic, seed, kind=LocalCredit, has_debt=True, longest_delay=600):
    """Whether worse replies ever passed the promised share, and the share that was served cheaply."""
    rng, replicas = random.Random(seed), [kind(SHARE), kind(SHARE)]
    account = Account.new(CONFIDENCE if has_debt else 0, 0)
    pending, worse_served, cheap, is_broken = [], 0, 0, False
    for turn in range(1, REQUESTS + 1):
        while pending and pending[0][0] <= turn:
            *_, replica, check, worse = heapq.heappop(pending)
            replica.resolve(check, Mark.WORSE if worse else Mark.SAME)
        replica, worse = rng.choice(replicas), rng.random() < TRAFFIC[traffic](turn)
        check = replica.draw_spot_check(bound.FLOOR, rng.random())
        if check.is_selected:
            heapq.heappush(
                pending, (turn + rng.randint(longest_delay // 2, longest_delay), turn, replica, check, worse)
            )
        else:
            cheap, worse_served = cheap + 1, worse_served + worse
        replica.record_answer(cheaply=not check.is_selected)
        if rng.random() < 0.1:
            exchange(replica, account)
        is_broken |= worse_served > SHARE * turn
    return is_broken, cheap / REQUESTS


def share_broken(traffic, **options):
    return sum(simulate(traffic, seed, **options)[0] for seed in range(50)) / 50


@pytest.mark.parametrize("longest_delay", [4, 600])
@pytest.mark.parametrize("traffic", TRAFFIC)
def test_the_bound_holds_with_the_stated_confidence(traffic, longest_delay):
    assert share_broken(traffic, longest_delay=longest_delay) <= 1 - CONFIDENCE
    assert simulate(traffic, 0, longest_delay=longest_delay)[1] > 0.05


def test_it_would_not_hold_without_the_starting_debt():
    assert share_broken("steady", has_debt=False, longest_delay=4) > 1 - CONFIDENCE


def test_it_would_not_hold_if_pending_comparisons_were_free():
    assert share_broken("suddenly bad", kind=BlindToPending) > 1 - CONFIDENCE


@pytest.mark.parametrize("chance", [0.1, 0.13, 0.5, 0.99, 1])
def test_the_charge_makes_a_fair_game_and_credit_buys_the_chance_that_it_covers(chance):
    rate, charge = 1 / bound.starting_debt(1 - 1 / math.e), bound.charge(chance)
    assert (1 - chance) * math.exp(rate) + chance * math.exp(-rate * charge) == pytest.approx(1)
    assert bound.least_chance(charge) == pytest.approx(chance)


def warm(*replicas, requests=2000):
    account = Account.new(0.95, 0)
    for _ in range(requests):
        replicas[0].record_answer(cheaply=False)
    for replica in replicas * 3:
        exchange(replica, account)
    return account


def test_nothing_cheap_is_served_until_the_debt_is_paid():
    replica = LocalCredit(0.05)
    account = warm(replica, requests=998)
    assert replica.draw_spot_check(bound.FLOOR, 0.999999).is_selected
    replica.record_answer(cheaply=False)
    exchange(replica, account)
    assert not replica.draw_spot_check(bound.FLOOR, 0.999999).is_selected


def test_replicas_hold_between_them_what_was_earned_and_no_more():
    replicas = LocalCredit(0.05), LocalCredit(0.05)
    account = warm(*replicas, requests=1400)
    earned = 0.05 * 1400 - bound.starting_debt(0.95)
    assert [replica.held for replica in replicas] == pytest.approx([earned / 2] * 2)
    assert account.pool == pytest.approx(0)


def test_a_statement_whose_answer_was_lost_counts_once():
    replica = LocalCredit(0.05)
    account = warm(replica, requests=1100)
    before = account.balance
    replica.record_answer(cheaply=False)
    account.apply_report(replica.report(), 0)
    exchange(replica, account)
    assert (account.balance, replica.held) == pytest.approx((before + 0.05,) * 2)
    assert account.counts[Count.REQUESTS] == 1101


def test_a_replica_cut_off_from_the_store_spends_what_it_holds_and_not_what_it_earns():
    replica, rng = LocalCredit(0.05), random.Random(0)
    warm(replica)
    served = []
    for _ in range(3000):
        if (check := replica.draw_spot_check(bound.FLOOR, rng.random())).is_selected:
            replica.resolve(check, Mark.WORSE)
        replica.record_answer(cheaply=not check.is_selected)
        served.append(not check.is_selected)
    assert any(served[:20])
    assert not any(served[500:])


def test_forced_replies_that_each_replica_could_cover_alone_suspend_it_together():
    replicas = LocalCredit(0.05), LocalCredit(0.05)
    account = warm(*replicas, requests=10_000)
    for replica, forced in zip(replicas, (75, 30), strict=True):
        assert not account.is_suspended
        for _ in range(forced):
            replica.record_answer(cheaply=True, is_forced=True)
        exchange(replica, account)
    assert account.is_suspended
    assert account.counts[Count.PAST_BALANCE] == pytest.approx(75 + 30 - 80 - 75 * 0.05)


def test_expensive_training_cases_are_collected_less_often():
    counts = {Count.CASES: 200, Count.REQUESTS: 1000, Count.ALWAYS_LARGE_USD: 1000}
    chances, replica = [], LocalCredit(0.05)
    account = warm(replica)
    for usd in (0.2, 6):
        account.counts = counts | {Count.CASES_USD: 200 * usd}
        chances.append(case_chance(replica, None))
    assert chances == pytest.approx([0.04, 0.005])


def test_a_good_month_leaves_little_credit():
    assert warm(LocalCredit(0.05), requests=100_000).balance == pytest.approx(80)
