"""The centralities that the paper's appendix compares with Katz, on the graph of Algorithm 1."""

from collections.abc import Callable

from allroads.confidence.graph import Graph
from allroads.confidence.samples import Candidate
from allroads.confidence.scorers import cenconf, diffuse, shares

_DAMPING = 0.85


def _pagerank(graph: Graph) -> list[float]:
    # Restarts are uniform, from dead ends too, so they scale every vertex alike.
    chains = sum(len(answer.samples) for answer in graph.answers) or 1
    return diffuse(graph, _DAMPING / chains, lambda size: _DAMPING / size)


def _closeness(graph: Graph, answer: Candidate) -> float:
    """By distance to the answer, scaled as Wasserman and Faust do for vertices that cannot reach it."""
    layer = {(sample, len(graph.routes[sample]) - 1) for sample in answer.samples}
    seen, distances, from_question, distance = set(layer), 0, 0, 1
    while layer:
        distances += distance * len(layer)
        distance += 1
        if not from_question and any(step == 0 for _, step in layer):
            from_question = distance
        across = {
            place for node in {graph.routes[s][step] for s, step in layer} for place in graph.nodes[node]
        }
        layer = (across | {(sample, step - 1) for sample, step in layer if step}) - seen
        seen |= layer
    return (len(seen) + 1) ** 2 / (distances + from_question)


def _laplacian(graph: Graph, answer: Candidate) -> float:
    """The Laplacian energy that is lost with the answer, with the edges' directions ignored."""
    degree = len(answer.samples)
    neighbours = sum(len(graph.nodes[graph.routes[sample][-1]]) + 1 for sample in answer.samples)
    return degree**2 + degree + 2 * neighbours


CENTRALITIES: dict[str, Callable[[Graph], list[float]]] = {
    "katz": cenconf,
    "closeness": lambda graph: [_closeness(graph, answer) for answer in graph.answers],
    "pagerank": _pagerank,
    "laplacian": lambda graph: [_laplacian(graph, answer) for answer in graph.answers],
}


def centrality(graph: Graph, name: str) -> list[float]:
    """The share of each answer, in the order of `graph.answers`."""
    return shares(CENTRALITIES[name](graph))
