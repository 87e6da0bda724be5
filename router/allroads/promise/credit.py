"""One replica's share of a promise's credit. It spends only what it holds, so no credit is spent twice."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from allroads.confidence.worse import Mark
from allroads.promise import bound
from allroads.promise.account import Account, Count, ReplicaReport

# A spot check's deposit is at most this share of the balance, so one worse reply does not stop all saving.
_MAX_DEPOSIT_SHARE = 0.5
# Below this balance the policy starts to escalate more, well before spot checks have to become more frequent.
_LOW_BALANCE = 2 * bound.charge(bound.FLOOR) / _MAX_DEPOSIT_SHARE
_MIN_COST_WEIGHT_FACTOR = 0.2


class SpotCheck(NamedTuple):
    """The result of the coin toss that decides whether a cheap reply is checked against the large model."""

    chance: float
    is_selected: bool
    deposit: float
    """Credit that is withheld until the cheap reply is shown to be no worse."""


class LocalCredit:
    """The credit and counts of one process.

    Nothing here waits: `report` and `confirm` sync it with the account.
    """

    def __init__(self, max_worse_share: float) -> None:
        self.held = 0.0
        self.account: Account | None = None
        """The shared account, as last read."""
        self._earning = max_worse_share
        self._replica, self._number = secrets.token_hex(8), 0
        self._earned = self._owed = self._elsewhere = 0.0
        self._counts: defaultdict[str, float] = defaultdict(float)
        self._unconfirmed: ReplicaReport | None = None

    @property
    def counts(self) -> Mapping[str, float]:
        """The counts of all replicas, as last read."""
        return self.account.counts if self.account else {}

    @property
    def least_chance(self) -> float:
        """The lowest chance of a spot check that the credit allows."""
        return bound.least_chance(min(self.held, _MAX_DEPOSIT_SHARE * (self.held + self._elsewhere)))

    @property
    def cost_weight_factor(self) -> float:
        """The factor for the policy's cost weight. It falls with the balance, so that more is escalated."""
        return max(_MIN_COST_WEIGHT_FACTOR, min((self.held + self._elsewhere) / _LOW_BALANCE, 1))

    @property
    def is_overdrawn(self) -> bool:
        """Whether forced replies have exceeded the credit, which the shared account may not show yet."""
        owed = self._owed + (self._unconfirmed.owed if self._unconfirmed else 0)
        return owed > max(self._elsewhere, 0)

    @property
    def has_changes(self) -> bool:
        return bool(self._counts or self._unconfirmed)

    def draw_spot_check(self, planned_chance: float, coin: float) -> SpotCheck:
        """Decide whether a cheap reply is checked, with the planned chance or more if credit is short."""
        chance = max(planned_chance, self.least_chance)
        deposit = min(bound.charge(chance), self.held) if coin < chance else 0.0
        self.held -= deposit
        return SpotCheck(chance, coin < chance, deposit)

    def resolve(self, check: SpotCheck, mark: Mark) -> None:
        """Refund a spot check's deposit if the cheap reply passed. Otherwise it is lost."""
        self.count(Count.CHECKED)
        if mark.passes:
            self.held += check.deposit
        else:
            self.count(Count.FOUND_WORSE if mark == Mark.WORSE else Count.CHECKS_FAILED)
            # For each such reply that is checked, this many like it are expected to be served.
            self.count(Count.WORSE_SERVED, (1 - check.chance) / check.chance)

    def record_answer(self, *, cheaply: bool, is_forced: bool = False) -> None:
        """Earn one request's credit. A cheap reply that a budget or an outage forced is charged as worse."""
        self.count(Count.REQUESTS)
        self.count(Count.CHEAP, cheaply)
        self._earned += self._earning
        if is_forced:
            self.count(Count.FORCED)
            self.count(Count.WORSE_SERVED)
            self._owed, self.held = self._owed + max(0.0, 1 - self.held), max(0.0, self.held - 1)

    def count(self, what: Count, amount: float = 1) -> None:
        self._counts[what] += amount

    def report(self, *, is_leaving: bool = False) -> ReplicaReport:
        """Return the changes to send to the account. Until `confirm`, it returns the same report again."""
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
        """Take the account as it stood after the last report was applied, and any credit that it granted."""
        replica = account.seats[self._replica]
        self.held += replica.grant
        self.account, self._elsewhere, self._unconfirmed = account, account.balance - replica.held, None
