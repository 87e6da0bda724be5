"""From evidence to the chances and costs of what could be done next. It takes floats, or arrays."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from allroads.policy.tuned.evidence import bounded, weigh
from allroads.policy.tuned.settings import SecondTry, Tuning, Typical, Wave, Weights
from allroads.policy.tuned.stopping import Line, Offer, Prospect
from allroads.signals.base import Amount, Features, larger


def offer(
    remedy: SecondTry, leader: Features, confidence: Amount | None, prompt: Amount, typical: Typical
) -> Offer:
    """`leader` is the evidence of the best answer, or else of the request. No sample, no confidence."""

    def chance(weights: Weights) -> Amount:
        return 1 / (1 + math.e ** -bounded(weigh(weights, leader)))

    if confidence is None:
        right = chance(remedy.unsampled)
    else:
        right = confidence * chance(remedy.keeps) + (1 - confidence) * chance(remedy.fixes)
    reading, writing = remedy.rates(typical.prompt_tokens)
    usd = reading * prompt + writing * larger(1, weigh(remedy.tokens, leader))
    return Offer(right, usd / typical.large_call_usd, remedy.follows)


def prospects(
    tuning: Tuning,
    waves: Sequence[Wave],
    checked: Collection[str],
    step: int,
    request: Features,
    prompt: Amount,
) -> dict[int, list[Prospect]]:
    """The waves that may follow this step and each later one."""
    # Long replies so far foretell rather long ones.
    stretch = math.e ** (request.get("reply length", 0.0) / 2)

    def usd(source: str) -> Amount:
        (reading, writing), reply = tuning.rates[source], tuning.models[source].reply_tokens * stretch
        checking = reading * (prompt + reply + tuning.typical.check_tokens) + writing
        return reading * prompt + writing * reply + (source in checked) * checking

    found = defaultdict(list)
    for number, wave in enumerate(waves[step:], step + 1):
        cost = sum(map(usd, wave.ask)) / tuning.typical.large_call_usd
        for before, outlook in wave.after.items():
            if before >= step:
                parts = outlook.mends, outlook.chance_of_rise, outlook.spread
                mends, chance, spread = (
                    Line(weigh(part, request), part.get("confidence", 0.0)) for part in parts
                )
                found[before].append(Prospect(number, cost, mends, chance, spread, tuning.climbs(wave.ask)))
    return found
