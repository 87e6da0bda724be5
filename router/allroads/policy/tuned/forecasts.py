"""From the evidence of one request to the chances and costs of what could be done with it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from allroads.confidence.samples import Assessment, Candidate
from allroads.policy.protocol import Seen
from allroads.policy.tuned.evidence import Features, gather
from allroads.policy.tuned.settings import SecondTry, Tuning, Typical, Weights
from allroads.policy.tuned.stopping import Amount, Forecast, Offer


def forecast(seen: Seen, tuning: Tuning) -> tuple[Assessment, Forecast]:
    """The answers in the order that the policy trusts them, and the outlook for the request."""
    evidence = gather(seen, tuning.typical)
    chances = _softmax([0.0, *(_weigh(tuning.answer, features) for features in evidence.answers)])[1:]
    order = sorted(range(len(chances)), key=lambda index: -chances[index])
    ranked = tuple(_plainest_first(seen.assessment.candidates[i], chances[i], seen) for i in order)
    assessment = replace(seen.assessment, candidates=ranked)
    confidence, features = assessment.confidence, evidence.answers[order[0]] if order else evidence.request

    def offer(remedy: SecondTry, price: float) -> Offer:
        keeps, fixes = (_softmax([0.0, _weigh(odds, features)])[1] for odds in (remedy.keeps, remedy.fixes))
        right = confidence * keeps + (1 - confidence) * fixes if seen.sources else remedy.accuracy
        tokens = seen.prompt_tokens + max(1.0, _weigh(remedy.tokens, features))
        return Offer(right, price * tokens / tuning.typical.large_call, remedy.follows)

    length = evidence.request.get("reply length", 0.0)
    return assessment, Forecast(
        confidence,
        answered=bool(order),
        sampled=bool(seen.sources),
        large=offer(tuning.large, 1),
        reflection=offer(tuning.reflection, 1 / tuning.price_ratio) if tuning.reflection else None,
        waves=[
            (
                wave.outlook,
                wave_cost(wave.ask, seen.prompt_tokens, length, tuning.typical, tuning.price_ratio),
            )
            for wave in tuning.waves[seen.step :]
        ],
    )


def wave_cost(ask: Sequence[str], prompt: Amount, length: Amount, typical: Typical, ratio: float) -> Amount:
    """In typical large calls. Long replies so far (`length`, a logarithm) foretell rather long ones."""
    replies = sum(typical.replies[source] for source in ask) * math.e ** (length / 2)
    return (len(ask) * prompt + replies) / (ratio * typical.large_call)


def _plainest_first(candidate: Candidate, confidence: float, seen: Seen) -> Candidate:
    """The first sample is the one served. Of replies that agree, the plainest rambles least."""

    def size(index: int) -> tuple[int, int]:
        return len(seen.assessment.chains[index].answer or ""), seen.replies[index].usage.completion

    return replace(candidate, confidence=confidence, samples=tuple(sorted(candidate.samples, key=size)))


def _weigh(weights: Weights, features: Features) -> float:
    return sum(weights.get(name, 0.0) * value for name, value in features.items())


def _softmax(scores: list[float]) -> list[float]:
    highest = max(scores)
    odds = [math.exp(score - highest) for score in scores]
    total = sum(odds)
    return [each / total for each in odds]
