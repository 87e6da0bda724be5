"""Optimal stopping: what each action is worth, as the chance of a right answer less its cost times a price.

Everything here is plain arithmetic, so it takes one request's floats in service and arrays of all the
recorded requests in `tune`. Costs are in typical large calls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from allroads.policy.signals.base import Amount, between, larger

Choice = str | int
"""An action's name, or the number of a wave."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What escalating or reflecting would bring."""

    right: Amount
    cost: Amount
    follows: float


class Line(NamedTuple):
    """In the confidence so far."""

    at_0: Amount
    slope: float

    def at(self, confidence: Amount) -> Amount:
        return between(0, self.at_0 + self.slope * confidence, 1)


class Prospect(NamedTuple):
    """A wave's outlook, for one request."""

    wave: int
    cost: Amount
    mends: Line
    chance_of_rise: Line
    spread: Line
    climbs: bool = False


@dataclass(frozen=True, slots=True)
class Forecast:
    confidence: Amount
    """That the best answer so far is right."""
    answered: Amount
    """Whether there is such an answer."""
    step: int
    """The last wave that was drawn."""
    large: Offer
    reflection: Offer | None
    prospects: Mapping[int, Sequence[Prospect]]
    """The waves that may follow this step, and each later one."""


def worth(forecast: Forecast, price: Amount) -> dict[Choice, Amount]:
    """The worth of each choice. The best one is to be taken, and the first of equals."""
    # Worse than any action that is open.
    closed = (1 - forecast.answered) * 1e9
    escalating = forecast.large.right - price * forecast.large.cost
    remedies = [(escalating, forecast.large.follows)]
    choices: dict[Choice, Amount] = {"accept": forecast.confidence - closed, "escalate": escalating}
    if offer := forecast.reflection:
        reflecting = offer.right - price * offer.cost
        remedies.append((reflecting, offer.follows))
        choices["reflect"] = reflecting - closed
    for prospect in forecast.prospects.get(forecast.step, ()):
        # The outlooks say nothing of samples with no answer. Another wave is then the cheapest hope.
        choices["escalate"] = escalating - closed * (forecast.step > 0)
        choices[prospect.wave] = _drawing(prospect, forecast.confidence, remedies, forecast.prospects, price)
    return choices


def _drawing(
    prospect: Prospect,
    confidence: Amount,
    remedies: list[tuple[Amount, float]],
    prospects: Mapping[int, Sequence[Prospect]],
    price: Amount,
) -> Amount:
    """The worth of drawing a wave, and then doing what is best."""
    mean = confidence + (1 - confidence) * prospect.mends.at(confidence)
    chance, spread = prospect.chance_of_rise.at(confidence), prospect.spread.at(confidence)
    total, remedies = -price * prospect.cost, remedies[:1] if prospect.climbs else remedies
    for likelihood, shift in ((chance, (1 - chance) * spread), (1 - chance, -chance * spread)):
        shifted = [(value + follows * shift, follows) for value, follows in remedies]
        best = reduce(larger, (value for value, _ in shifted), mean + shift)
        for later in prospects.get(prospect.wave, ()):
            best = larger(best, _drawing(later, mean + shift, shifted, prospects, price))
        total = total + likelihood * best
    return total
