"""The paper's scorers. Each gives the share of every answer of a graph, in the order of `graph.answers`."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from allroads.confidence.graph import Graph
from allroads.confidence.merging import Place

ALPHA = 0.1
MAX_LENGTH = 12
MAX_EXACT_PATHS = 100_000
"""A graph with more paths than this is one that the paper would sample rather than enumerate."""
WALKS = 1000
GAMMA = 0.9
_ALPHA_MARGIN = 0.9


def shares(amounts: Sequence[float]) -> list[float]:
    total = sum(amounts)
    return [amount / total for amount in amounts]


def vote(graph: Graph) -> list[float]:
    return shares([len(answer.samples) for answer in graph.answers])


def _log_sum(logs: Collection[float]) -> float:
    top = max(logs)
    return top if len(logs) == 1 else top + math.log(sum(math.exp(log - top) for log in logs))


def log_path_weights(graph: Graph, power: float = 1.0) -> list[float]:
    """For each answer, the log of the sum over its paths of the product of node weights to this power."""
    question = len(graph.nodes)
    before: list[set[int]] = [set() for _ in graph.nodes]
    for route in graph.routes:
        for source, target in pairwise((question, *route)):
            before[target].add(source)
    logs = [0.0] * (question + 1)
    for node, places in enumerate(graph.nodes):
        logs[node] = _log_sum([logs[source] for source in before[node]]) + power * math.log(len(places))
    ends = ({graph.routes[sample][-1] for sample in answer.samples} for answer in graph.answers)
    return [_log_sum([logs[node] for node in nodes]) for nodes in ends]


def pathweight(graph: Graph, power: float = 1.0) -> list[float]:
    """A power below 1 tempers the weights; the paper's is 1."""
    logs = log_path_weights(graph, power)
    top = max(logs, default=0.0)
    return shares([math.exp(log - top) for log in logs])


def _into_answers(graph: Graph, at_step: Callable[[Place], float]) -> list[float]:
    return [sum(at_step((s, len(graph.routes[s]) - 1)) for s in answer.samples) for answer in graph.answers]


def _count_paths(graph: Graph) -> list[float]:
    """Simple paths to each answer. A path enters a node once, and may wander among its steps before leaving."""
    paths: dict[Place, float] = {}
    for places in graph.nodes:
        entering = [paths[sample, step - 1] if step else 1 for sample, step in places]
        total, others = sum(entering), len(places) - 2
        detours = sum(math.perm(others, visited) for visited in range(others + 1))
        for place, direct in zip(places, entering, strict=True):
            # Capped, since only counts up to the limit are used.
            paths[place] = min(direct + (total - direct) * detours, MAX_EXACT_PATHS + 1)
    return _into_answers(graph, paths.__getitem__)


def _walk(graph: Graph, max_length: int, seed: int) -> list[float]:
    """Algorithm 2, with one set of walks for all the answers."""
    draw = random.Random(seed).random
    ends = {sample: index for index, answer in enumerate(graph.answers) for sample in answer.samples}
    starts, nodes, routes = sorted(ends), graph.nodes, graph.routes
    reached = [0.0] * len(graph.answers)
    for _ in range(WALKS):
        sample, step = starts[int(draw() * len(starts))], 0
        # The algorithm sees that it has arrived on the turn after the move, so L allows L - 1 edges.
        for edges in range(2, max_length):
            # A step has one inter-edge to each other step of its node; drawing itself stands for its intra-edge.
            places = nodes[routes[sample][step]]
            other, position = places[int(draw() * len(places))]
            if other != sample:
                sample, step = other, position
            elif (step := step + 1) == len(routes[sample]):
                reached[ends[sample]] += GAMMA**edges
                break
    return reached


def pathconv(graph: Graph, max_length: int | None = None, seed: int = 0) -> list[float]:
    """Exact on a small graph, else sampled. Giving `max_length` (the paper's L) always samples."""
    if max_length is None:
        counts = _count_paths(graph)
        if sum(counts) <= MAX_EXACT_PATHS:
            return shares(counts)
        # The paper's L is twice its chains' length. Kept at 12, it would let no walk finish a long chain.
        max_length = max(MAX_LENGTH, 2 * max(map(len, graph.routes)))
    reached = _walk(graph, max_length, seed)
    return shares(reached) if any(reached) else vote(graph)


def cenconf(graph: Graph, alpha: float = ALPHA) -> list[float]:
    """Katz centrality with beta 1. Alpha is lowered where the series would not converge."""
    # The only cycles are within nodes, so the largest eigenvalue is that of the largest clique.
    if eigenvalue := max(map(len, graph.nodes), default=1) - 1:
        alpha = min(alpha, _ALPHA_MARGIN / eigenvalue)
    katz: dict[Place, float] = {}
    for places in graph.nodes:
        inflows = [1 + alpha * (katz[sample, step - 1] if step else 1) for sample, step in places]
        total = sum(inflows) / (1 - alpha * (len(places) - 1))
        for place, inflow in zip(places, inflows, strict=True):
            katz[place] = (inflow + alpha * total) / (1 + alpha)
    return shares([1 + alpha * inflow for inflow in _into_answers(graph, katz.__getitem__)])


SCORERS: dict[str, Callable[[Graph], list[float]]] = {
    "pathweight": pathweight,
    "pathconv": pathconv,
    "cenconf": cenconf,
    "vote": vote,
    "fused": pathweight,
}
