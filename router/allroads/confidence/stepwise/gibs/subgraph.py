"""The maximum common subgraph of two reasoning graphs, which supervises GIBS."""

from collections.abc import Sequence
from statistics import fmean

from allroads.confidence.stepwise.graphs import Graph, Node, overlap

SEARCH_BUDGET = 2000
"""Partial matchings tried for a pair of graphs. It bounds the time, and unlike a clock it repeats exactly."""
_SAME_WORDING = 0.4


def _compatible(a: Node, b: Node) -> bool:
    """Whether `b` has the result of `a`, or says much the same where `a` finds no value."""
    if a.found:
        return a.found <= b.values
    return a.values <= b.values and overlap(a.words, b.words) >= _SAME_WORDING


def _kept_edges(graph: Graph, other: Graph, matching: Sequence[int | None], step: int) -> int:
    twin = matching[step]
    return 0 if twin is None else sum(matching[source] in other[twin].uses for source in graph[step].uses)


def common_subgraph(graph: Graph, other: Graph, budget: int = SEARCH_BUDGET) -> tuple[int | None, ...]:
    """For each step, its twin in `other`, so that the most nodes and edges are shared.

    Branch and bound, best choice first. When the budget runs out, the best matching so far is returned.
    """
    choices = [[j for j, twin in enumerate(other) if _compatible(node, twin)] for node in graph]
    gains = [1 + len(node.uses) if twins else 0 for node, twins in zip(graph, choices, strict=True)]
    best: tuple[int | None, ...] = ()
    best_size = -1
    stack: list[tuple[int, tuple[int | None, ...]]] = [(0, ())]
    while stack and (budget > 0 or best_size < 0):
        size, matching = stack.pop()
        step = len(matching)
        budget -= 1
        if size + sum(gains[step:]) <= best_size:
            continue
        if step == len(graph):
            best, best_size = matching, size
            continue
        longer = [(*matching, twin) for twin in reversed(choices[step]) if twin not in matching]
        sized = [(size + 1 + _kept_edges(graph, other, option, step), option) for option in longer]
        stack += [(size, (*matching, None)), *sorted(sized, key=lambda pair: pair[0])]
    return best


def consensus_mask(graph: Graph, references: Sequence[Graph]) -> list[float]:
    """How much of each step, its node and the edges into it, lies in the common subgraph, on average."""
    shares = []
    for other in references:
        matching = common_subgraph(graph, other)
        shares.append(
            [
                ((matching[step] is not None) + _kept_edges(graph, other, matching, step))
                / (1 + len(node.uses))
                for step, node in enumerate(graph)
            ]
        )
    return [fmean(column) for column in zip(*shares, strict=True)]
