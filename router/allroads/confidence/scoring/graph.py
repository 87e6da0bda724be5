"""The reasoning graph of one request: the question, the merged steps, and the distinct answers.

Merges equivalent steps into nodes, most similar first, refusing any merge that would close a loop.
"""

import heapq
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from typing import TYPE_CHECKING, NamedTuple

from allroads.confidence.samples import Candidate, GraphChain
from allroads.confidence.scoring.matchers import Match
from allroads.confidence.work_limit import stop_if_abandoned
from allroads.schema import Json

Place = tuple[int, int]
"""The index of a sample, and of a step in it."""

WORK_A_STEP = 200
"""Merges tried plus nodes visited. Real chains need a small part of it; past it, steps stay apart."""


class _Node:
    __slots__ = ("after", "chains", "merged_into", "places", "rank")

    def __init__(self, chain: int, position: int) -> None:
        self.places = [(chain, position)]
        self.chains = 1 << chain
        self.rank = position
        """Rises along every edge, so a search for a loop never needs to pass its target's rank."""
        self.after: set[_Node] = set()
        self.merged_into: _Node | None = None

    def root(self) -> "_Node":
        node = self
        while node.merged_into:
            node = node.merged_into
        return node

    def successors(self) -> "set[_Node]":
        self.after = {node.root() if node.merged_into else node for node in self.after}
        return self.after


class _Merger:
    def __init__(self, steps: int) -> None:
        self.work_left = WORK_A_STEP * steps

    def merge(self, a: _Node, b: _Node) -> bool:
        """Whether the two are now one node."""
        self.work_left -= 1
        a, b = a.root(), b.root()
        if a is b:
            return True
        early, late = (a, b) if a.rank <= b.rank else (b, a)
        if a.chains & b.chains or self.work_left < 0:
            return False
        if early.rank < late.rank:
            stop_if_abandoned()
            if self._reaches(early, late):
                return False
            self._delay(early, late.rank)
        kept, gone = (a, b) if len(a.places) >= len(b.places) else (b, a)
        kept.places += gone.places
        kept.chains |= gone.chains
        kept.after |= gone.after
        gone.merged_into = kept
        return True

    def _reaches(self, start: _Node, goal: _Node) -> bool:
        seen, stack = {start}, [start]
        while stack:
            after = stack.pop().successors()
            self.work_left -= len(after)
            if goal in after:
                return True
            fresh = [node for node in after if node.rank < goal.rank and node not in seen]
            seen.update(fresh)
            stack += fresh
        return False

    def _delay(self, start: _Node, rank: int) -> None:
        """Raise a node's rank, and those after it as far as needed. In order of old rank, each moves once."""
        queue, queued = [(start.rank, start.places[0], start)], {start}
        start.rank = rank
        while queue:
            node = heapq.heappop(queue)[2]
            self.work_left -= len(node.after)
            for successor in node.successors():
                if successor.rank <= node.rank:
                    if successor not in queued:
                        queued.add(successor)
                        heapq.heappush(queue, (successor.rank, successor.places[0], successor))
                    successor.rank = node.rank + 1


def merge_steps(chains: Sequence[Sequence[str]], matches: Iterable[Match]) -> list[tuple[Place, ...]]:
    """The steps of each merged node, with the nodes in topological order."""
    merger = _Merger(sum(map(len, chains)))
    nodes: list[_Node] = []
    by_text: dict[str, list[_Node]] = {}
    for index, chain in enumerate(chains):
        own = [_Node(index, position) for position in range(len(chain))]
        for node, following in itertools.pairwise(own):
            node.after.add(following)
        nodes += own
    for node, text in zip(nodes, itertools.chain(*chains), strict=True):
        twins = by_text.setdefault(text, [])
        if not twins or merger.work_left < 0 or not any(merger.merge(twin, node) for twin in twins):
            twins.append(node)
    for _, first, second in sorted(matches, reverse=True):
        if merger.work_left < 0:
            break
        for a in by_text[first]:
            for b in by_text[second]:
                merger.merge(a, b)
    roots = sorted((node.rank, sorted(node.places)) for node in nodes if not node.merged_into)
    return [tuple(places) for _, places in roots]


if TYPE_CHECKING:
    import networkx

_LABEL_CHARS = 120
_LABEL_WIDTH = 40


@dataclass(frozen=True, slots=True)
class ReasoningGraph:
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
        filler: Container[str] = (),
        auto_split: Container[int] = (),
    ) -> "ReasoningGraph":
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
                chains[sample][step] in filler for sample, step in places
            )
            nodes += [(place,) for place in places] if is_chance else [places]
        for answer in answers:
            # These are never matched by their text: two different tool calls share most of their words.
            closing = [
                s for s in answer.samples if not chains[s] or (s in auto_split and len(answer.samples) > 1)
            ]
            nodes += [tuple((sample, len(chains[sample])) for sample in closing)] * bool(closing)
            for sample in closing:
                written[sample].append(answer.answer)
        stretches = _stretches(nodes, auto_split)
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

    def with_answers(self, answers: Iterable[Candidate]) -> "ReasoningGraph":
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


class StepTests(NamedTuple):
    """How a step relates to the question, which tells whether it carries any reasoning."""

    adds_no_number: Callable[[str], bool]
    repeats_question: Callable[[str], bool]


def build_graph(
    question: str,
    chains: Sequence[GraphChain],
    matches: Iterable[Match],
    answers: Sequence[Candidate],
    tests: StepTests,
) -> ReasoningGraph:
    """The graph of a request's samples. A sample with no answer must have an empty chain."""
    # With one answer there is nothing to weigh, so the graph shows the steps as they were written.
    answered = [index for answer in answers for index in answer.samples] if len(answers) > 1 else []
    auto_split = {index for index in answered if not chains[index].is_given}
    return ReasoningGraph.build(
        question,
        [chain.working + chain.parts for chain in chains],
        _without_rival_conclusions(matches, chains, answers),
        answers,
        _filler_steps([chains[index].working for index in auto_split if not chains[index].is_prose], tests),
        auto_split,
    )


def _filler_steps(chains: Sequence[Sequence[str]], tests: StepTests) -> set[str]:
    """The steps that right and wrong chains take alike, so that sharing one is no evidence.

    If at least half of the chains calculate something, these are all the steps with no new number, such as a
    plan. Otherwise they are those of them that only repeat the question.
    """
    plain = set(filter(tests.adds_no_number, {step for chain in chains for step in chain}))
    if 2 * sum(not plain.issuperset(chain) for chain in chains) >= len(chains):
        return plain
    return set(filter(tests.repeats_question, plain))


def _without_rival_conclusions(
    matches: Iterable[Match], chains: Sequence[GraphChain], answers: Sequence[Candidate]
) -> list[Match]:
    """Drop the matches between last steps that state different answers, however alike their other words."""
    stated = {
        chains[sample].working[-1]: index
        for index, answer in enumerate(answers)
        for sample in answer.samples
        if chains[sample].states_answer
    }
    return [m for m in matches if m[1] not in stated or stated.get(m[2]) in (None, stated[m[1]])]


def _stretches(nodes: Sequence[tuple[Place, ...]], auto_split: Container[int]) -> list[tuple[Place, ...]]:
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
        if is_reunion and all(sample in auto_split and last_met.get(sample) == earlier for sample in samples):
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
