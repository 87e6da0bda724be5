"""One replica's part of a promise. It stakes only credit that it holds, so no two spend the same."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from allroads.promise import bound
from allroads.promise.account import Account, Count, ReplicaReport

# One toss may stake this share of the balance, so that one worse reply does not stop all saving.
_MOST_AT_STAKE = 0.5
# The policy's price starts to fall below this balance, well before the chance of going up has to rise.
_COMFORTABLE = 2 * bound.charge(bound.FLOOR) / _MOST_AT_STAKE
_MOST_CAUTIOUS = 0.2


class Toss(NamedTuple):
    chance: float
    went_up: bool
    stake: float
    """Taken from the credit until the cheap reply is shown to be no worse."""


class LocalCredit:
    """Its methods are local and instant. Statements carry what they did to the shared account."""

    def __init__(self, max_worse_share: float) -> None:
        self.held = 0.0
        self.account: Account | None = None
        """As last read."""
        self._earning = max_worse_share
        self._replica, self._number = secrets.token_hex(8), 0
        self._earned = self._owed = self._elsewhere = 0.0
        self._counts: defaultdict[str, float] = defaultdict(float)
        self._unconfirmed: ReplicaReport | None = None

    @property
    def counts(self) -> Mapping[str, float]:
        """Of all replicas, as last read."""
        return self.account.counts if self.account else {}

    @property
    def least_chance(self) -> float:
        return bound.least_chance(min(self.held, _MOST_AT_STAKE * (self.held + self._elsewhere)))

    @property
    def caution(self) -> float:
        """What to multiply the policy's price by, so that the riskiest replies are the first to go up."""
        return max(_MOST_CAUTIOUS, min((self.held + self._elsewhere) / _COMFORTABLE, 1))

    @property
    def is_overdrawn(self) -> bool:
        """It has served past its credit, and the account may not know yet."""
        owed = self._owed + (self._unconfirmed.owed if self._unconfirmed else 0)
        return owed > max(self._elsewhere, 0)

    @property
    def has_news(self) -> bool:
        return bool(self._counts or self._unconfirmed)

    def toss(self, planned: float, coin: float) -> Toss:
        """`coin` is uniform from 0 to 1, and must have had no say in the cheap reply."""
        chance = max(planned, self.least_chance)
        toss = Toss(chance, coin < chance, min(bound.charge(chance), self.held) if coin < chance else 0.0)
        self.held -= toss.stake
        return toss

    def resolve(self, toss: Toss, worse: bool | None) -> None:
        """For a toss that went up. None is for a comparison that failed, which counts as worse."""
        self.count(Count.CHECKED)
        if worse is False:
            self.held += toss.stake
        else:
            self.count(Count.FOUND_WORSE if worse else Count.CHECKS_FAILED)
            self.count(Count.WORSE_SERVED, (1 - toss.chance) / toss.chance)

    def answered(self, *, cheaply: bool, by_toss: bool) -> None:
        """A cheap reply that no toss let through is charged as worse."""
        self.count(Count.REQUESTS)
        self.count(Count.CHEAP, cheaply)
        self._earned += self._earning
        if cheaply and not by_toss:
            self.count(Count.FORCED)
            self.count(Count.WORSE_SERVED)
            self._owed, self.held = self._owed + max(0.0, 1 - self.held), max(0.0, self.held - 1)

    def count(self, what: Count, amount: float = 1) -> None:
        self._counts[what] += amount

    def statement(self, *, is_leaving: bool = False) -> ReplicaReport:
        """The same until it is confirmed: the account may or may not have applied it."""
        if self._unconfirmed is None:
            returned = max(0.0, self.held - (self.account.share if self.account and not is_leaving else 0))
            self.held, self._elsewhere, self._number = (
                self.held - returned,
                self._elsewhere + returned,
                self._number + 1,
            )
            amounts = self._earned, returned, self._owed, self.held
            self._unconfirmed = ReplicaReport(self._replica, self._number, *amounts, self._counts, is_leaving)
            self._earned, self._owed, self._counts = 0.0, 0.0, defaultdict(float)
        return self._unconfirmed

    def confirm(self, account: Account) -> None:
        """Take the account as it stood once the last statement was applied."""
        seat = account.seats[self._replica]
        self.held += seat.grant
        self.account, self._elsewhere, self._unconfirmed = account, account.balance - seat.held, None
