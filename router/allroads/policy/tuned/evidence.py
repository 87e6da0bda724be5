"""A request so far, as the numbers that a tuned policy weighs.

Policy files store weights under these names, so a change of meaning needs a new format version.
"""

import math
import re
from dataclasses import dataclass
from itertools import combinations

from allroads.confidence.samples import Candidate
from allroads.policy.protocol import Seen
from allroads.policy.tuned.settings import FUSED, Typical

Features = dict[str, float]

# Sizes beyond this, in natural logarithms, say no more: the fit has seen too few of them.
_FURTHEST = 1.5
_LONGEST_LABEL = 24
_FRACTIONAL = re.compile(r"\d\.\d*[1-9]|\d/\d|frac")


@dataclass(frozen=True, slots=True)
class Evidence:
    request: Features
    """What holds for the whole request."""
    answers: list[Features]
    """For each candidate, in the assessment's order. Each includes `request`."""


def gather(seen: Seen, typical: Typical) -> Evidence:
    lengths = [
        _log_ratio(tokens, typical.replies[source]) if tokens and source in typical.replies else 0.0
        for source, tokens in ((each.source, each.usage.completion) for each in seen.replies)
    ]
    request = {"bias": 1.0, "prompt length": _log_ratio(seen.prompt_tokens, typical.prompt)}
    if drawn := len(lengths):
        answered = sum(len(candidate.samples) for candidate in seen.assessment.candidates)
        request["reply length"] = sum(lengths) / drawn
        request["samples"] = math.log(drawn)
        request["unanswered"] = 1 - answered / drawn
    return Evidence(request, [request | _support(each, seen, lengths) for each in seen.assessment.candidates])


def _support(candidate: Candidate, seen: Seen, lengths: list[float]) -> Features:
    votes, drawn = len(candidate.samples), len(seen.sources)
    features = {
        "votes": math.log(votes),
        "share": votes / drawn if drawn > 1 else 0.0,
        "lone sample": float(drawn == 1),
        "own length": sum(lengths[index] for index in candidate.samples) / votes,
        **{FUSED + name: value for name, value in candidate.features.items()},
    }
    for index in candidate.samples:
        name = f"from {seen.sources[index]}"
        features[name] = features.get(name, 0.0) + 1 / math.sqrt(votes)
    # Models of one family make the same mistakes, so their agreement says less.
    for pair in combinations(sorted({seen.sources[index] for index in candidate.samples}), 2):
        features["both {} and {}".format(*pair)] = 2 / votes
    if _FRACTIONAL.search(candidate.answer):
        features["fractional"] = 1.0
    # Where answers are labels, a model is often more to be trusted with one than with another.
    if len(candidate.answer) <= _LONGEST_LABEL:
        features[f"says {candidate.answer.casefold()}"] = 1.0
    return features


def _log_ratio(tokens: int, typical: float) -> float:
    return max(-_FURTHEST, min(math.log(max(tokens, 1) / typical), _FURTHEST))
