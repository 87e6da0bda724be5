"""Optimal stopping: the value of each action, as its chance of a right answer minus its weighted cost.

Everything here is plain arithmetic, so it works on one request's floats when serving, and on arrays of all
requests when fitting. Costs are in typical large calls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from allroads.policy.signals.base import Amount, clamp, maximum

Choice = str | int
"""An action's name, or the number of a wave."""


@dataclass(frozen=True, slots=True)
class SecondTryForecast:
    """The chance of a right answer from escalating or reflecting, and its cost."""

    right: Amount
    cost: Amount
    follows: float
    """The slope of `right` against the confidence."""


class LinearInConfidence(NamedTuple):
    """A linear function of the confidence so far, clamped to 0 to 1."""

    at_0: Amount
    slope: float

    def at(self, confidence: Amount) -> Amount:
        return clamp(0, self.at_0 + self.slope * confidence, 1)


class WaveForecast(NamedTuple):
    """A wave's cost and its `WaveEffect`, worked out for one request."""

    number: int
    cost: Amount
    mends: LinearInConfidence
    chance_of_rise: LinearInConfidence
    spread: LinearInConfidence
    climbs: bool = False
    """Whether it asks a model on the ladder, which rules out reflection."""


@dataclass(frozen=True, slots=True)
class Forecast:
    """All the estimates that one decision needs."""

    confidence: Amount
    """The chance that the best answer so far is right."""
    answered: Amount
    """Whether there is such an answer."""
    step: int
    """The last wave that was drawn."""
    large: SecondTryForecast
    reflection: SecondTryForecast | None
    waves_after: Mapping[int, Sequence[WaveForecast]]
    """By step, from this one on, the waves that may come next."""


def action_values(forecast: Forecast, cost_weight: Amount) -> dict[Choice, Amount]:
    """The value of each choice. The policy takes the highest, and the first of equals."""
    # With no answer there is nothing to accept or reflect on. This rules them out without a branch.
    penalty = (1 - forecast.answered) * 1e9
    escalating = forecast.large.right - cost_weight * forecast.large.cost
    second_tries = [(escalating, forecast.large.follows)]
    choices: dict[Choice, Amount] = {"accept": forecast.confidence - penalty, "escalate": escalating}
    if reflection := forecast.reflection:
        reflecting = reflection.right - cost_weight * reflection.cost
        second_tries.append((reflecting, reflection.follows))
        choices["reflect"] = reflecting - penalty
    for wave in forecast.waves_after.get(forecast.step, ()):
        # The wave effects were not fitted to samples with no answer. After those, try another wave first.
        choices["escalate"] = escalating - penalty * (forecast.step > 0)
        choices[wave.number] = _value_of_drawing(
            wave, forecast.confidence, second_tries, forecast.waves_after, cost_weight
        )
    return choices


def _value_of_drawing(
    wave: WaveForecast,
    confidence: Amount,
    second_tries: list[tuple[Amount, float]],
    waves_after: Mapping[int, Sequence[WaveForecast]],
    cost_weight: Amount,
) -> Amount:
    """The expected value of drawing a wave, and then doing what is best."""
    mean = confidence + (1 - confidence) * wave.mends.at(confidence)
    chance, spread = wave.chance_of_rise.at(confidence), wave.spread.at(confidence)
    total, second_tries = -cost_weight * wave.cost, second_tries[:1] if wave.climbs else second_tries
    for likelihood, shift in ((chance, (1 - chance) * spread), (1 - chance, -chance * spread)):
        shifted = [(value + follows * shift, follows) for value, follows in second_tries]
        best = reduce(maximum, (value for value, _ in shifted), mean + shift)
        for later in waves_after.get(wave.number, ()):
            best = maximum(best, _value_of_drawing(later, mean + shift, shifted, waves_after, cost_weight))
        total = total + likelihood * best
    return total
