"""The paper's scorers. Each gives the share of every answer of a graph, in the order of `graph.answers`."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import TypeAlias

from allroads.confidence.graph import Graph
from allroads.confidence.merging import Place

ALPHA = 0.1
MAX_LENGTH = 12
MAX_EXACT_PATHS = 100_000
"""A graph with more paths than this is one that the paper would sample rather than enumerate."""
WALKS = 1000
GAMMA = 0.9
_ALPHA_MARGIN = 0.9

_Vertex: TypeAlias = "list[_Vertex] | int"
"""The successors of a step, or the index of an answer."""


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
    """Simple paths to each answer. A path enters a node once, and may wander among its steps before leaving.

    Counts above the limit are not used, so they are cut short.
    """
    paths: dict[Place, float] = {}
    for places in graph.nodes:
        entering = [paths[sample, step - 1] if step else 1 for sample, step in places]
        total, others = sum(entering), len(places) - 2
        detours = sum(math.perm(others, visited) for visited in range(min(others, 10) + 1))
        for place, direct in zip(places, entering, strict=True):
            paths[place] = min(direct + (total - direct) * detours, MAX_EXACT_PATHS + 1)
    return _into_answers(graph, paths.__getitem__)


def pathconv_by_length(graph: Graph, lengths: Sequence[int], seed: int = 0) -> list[list[float]]:
    """Algorithm 2 at each maximum path length L. One set of walks serves every answer and every L."""
    if len(graph.answers) < 2:
        return [vote(graph) for _ in lengths]
    # The moves from a step: along its intra-edge, or across to each other step of its node.
    moves: dict[Place, list[_Vertex]] = {place: [] for places in graph.nodes for place in places}
    ends = {sample: index for index, answer in enumerate(graph.answers) for sample in answer.samples}
    for places in graph.nodes:
        for sample, step in places:
            moves[sample, step] += [moves[other] for other in places if other[0] != sample]
            moves[sample, step].append(moves.get((sample, step + 1), ends[sample]))
    start: _Vertex = [moves[sample, 0] for sample in sorted(ends)]
    draw = random.Random(seed).random
    arrivals: Counter[tuple[int, int]] = Counter()
    # The algorithm notices an arrival on the turn after the move, so L allows L - 1 edges.
    turns = range(1, max(lengths))
    for _ in range(WALKS):
        at = start
        for edges in turns:
            if isinstance(at, list) and isinstance(at := at[int(draw() * len(at))], int):
                arrivals[at, edges] += 1
                break
    # The lists hold each other, and would otherwise wait for the garbage collector.
    for successors in moves.values():
        successors.clear()
    results = []
    for length in lengths:
        reached = [0.0] * len(graph.answers)
        for (answer, edges), count in arrivals.items():
            reached[answer] += count * GAMMA**edges * (edges < length)
        results.append(shares(reached) if any(reached) else vote(graph))
    return results


def pathconv(graph: Graph, max_length: int | None = None, seed: int = 0) -> list[float]:
    """Exact on a small graph, else sampled. Giving `max_length` (the paper's L) always samples."""
    if max_length is None:
        counts = _count_paths(graph)
        if sum(counts) <= MAX_EXACT_PATHS:
            return shares(counts)
        # The paper's L is twice its chains' length. Kept at 12, it would let no walk finish a long chain.
        max_length = max(MAX_LENGTH, 2 * max(map(len, graph.routes)))
    return pathconv_by_length(graph, [max_length], seed)[0]


def diffuse(graph: Graph, from_question: float, rate: Callable[[int], float]) -> list[float]:
    """Solve x = 1 + (what flows in along the edges) at every vertex, and give x at the answers.

    An edge from a step carries `rate(size of its node)` times that step's x. The only cycles lie within
    nodes, which are cliques, so each node has a closed form and one pass is exact.
    """
    sent: dict[Place, float] = {}
    for places in graph.nodes:
        carried = rate(len(places))
        inflows = [1 + (sent[sample, step - 1] if step else from_question) for sample, step in places]
        total = sum(inflows) / (1 - carried * (len(places) - 1))
        for place, inflow in zip(places, inflows, strict=True):
            sent[place] = carried * (inflow + carried * total) / (1 + carried)
    return [1 + inflow for inflow in _into_answers(graph, sent.__getitem__)]


def valid_alpha(graph: Graph, alpha: float) -> float:
    """Katz needs alpha below 1 over the largest eigenvalue, which is that of the largest clique."""
    eigenvalue = max(map(len, graph.nodes), default=1) - 1
    return alpha if alpha * eigenvalue < 1 else _ALPHA_MARGIN / eigenvalue


def cenconf(graph: Graph, alpha: float = ALPHA) -> list[float]:
    """Katz centrality with beta 1. Alpha is lowered where the series would not converge."""
    alpha = valid_alpha(graph, alpha)
    return shares(diffuse(graph, alpha, lambda _: alpha))


SCORERS: dict[str, Callable[[Graph], list[float]]] = {
    "pathweight": pathweight,
    "pathconv": pathconv,
    "cenconf": cenconf,
    "vote": vote,
}
