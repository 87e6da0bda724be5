"""The reasoning graph of one request: the question, the merged steps, and the distinct answers."""

import textwrap
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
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
    starts: tuple[tuple[int, ...], ...] = ()
    """For each sample, where each step here begins among those that it wrote, and where the last ends."""

    @classmethod
    def build(
        cls,
        question: str,
        chains: Sequence[tuple[str, ...]],
        matches: Iterable[Match],
        answers: Sequence[Candidate],
        idle: Container[str] = (),
        ours: Container[int] = (),
    ) -> "Graph":
        """A sample that has an answer and no steps gets its answer as its one step.

        `ours` are the samples whose steps were cut here, and not given. How finely is arbitrary, yet every
        merged step multiplies a path's weight. So each of these ends in its answer, and a stretch that the
        same samples take together is one step. `idle` steps reach nothing, so that it is mere chance which
        samples word one alike. They merge only where all do.
        """
        nodes: list[tuple[Place, ...]] = []
        written, answered = [list(chain) for chain in chains], sum(len(each.samples) for each in answers)
        for places in merge_steps(chains, matches):
            is_chance = len(places) < answered and all(
                chains[sample][step] in idle for sample, step in places
            )
            nodes += [(place,) for place in places] if is_chance else [places]
        for answer in answers:
            # These are never matched by their text: two different tool calls share most of their words.
            closing = [s for s in answer.samples if not chains[s] or (s in ours and len(answer.samples) > 1)]
            nodes += [tuple((sample, len(chains[sample])) for sample in closing)] * bool(closing)
            for sample in closing:
                written[sample].append(answer.answer)
        stretches = _stretches(nodes, ours)
        routes: list[list[int]] = [[] for _ in chains]
        starts: list[list[int]] = [[] for _ in chains]
        for index, places in enumerate(stretches):
            for sample, step in places:
                routes[sample].append(index)
                starts[sample].append(step)
        joined = []
        for chain, steps, own in zip(chains, written, starts, strict=True):
            own.append(len(steps))
            joined.append(tuple(" ".join(chain[a:b] or steps[a:b]) for a, b in pairwise(own)))
        places_in = [{node: step for step, node in enumerate(route)} for route in routes]
        nodes = [tuple((s, places_in[s][index]) for s, _ in places) for index, places in enumerate(stretches)]
        return cls(
            question,
            tuple(joined),
            tuple(nodes),
            tuple(map(tuple, routes)),
            tuple(answers),
            tuple(map(tuple, starts)),
        )

    def with_answers(self, answers: Iterable[Candidate]) -> "Graph":
        return replace(self, answers=tuple(answers))

    def to_json(self) -> Json:
        """Nodes in topological order, and edges with the samples that take them."""
        nodes: list[Json] = [
            {"id": "q", "kind": "question", "text": self.question, "weight": 1, "members": []}
        ]
        for index, places in enumerate(self.nodes):
            sample, step = places[0]
            spans = [(own, *self.starts[own][place : place + 2]) for own, place in places]
            nodes.append(
                {
                    "id": f"s{index}",
                    "kind": "step",
                    "text": self.chains[sample][step],
                    "weight": len(places),
                    "members": [[own, start] for own, start, _ in spans],
                    "lengths": [end - start for _, start, end in spans],
                }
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


def _stretches(nodes: Sequence[tuple[Place, ...]], ours: Container[int]) -> list[tuple[Place, ...]]:
    """The nodes that begin a stretch. One goes on while its samples next meet each other and nobody else."""
    last_met: dict[int, int] = {}
    alone: dict[int, list[int]] = defaultdict(list)
    absorbed: set[int] = set()
    for index, places in enumerate(nodes):
        samples = [sample for sample, _ in places]
        if len(samples) == 1:
            alone[samples[0]].append(index)
            continue
        earlier = last_met.get(samples[0])
        is_reunion = earlier is not None and len(nodes[earlier]) == len(samples)
        if is_reunion and all(sample in ours and last_met.get(sample) == earlier for sample in samples):
            absorbed.update([index], *(alone[sample] for sample in samples))
        else:
            last_met |= dict.fromkeys(samples, index)
        for sample in samples:
            alone[sample].clear()
    return [places for index, places in enumerate(nodes) if index not in absorbed]


def _dot_label(text: str) -> str:
    text = "".join(char if char.isprintable() else " " for char in text[: _LABEL_CHARS + 1])
    text = text if len(text) <= _LABEL_CHARS else text[:_LABEL_CHARS] + "…"
    # Graphviz reads backslash sequences and HTML entities inside a label.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return "\\n".join(line.translate(escapes) for line in textwrap.wrap(text, _LABEL_WIDTH))
