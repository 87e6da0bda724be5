"""The paper's scorers, PathWeight, PathConv and CenConf, and their baseline, the vote.

Each takes a graph and returns every answer's share, in the order of `graph.answers`.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Literal

from allroads.confidence.scoring.graph import ReasoningGraph
from allroads.confidence.scoring.merging import Place

ScorerName = Literal["pathweight", "pathconv", "cenconf", "vote", "fused"]

ALPHA = 0.1
MAX_EXACT_PATHS = 100_000
"""A graph with more paths than this is one that the paper would sample rather than enumerate."""
WALKS = 1000
GAMMA = 0.99
"""PathConv's discount for each edge, which the paper leaves open.

Agreement makes a walk longer, so a lower value would count against agreement.
"""
_ALPHA_MARGIN = 0.9


def shares(amounts: Sequence[float]) -> list[float]:
    total = sum(amounts)
    return [amount / total for amount in amounts]


def rounded(confidence: float) -> float:
    """Round away floating-point error, so that equal scores tie and 9 in 10 is not below 0.9."""
    return float(f"{confidence:.12g}")


def confidence_of(share: float, answered: int, drawn: int) -> float:
    """An answer's share among the samples that answered, lowered for those that did not."""
    return rounded(share * answered / drawn)


def vote(graph: ReasoningGraph) -> list[float]:
    """Each answer's share of the samples that answered."""
    return shares([len(answer.samples) for answer in graph.answers])


def _log_sum_exp(logs: Collection[float]) -> float:
    top = max(logs)
    return top if len(logs) == 1 else top + math.log(sum(math.exp(log - top) for log in logs))


def log_path_weights(graph: ReasoningGraph, power: float = 1.0) -> list[float]:
    """For each answer, the log of the sum over its paths of the product of node weights to this power."""
    routes, logs = graph.routes, list[float]()
    for places in graph.nodes:
        if len(places) == 1:
            sample, step = places[0]
            logs.append(logs[routes[sample][step - 1]] if step else 0.0)
        else:
            # -1 stands for the question.
            sources = {routes[sample][step - 1] if step else -1 for sample, step in places}
            arriving = _log_sum_exp([logs[source] if source >= 0 else 0.0 for source in sources])
            logs.append(arriving + power * math.log(len(places)))
    ends = ({graph.routes[sample][-1] for sample in answer.samples} for answer in graph.answers)
    return [_log_sum_exp([logs[node] for node in nodes]) for nodes in ends]


def pathweight(graph: ReasoningGraph, power: float = 1.0) -> list[float]:
    """PathWeight: each answer's share of the total weight of the paths from the question.

    A node's weight is the number of steps merged in it, and a path's is the product of its nodes' weights. A
    `power` below 1 flattens the weights. The paper's is 1.
    """
    logs = log_path_weights(graph, power)
    top = max(logs, default=0.0)
    return shares([math.exp(log - top) for log in logs])


def pathweight_is_the_vote(groups: Sequence[Sequence[int]]) -> bool:
    """Whether PathWeight is certain to equal the vote, given the samples of each answer.

    With one answer, every path ends there. Two chains with two answers share every node whose weight is
    above 1, so they tie.
    """
    return len(groups) < 2 or sum(map(len, groups)) == 2


def _sum_over_last_steps(graph: ReasoningGraph, at_step: Callable[[Place], float]) -> list[float]:
    return [sum(at_step((s, len(graph.routes[s]) - 1)) for s in answer.samples) for answer in graph.answers]


def _count_paths(graph: ReasoningGraph) -> list[float]:
    """Count the simple paths to each answer, stopping just above `MAX_EXACT_PATHS`.

    A path enters a node once, and may pass through several of its steps before it leaves.
    """
    paths: dict[Place, float] = {}
    for places in graph.nodes:
        entering = [paths[sample, step - 1] if step else 1 for sample, step in places]
        total, others = sum(entering), len(places) - 2
        detours = sum(math.perm(others, visited) for visited in range(min(others, 10) + 1))
        for place, direct in zip(places, entering, strict=True):
            paths[place] = min(direct + (total - direct) * detours, MAX_EXACT_PATHS + 1)
    return _sum_over_last_steps(graph, paths.__getitem__)


