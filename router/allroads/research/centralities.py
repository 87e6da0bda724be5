"""The centralities that the paper's appendix compares with Katz, on the graph of Algorithm 1."""

from collections.abc import Callable
from itertools import chain, islice

import networkx as nx

from allroads.confidence.scoring.graph import ReasoningGraph
from allroads.confidence.scoring.scorers import cenconf, shares


def _answers(graph: ReasoningGraph) -> list[str]:
    return [f"a{index}" for index in range(len(graph.answers))]


def closeness(graph: ReasoningGraph) -> list[float]:
    network = graph.to_networkx()
    return shares([nx.closeness_centrality(network, answer) for answer in _answers(graph)])


def pagerank(graph: ReasoningGraph) -> list[float]:
    ranks = nx.pagerank(graph.to_networkx(), tol=1e-9, max_iter=1000)
    return shares([ranks[answer] for answer in _answers(graph)])


def laplacian(graph: ReasoningGraph) -> list[float]:
    """The Laplacian energy that is lost with an answer, with the edges' directions ignored."""
    network, answers = graph.to_networkx().to_undirected(), _answers(graph)
    # Only what lies within two edges bears on the loss, and networkx makes a dense matrix of all it is given.
    near = network.subgraph(chain.from_iterable(islice(nx.bfs_layers(network, answers), 3))).copy()
    lost = nx.laplacian_centrality(near, nodelist=answers)
    return shares([lost[answer] for answer in answers])


CENTRALITIES: dict[str, Callable[[ReasoningGraph], list[float]]] = {
    "katz": cenconf,
    "closeness": closeness,
    "pagerank": pagerank,
    "laplacian": laplacian,
}
"""Each gives the share of every answer, in the order of `graph.answers`."""
