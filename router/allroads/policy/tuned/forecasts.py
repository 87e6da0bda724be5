"""From evidence to the chances and costs of what could be done next. It takes floats, or arrays.

A request so far, as the features that a tuned policy weighs. It takes one request's floats, or arrays.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from allroads.confidence.samples import Kind
from allroads.policy.signals import SIGNALS, prior
from allroads.policy.signals.base import Amount, Belief, Facts, Features, SampleCall, between, larger
from allroads.policy.tuned.settings import PlannedWave, SecondTry, Tuning, Typical, Weights
from allroads.policy.tuned.stopping import Line, Offer, Prospect

BELIEFS = {
    "bias": Belief(3, 0, 3),
    "votes": Belief(2, 0.7, 1),
    "share": Belief(2, 0, 2),
    "lone sample": Belief(2, 0, 2),
    "samples": Belief(1, 0, 0.3),
    "unanswered": Belief(1, 0, 0.25),
    "from ": Belief(0.6, 0, 0.1),
    "against ": Belief(0.3),
    "both ": Belief(0.35),
    "prose": Belief(1.5, -1.5),
}
"""For the features of the vote, which no policy goes without."""

_FURTHEST_DEVIATIONS = 4
_SUREST_LOG_ODDS = 200


@dataclass(frozen=True, slots=True)
class Evidence:
    request: Features
    """What holds for the whole request."""
    answers: list[Features]
    """Each includes `request`."""


def measured(
    drawn: SampleCall, kind: Kind | None, read: Mapping[str, float], usual_tokens: float | None
) -> Features:
    """All that is known of one reply by itself. `read` is what signals have read in its text."""
    found = {"prose": float(kind == Kind.PROSE), **read}
    for signal in SIGNALS.values():
        found |= signal.of_call(drawn, usual_tokens)
    return found


def scaled(measures: Features, typical: Typical) -> Features:
    def standard(value: float, mean: float, deviation: float) -> Amount:
        return between(-_FURTHEST_DEVIATIONS, (value - mean) / deviation, _FURTHEST_DEVIATIONS)

    scales = typical.scales
    return {name: standard(v, *scales[name]) if name in scales else v for name, v in measures.items()}


def gather(facts: Facts, signals: Collection[str], replies: Iterable[int]) -> Evidence:
    """With the answers that these replies give."""
    used, drawn = [SIGNALS[name] for name in signals], len(facts.sources)
    request = {"bias": 1.0, **facts.request}
    if drawn:
        request |= {"samples": facts.maths.log(drawn), "unanswered": 1 - sum(facts.answered) / drawn}
    # A policy that has no use for length in its estimates still prices its calls by it.
    for signal in {SIGNALS["length"], *used}:
        request |= signal.of_request(facts)
    measures = [dict(each) for each in facts.measures]
    for index, own in enumerate(measures):
        for signal in used:
            own |= signal.among_others(facts, index)
    return Evidence(request, [request | _votes(facts, i) | _pooled(facts, measures, i) for i in replies])


def chances(facts: Facts, scores: Mapping[int, Amount], rivalry: float) -> list[Amount]:
    """That each of these replies is right, from its log odds. Those with one answer count as one rival."""
    odds = {i: facts.answered[i] * facts.maths.exp(bounded(score)) for i, score in scores.items()}
    shares = {i: own / larger(sum(facts.same[i][j] for j in odds), 1) for i, own in odds.items()}
    return [
        own / (1 + own + rivalry * sum((1 - facts.same[i][j]) * share for j, share in shares.items()))
        for i, own in odds.items()
    ]


def weigh(weights: Weights, features: Features) -> Amount:
    return sum(weight * features[name] for name, weight in weights.items() if name in features)


def bounded(log_odds: Amount) -> Amount:
    return between(-_SUREST_LOG_ODDS, log_odds, _SUREST_LOG_ODDS)


def _votes(facts: Facts, index: int) -> Features:
    maths, drawn = facts.maths, len(facts.sources)
    votes = larger(sum(facts.same[index]), 1)
    features = {
        "votes": maths.log(votes),
        "share": votes / drawn * (drawn > 1),
        "lone sample": float(drawn == 1),
    }
    gives = {}
    for source in sorted(set(facts.sources)):
        turns = [turn for turn, each in enumerate(facts.sources) if each == source]
        agreeing = sum(facts.same[index][turn] for turn in turns)
        gives[source] = between(0, agreeing, 1)
        features[f"from {source}"] = agreeing / maths.sqrt(votes)
        features[f"against {source}"] = (sum(facts.answered[turn] for turn in turns) - agreeing) / len(turns)
        # A rung's own prior says nothing of an answer that it does not give.
        if (name := prior.of_rung(source)) in facts.request:
            features[name] = facts.request[name] * gives[source]
    features |= {
        name: 0.0 for name in facts.request if name.startswith(prior.of_rung("")) and name not in features
    }
    # Models of one family make the same mistakes, so their agreement says less.
    for first, second in combinations(gives, 2):
        features[f"both {first} and {second}"] = 2 * gives[first] * gives[second] / votes
    return features


def _pooled(facts: Facts, measures: list[Features], index: int) -> Features:
    """Each measure's mean, over the replies that give this answer and have it."""
    totals: Features = {}
    counts: Features = {}
    for own, is_member in zip(measures, facts.same[index], strict=True):
        for name, value in own.items():
            totals[name] = totals.get(name, 0.0) + is_member * value
            counts[name] = counts.get(name, 0.0) + is_member
    return {name: total / larger(counts[name], 1) for name, total in totals.items()}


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
    waves: Sequence[PlannedWave],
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