def pathconv_by_length(graph: ReasoningGraph, lengths: Sequence[int]) -> list[list[float]]:
    """The paper's Algorithm 2 at each maximum path length L. One set of random walks serves every L.

    In the paper's terms, an intra-edge leads to a chain's next step, and an inter-edge to an equivalent step
    of another chain. A walk never takes two inter-edges in a row. Otherwise it would use up its length
    circling just where the chains agree, and a lone dissenter would win.
    """
    if len(graph.answers) < 2:
        return [vote(graph) for _ in lengths]
    import numpy as np

    # Number the answers first and then the steps node by node, so that a node's steps are consecutive.
    answers = len(graph.answers)
    vertex = {place: number for number, place in enumerate(chain.from_iterable(graph.nodes), answers)}
    ends = {sample: index for index, answer in enumerate(graph.answers) for sample in answer.samples}
    onward = np.array([*range(answers), *(vertex.get((s, step + 1), ends[s]) for s, step in vertex)])
    counts = np.array([1] * answers + [len(places) for places in graph.nodes])
    sizes, firsts = np.repeat(counts, counts), np.repeat(np.cumsum(counts) - counts, counts)
    rng = np.random.default_rng(0)
    at = rng.choice([vertex[sample, 0] for sample in sorted(ends)], WALKS)
    edges = np.ones(WALKS, dtype=int)
    while (walking := at >= answers).any():
        # Each walk draws a step of its current node, crosses to it if it is another, and moves on from there.
        drawn = firsts[at] + (rng.random(WALKS) * sizes[at]).astype(int)
        edges += walking * (1 + (drawn != at))
        at = onward[drawn]
    # The paper's algorithm sees an arrival one turn after the move, so a length L allows L - 1 edges.
    reached = (np.bincount(at, GAMMA**edges * (edges < length), answers) for length in lengths)
    return [shares(weights.tolist()) if weights.any() else vote(graph) for weights in reached]


def pathconv(graph: ReasoningGraph) -> list[float]:
    """PathConv: each answer's share of the paths. They are counted on a small graph, and else sampled."""
    counts = _count_paths(graph)
    if sum(counts) <= MAX_EXACT_PATHS:
        return shares(counts)
    # This length lets every walk finish. For chains of five steps it is 12, as in the paper.
    return pathconv_by_length(graph, [2 * max(map(len, graph.routes)) + 2])[0]


def _katz_centralities(graph: ReasoningGraph, alpha: float) -> list[float]:
    """Solve x = 1 + alpha * (the sum of x over the edges in) at every vertex, and give x at the answers.

    The only cycles lie within nodes, which are cliques, so each node has a closed form and one pass is exact.
    """
    sent: dict[Place, float] = {}
    for places in graph.nodes:
        inflows = [1 + (sent[sample, step - 1] if step else alpha) for sample, step in places]
        total = sum(inflows) / (1 - alpha * (len(places) - 1))
        for place, inflow in zip(places, inflows, strict=True):
            sent[place] = alpha * (inflow + alpha * total) / (1 + alpha)
    return [1 + inflow for inflow in _sum_over_last_steps(graph, sent.__getitem__)]


def valid_alpha(graph: ReasoningGraph, alpha: float) -> float:
    """Lower alpha, if need be, to below 1 over the largest eigenvalue, which the largest clique sets."""
    eigenvalue = max(map(len, graph.nodes), default=1) - 1
    return alpha if alpha * eigenvalue < 1 else _ALPHA_MARGIN / eigenvalue


def cenconf(graph: ReasoningGraph, alpha: float = ALPHA) -> list[float]:
    """CenConf: each answer's share of Katz centrality, with beta 1."""
    return shares(_katz_centralities(graph, valid_alpha(graph, alpha)))


SCORERS: dict[str, Callable[[ReasoningGraph], list[float]]] = {
    "pathweight": pathweight,
    "pathconv": pathconv,
    "cenconf": cenconf,
    "vote": vote,
}
