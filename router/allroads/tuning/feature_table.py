"""Many requests, each at some point in its sampling, as arrays."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allroads.policy.protocol import Seen
from allroads.policy.tuned.evidence import gather
from allroads.policy.tuned.settings import Typical
from allroads.tuning.cases import GradedCase

Array = NDArray[Any]

# An answer gets a weight of its own only if this many questions, and this share of them, have it.
_FEWEST_QUESTIONS = 10
_LEAST_SHARE = 0.08


@dataclass(frozen=True, slots=True)
class States:
    """Each request has a run of rows: one for "none of these answers", then one for each answer."""

    features: Array
    right: Array
    """For each row, whether its answer is right."""
    places: Array
    """For each row, its answer's place among those of all the samples; -1 for a first row."""
    prompt_tokens: Array
    sample_tokens: Array
    open_ended: Array
    starts: Array
    """For each request, its first row, which holds the features of the request alone."""
    owners: Array
    """For each row, its request."""

    @classmethod
    def of(cls, features: Array, right: Array, places: Array, *of_requests: Array) -> "States":
        prompt_tokens, sample_tokens, open_ended = of_requests
        first = places < 0
        starts, owners = np.flatnonzero(first), np.cumsum(first) - 1
        return cls(features, right, places, prompt_tokens, sample_tokens, open_ended, starts, owners)

    @classmethod
    def stack(cls, parts: Sequence["States"]) -> "States":
        columns = (
            (p.features, p.right, p.places, p.prompt_tokens, p.sample_tokens, p.open_ended) for p in parts
        )
        return cls.of(*map(np.concatenate, zip(*columns, strict=True)))

    def chances(self, weights: Array) -> Array:
        """For each row, the chance that it is the truth."""
        scores = self.features @ weights
        scores[self.starts] = 0
        odds = np.exp(scores - np.maximum.reduceat(scores, self.starts)[self.owners])
        return np.asarray(odds / np.add.reduceat(odds, self.starts)[self.owners])

    def lead(self, weights: Array) -> tuple[Array, Array]:
        """For each request, the row of its likeliest answer (or else its first row), and the confidence."""
        chances = self.chances(weights)
        chances[self.starts] = -1
        leaders = np.lexsort((-chances, self.owners))[self.starts]
        return leaders, chances[leaders].clip(0)


class Tabulator:
    """Gathers `States` a request at a time."""

    def __init__(self, names: Sequence[str], typical: Typical) -> None:
        self._columns = {name: column for column, name in enumerate(names)}
        self._typical = typical
        self._features = array("f")
        self._right: list[bool] = []
        self._places: list[int] = []
        self._requests: list[tuple[int, int, bool]] = []

    def add(self, case: GradedCase, seen: Seen) -> None:
        evidence = gather(seen, self._typical)
        for features in (evidence.request, *evidence.answers):
            row = [0.0] * len(self._columns)
            for name in features.keys() & self._columns.keys():
                row[self._columns[name]] = features[name]
            self._features.fromlist(row)
        places = case.places(seen.sources, seen.assessment.candidates)
        self._places += [-1, *places]
        self._right += [False, *(case.right[place] for place in places)]
        self._requests.append(
            (seen.prompt_tokens, case.sample_tokens(seen.sources), seen.assessment.open_ended)
        )

    def states(self) -> States:
        features = np.frombuffer(self._features, dtype=np.float32).reshape(-1, len(self._columns))
        of_requests = map(np.array, zip(*self._requests, strict=True))
        return States.of(features, np.array(self._right), np.array(self._places), *of_requests)


def tabulate(requests: Iterable[tuple[GradedCase, Seen]], names: Sequence[str], typical: Typical) -> States:
    tabulator = Tabulator(names, typical)
    for case, seen in requests:
        tabulator.add(case, seen)
    return tabulator.states()


def common_features(requests: Sequence[Seen], typical: Typical) -> list[str]:
    """The features worth a weight. So rare answers, which may be private, never reach a policy file."""
    counts: Counter[str] = Counter()
    for seen in requests:
        evidence = gather(seen, typical)
        counts.update({name for features in (evidence.request, *evidence.answers) for name in features})
    needed = max(_FEWEST_QUESTIONS, _LEAST_SHARE * len(requests))
    return sorted(name for name, count in counts.items() if count >= needed or not name.startswith("says "))
