"""The reasoning graph of one request: the question, the merged steps, and the distinct answers."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from typing import TYPE_CHECKING

from allroads.confidence.matchers import Match
from allroads.confidence.merging import Place, merge_steps
from allroads.confidence.samples import Candidate
from allroads.schema import Json

if TYPE_CHECKING:
    import networkx

_LABEL_CHARS = 120
_LABEL_WIDTH = 40


@dataclass(frozen=True, slots=True)
class Graph:
    """Algorithm 1 of the paper, free of loops.

    The steps that share a node are those which the paper joins by inter-edges. PathWeight reads a node as one
    vertex, and PathConv and CenConf as a clique. A sample with no answer leads nowhere, and is left out.
    """

    question: str
    chains: tuple[tuple[str, ...], ...]
    """The steps of each sample."""
    nodes: tuple[tuple[Place, ...], ...]
    """The steps of each node, with the nodes in topological order."""
    routes: tuple[tuple[int, ...], ...]
    """The nodes that each sample passes through."""
    answers: tuple[Candidate, ...]

    @classmethod
    def build(
        cls,
        question: str,
        chains: Sequence[tuple[str, ...]],
        matches: Iterable[Match],
        answers: Sequence[Candidate],
    ) -> "Graph":
        """A sample that has an answer and no steps gets its answer as its one step."""
        nodes, chains = merge_steps(chains, matches), list(chains)
        for answer in answers:
            # These are never matched by their text: two different tool calls share most of their words.
            if bare := tuple((sample, 0) for sample in answer.samples if not chains[sample]):
                nodes.append(bare)
                for sample, _ in bare:
                    chains[sample] = (answer.answer,)
        routes: list[list[int]] = [[] for _ in chains]
        for index, places in enumerate(nodes):
            for sample, _ in places:
                routes[sample].append(index)
        return cls(question, tuple(chains), tuple(nodes), tuple(map(tuple, routes)), tuple(answers))

    def with_answers(self, answers: Iterable[Candidate]) -> "Graph":
        return replace(self, answers=tuple(answers))

    def to_json(self) -> Json:
        """Nodes in topological order, and edges with the samples that take them."""
        nodes: list[Json] = [
            {"id": "q", "kind": "question", "text": self.question, "weight": 1, "members": []}
        ]
        for index, places in enumerate(self.nodes):
            sample, step = places[0]
            text, members = self.chains[sample][step], [list(place) for place in places]
            nodes.append(
                {"id": f"s{index}", "kind": "step", "text": text, "weight": len(places), "members": members}
            )
        answers = []
        for index, answer in enumerate(self.answers):
            nodes.append(
                {"id": f"a{index}", "kind": "answer", "text": answer.answer, "weight": 1, "members": []}
            )
            answers.append({"id": f"a{index}", **answer.to_json()})
        edges: dict[tuple[str, str], list[int]] = {}
        for sample, walk in sorted(self._walks()):
            for edge in pairwise(walk):
                edges.setdefault(edge, []).append(sample)
        return {
            "nodes": nodes,
            "edges": [{"source": a, "target": b, "samples": samples} for (a, b), samples in edges.items()],
            "answers": answers,
        }

    def to_networkx(self) -> "networkx.DiGraph":
        """The graph as the paper has it, in which the steps of a node stay apart and form a clique.

        The vertices are "q", each step as (sample, step), and "a0", "a1" and so on for the answers.
        """
        import networkx

        network = networkx.DiGraph()
        for index, answer in enumerate(self.answers):
            for sample in answer.samples:
                steps = ((sample, step) for step in range(len(self.chains[sample])))
                networkx.add_path(network, ["q", *steps, f"a{index}"])
        for places in self.nodes:
            network.add_edges_from(permutations(places, 2))
        return network

    def to_dot(self) -> str:
        data = self.to_json()
        confidences = {answer["id"]: answer["confidence"] for answer in data["answers"]}
        lines = ["digraph reasoning {", "  node [shape=box, style=rounded];"]
        for node in data["nodes"]:
            label, look = _dot_label(node["text"]), ", style=bold"
            if node["kind"] == "step":
                label, look = f"{label}\\n(weight {node['weight']})", ""
            elif node["kind"] == "answer":
                label, look = f"{label}\\n(confidence {confidences[node['id']]:.2f})", ", peripheries=2"
            lines.append(f'  {node["id"]} [label="{label}"{look}];')
        lines += [f"  {edge['source']} -> {edge['target']};" for edge in data["edges"]]
        return "\n".join([*lines, "}"]) + "\n"

    def _walks(self) -> Iterator[tuple[int, list[str]]]:
        for index, answer in enumerate(self.answers):
            for sample in answer.samples:
                yield sample, ["q", *(f"s{node}" for node in self.routes[sample]), f"a{index}"]


def _dot_label(text: str) -> str:
    text = "".join(char if char.isprintable() else " " for char in text[: _LABEL_CHARS + 1])
    text = text if len(text) <= _LABEL_CHARS else text[:_LABEL_CHARS] + "…"
    # Graphviz reads backslash sequences and HTML entities inside a label.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return "\\n".join(line.translate(escapes) for line in textwrap.wrap(text, _LABEL_WIDTH))
