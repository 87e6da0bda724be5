"""Optimal stopping: what each action is worth, as the chance of a right answer less its cost times a price.

Everything here is plain arithmetic, so it takes one request's floats in service and arrays of all the
recorded requests in `tune`. Costs are in typical large calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from allroads.policy.tuned.settings import Line, Outlook

Amount = Any
"""A float, or an array of them."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What escalating or reflecting would bring."""

    right: Amount
    cost: Amount
    follows: float


@dataclass(frozen=True, slots=True)
class Forecast:
    confidence: Amount
    """That the best answer so far is right."""
    answered: Amount
    """Whether there is such an answer."""
    sampled: bool
    large: Offer
    reflection: Offer | None
    waves: Sequence[tuple[Outlook, Amount]]
    """The waves still to come, each with its cost."""


def worth(forecast: Forecast, price: Amount) -> dict[str, Amount]:
    """The worth of each action. The best one is to be taken, and the first of equals."""
    # Worse than any action that is open.
    closed = (1 - forecast.answered) * 1e9
    escalating = forecast.large.right - price * forecast.large.cost
    remedies = [(escalating, forecast.large.follows)]
    actions = {"accept": forecast.confidence - closed, "escalate": escalating}
    if offer := forecast.reflection:
        reflecting = offer.right - price * offer.cost
        remedies.append((reflecting, offer.follows))
        actions["reflect"] = reflecting - closed
    if forecast.waves:
        # The outlooks say nothing of samples with no answer. Another wave is then the cheapest hope.
        actions["escalate"] = escalating - closed * forecast.sampled
        actions["sample"] = _sampling(forecast.confidence, remedies, forecast.waves, price)
    return actions


def _sampling(
    confidence: Amount,
    remedies: list[tuple[Amount, float]],
    waves: Sequence[tuple[Outlook, Amount]],
    price: Amount,
) -> Amount:
    """The worth of drawing the next wave, and then doing what is best."""
    (outlook, cost), *later = waves
    mean = confidence + (1 - confidence) * _at(outlook.mends, confidence)
    chance, spread = _at(outlook.chance_of_rise, confidence), _at(outlook.spread, confidence)
    total = -price * cost
    for likelihood, shift in ((chance, (1 - chance) * spread), (1 - chance, -chance * spread)):
        shifted = [(value + follows * shift, follows) for value, follows in remedies]
        best = reduce(_larger, (value for value, _ in shifted), mean + shift)
        if later:
            best = _larger(best, _sampling(mean + shift, shifted, later, price))
        total = total + likelihood * best
    return total


def _larger(a: Amount, b: Amount) -> Amount:
    return (a + b + abs(a - b)) / 2


def _at(line: Line, confidence: Amount) -> Amount:
    """The line's value, kept between 0 and 1."""
    value = line[0] + (line[1] - line[0]) * confidence
    return (1 + abs(value) - abs(value - 1)) / 2
