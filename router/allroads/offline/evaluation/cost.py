"""The strategies that need no policy: each model alone, and an oracle.

Quality against cost: of a policy, and of the simple strategies that it has to beat.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from allroads.offline.recording.format import RecordedReply, RecordedRequest, pool_of
from allroads.offline.recording.marking import Marking
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.statistics import Estimate, estimate, ratio


class Served(NamedTuple):
    """How one request went under one strategy."""

    quality: float
    usd: float


@dataclass(frozen=True, slots=True)
class Point:
    accuracy: Estimate
    """The mean quality."""
    cost: Estimate
    """As a share of always calling the large model."""


class Mix(NamedTuple):
    """One model, or a coin toss between two."""

    shares: dict[str, float]
    cost: float
    quality: float


class CostModel:
    """Measures strategies on one set of requests. A strategy is one `Served` for each request."""

    def __init__(self, always_large: ArrayLike, graded: ArrayLike) -> None:
        """A request that is not `graded` has a quality of 0 in every strategy, and counts for cost alone."""
        self._large_usd = _columns(always_large)[1]
        self._graded = np.asarray(graded, dtype=float)

    def place(self, strategy: ArrayLike) -> tuple[float, float]:
        """Cost and quality, without intervals."""
        quality, usd = _columns(strategy)
        return float(ratio(usd, self._large_usd)), float(ratio(quality, self._graded))

    def quality(self, strategy: ArrayLike) -> Estimate | None:
        """None if no request is graded."""
        return estimate(ratio, _columns(strategy)[0], self._graded)

    def cost(self, strategy: ArrayLike) -> Estimate | None:
        """None if the large model has no price."""
        return estimate(ratio, _columns(strategy)[1], self._large_usd) if self._large_usd.any() else None

    def point(self, strategy: ArrayLike) -> Point:
        quality, cost = self.quality(strategy), self.cost(strategy)
        assert quality
        assert cost
        return Point(quality, cost)

    def best_mix(self, cost: float, alone: Mapping[str, ArrayLike]) -> Mix:
        """The best within this cost, chosen with hindsight. Where none is that cheap, the cheapest."""
        names = list(alone)
        costs, qualities = np.transpose([self.place(each) for each in alone.values()])
        share, reached = _tosses(np.asarray(cost), costs, qualities)
        spent = costs[:, None] + share * (costs[None, :] - costs[:, None])
        best = np.lexsort((spent.ravel(), -reached.ravel().round(12)))[0]
        first, second = divmod(int(best), len(names))
        chance = float(share[first, second])
        shares = {names[second]: chance} | {names[first]: 1 - chance}
        used = {name: shares[name] for name in names if shares.get(name)}
        return Mix(used, float(spent[first, second]), float(reached[first, second]))

    def gain_over_best_mix(self, strategy: ArrayLike, alone: Mapping[str, ArrayLike]) -> Estimate:
        """Quality beyond that of the best mix at the strategy's cost. Each resample chooses its own mix."""

        def gain(graded: Any, *columns: Any) -> Any:
            totals = np.stack([column.sum(axis=-1) for column in columns], axis=-1)
            qualities, costs = totals[..., 0::2], totals[..., 1::2]
            best = _tosses(costs[..., 0], costs[..., 1:], qualities[..., 1:])[1].max(axis=(-2, -1))
            return ratio((qualities[..., 0] - best)[..., None], graded)

        columns = (column for each in (strategy, *alone.values()) for column in _columns(each))
        found = estimate(gain, self._graded, *columns)
        assert found
        return found


def best_within(budgets: Sequence[float], places: Sequence[tuple[float, float]]) -> Any:
    """The quality of the best mix at each budget, of models with these costs and qualities."""
    costs, qualities = np.transpose(places)
    return _tosses(np.asarray(budgets), costs, qualities)[1].max(axis=(-2, -1))


def _columns(strategy: ArrayLike) -> Any:
    return np.asarray(strategy, dtype=float).T


def _tosses(budget: Any, costs: Any, qualities: Any) -> tuple[Any, Any]:
    """For each two models, the share that the budget can move to the second, and the quality then."""
    left = np.maximum(budget, costs.min(axis=-1))[..., None, None] - costs[..., :, None]
    dearer = costs[..., None, :] - costs[..., :, None]
    share = np.where(dearer > 0, np.clip(left / np.where(dearer > 0, dearer, 1), 0, 1), 0)
    reached = qualities[..., :, None] + share * (qualities[..., None, :] - qualities[..., :, None])
    return share, np.where(left >= 0, reached, -np.inf)


def followed_by(first: ArrayLike, second: ArrayLike, weights: ArrayLike) -> Any:
    """Pay for `first`; then, with each request's weight as the chance, pay for `second` and serve that."""
    before, after = np.asarray(first, dtype=float), np.array(second, dtype=float)
    after[:, 0] -= before[:, 0]
    return before + np.asarray(weights, dtype=float)[:, None] * after


def lowest(confidences: Sequence[float], share: float) -> Any:
    """Each request's chance of being among the least confident `share`, ties broken at random."""
    _, group, sizes = np.unique(np.round(confidences, 9), return_inverse=True, return_counts=True)
    below = np.cumsum(sizes) - sizes
    return np.clip((share * len(group) - below) / sizes, 0, 1)[group]


# A model that was recorded on a smaller share of the requests cannot be measured on them all.
_NEARLY_ALL = 0.9


def serving(
    lineup: PricedRecording, markings: Sequence[Marking], choose: Callable[[RecordedRequest], RecordedReply]
) -> list[Served]:
    """One call a request, for the reply that is chosen."""
    replies = map(choose, lineup.rows)
    return [
        Served(marking.quality(reply), lineup.usd(row, reply))
        for row, marking, reply in zip(lineup.rows, markings, replies, strict=True)
    ]


def always_large(lineup: PricedRecording, markings: Sequence[Marking]) -> list[Served]:
    return serving(lineup, markings, lambda row: row.large[0])


def each_alone(lineup: PricedRecording, markings: Sequence[Marking]) -> dict[str, list[Served]]:
    """Each model's first replies, by its name: small models, then middle ones, and the large one last.

    The large model takes the few requests to which a model has no reply. Where the small models
    share the requests among them, they count as one, named "a or b".
    """

    def first_of(model: str, row: RecordedRequest) -> RecordedReply:
        return next((reply for reply in (*row.small, *row.middle) if reply.model == model), row.large[0])

    rows, pool = lineup.rows, pool_of(lineup.rows)
    answered = Counter(name for row in rows for name in {reply.model for reply in (*row.small, *row.middle)})
    models = dict.fromkeys([*pool, *(reply.model for row in rows for reply in row.middle)])
    choices: dict[str, Callable[[RecordedRequest], RecordedReply]] = {
        model: partial(first_of, model) for model in models if answered[model] >= _NEARLY_ALL * len(rows)
    }
    if choices.keys().isdisjoint(pool):
        choices = {" or ".join(pool): lambda row: row.small[0], **choices}
    large = rows[0].large[0].model
    alone = {name: serving(lineup, markings, choose) for name, choose in choices.items()}
    return alone | {f"{large} (escalated)" if large in alone else large: always_large(lineup, markings)}


def oracle(lineup: PricedRecording, markings: Sequence[Marking]) -> list[Served]:
    """Pays for one reply a request: the cheapest of the best that were recorded."""
    return [
        max(
            (Served(marking.quality(reply), lineup.usd(row, reply)) for reply in row.replies),
            key=lambda served: (served.quality, -served.usd),
        )
        for row, marking in zip(lineup.rows, markings, strict=True)
    ]
