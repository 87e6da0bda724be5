"""The paper's NIBS: a step's best or mean similarity to the steps of a peer, averaged over the peers."""

import functools
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

from allroads.confidence.matchers import encoders
from allroads.confidence.stepwise.consensus import Consensus
from allroads.errors import InputError

MAX_NLI_PAIRS = 2000
"""For one chain. Each pair is a pass through the model."""

Texts = tuple[str, ...]
Similarity = Callable[[Texts, list[Texts]], list[list[list[float]]]]
"""A chain and its peers in; for each peer and each step, a similarity to each of that peer's steps out."""


@functools.lru_cache(maxsize=64)
def _vectors(steps: Texts) -> Any:
    return encoders.embed(steps)


def cosine(steps: Texts, peers: list[Texts]) -> list[list[list[float]]]:
    return [(_vectors(steps) @ _vectors(peer).T).clip(0, 1).tolist() for peer in peers]


@functools.lru_cache(maxsize=64)
def _entailed(steps: Texts, peer: Texts) -> list[list[float]]:
    flat = encoders.entailment([(premise, step) for step in steps for premise in peer])
    return [flat[start : start + len(peer)] for start in range(0, len(flat), len(peer))]


def entailment(steps: Texts, peers: list[Texts]) -> list[list[list[float]]]:
    pairs = len(steps) * sum(map(len, peers))
    if pairs > MAX_NLI_PAIRS:
        raise InputError(
            f"scoring one of these chains by NLI takes {pairs:,} pairs of steps, and the limit is "
            f"{MAX_NLI_PAIRS:,}. Use fewer samples, or the step scorer nibs."
        )
    return [_entailed(steps, peer) for peer in peers]


def confidences(
    similarity: Similarity, aggregate: Callable[[Iterable[float]], float], consensus: Consensus, sample: int
) -> list[float]:
    def texts(index: int) -> Texts:
        return tuple(node.statement for node in consensus.graphs[index])

    by_peer = similarity(texts(sample), [texts(peer) for peer in consensus.peers(sample)])
    return [fmean(map(aggregate, rows)) for rows in zip(*by_peer, strict=True)]
