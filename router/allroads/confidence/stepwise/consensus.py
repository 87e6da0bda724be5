"""The chains that a chain is compared with, and what they hold in common."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain

from allroads.confidence.samples import Assessment
from allroads.confidence.stepwise.graphs import Node, given_values, reasoning_graph, words


class Consensus:
    """The chains of one request as graphs, with `members` as the reference: by default the leading group.

    Every question about support leaves out the chain that asks.
    """

    def __init__(self, question: str, assessment: Assessment, members: Collection[int] | None = None) -> None:
        if members is None:
            members = assessment.leader.samples if assessment.leader else ()
        self.assessment = assessment
        self.given = given_values(question)
        self.given_words = words(question)
        self.graphs = [reasoning_graph(chain.steps, self.given) for chain in assessment.chains]
        self.members = [member for member in members if self.graphs[member]]
        self.values = [_union(node.values for node in graph) for graph in self.graphs]
        self.words = [_union(node.words for node in graph) for graph in self.graphs]
        self.value_counts = Counter(chain.from_iterable(self.values[member] for member in self.members))
        self.word_counts = Counter(chain.from_iterable(self.words[member] for member in self.members))
        self._step_counts = Counter(
            chain.from_iterable({(n.words, n.values) for n in self.graphs[member]} for member in self.members)
        )
        self.calculations: dict[str, set[tuple[int, frozenset[str]]]] = {}
        """For each value, the members that calculate with it, and their results."""
        for member in self.members:
            for node in self.graphs[member]:
                for operand in node.values - node.computed if node.computed else ():
                    self.calculations.setdefault(operand, set()).add((member, node.computed))

    def peers(self, sample: int) -> list[int]:
        return [member for member in self.members if member != sample]

    def allies(self, sample: int) -> set[int]:
        """The other samples that give the same answer."""
        groups = (candidate.samples for candidate in self.assessment.candidates)
        return set(next((group for group in groups if sample in group), ())) - {sample}

    def dissents(self, sample: int) -> bool:
        """Whether it has an answer, and most of its peers have another."""
        peers = self.peers(sample)
        agreeing = self.allies(sample).intersection(peers)
        return self.assessment.chains[sample].answer is not None and 2 * len(agreeing) < len(peers)

    def support(self, sample: int, held: Iterable[str]) -> float:
        """The share of its peers that hold the rarest of these values of a sample. 1 for no values."""
        own = sample in self.members
        counts = [self.value_counts[value] for value in held]
        return (min(counts) - own) / (len(self.members) - own) if counts else 1.0

    def word_support(self, sample: int, node: Node) -> float:
        """The mean share of its peers that use each word which a step adds to the question's."""
        own = sample in self.members
        counts = list(map(self.word_counts.__getitem__, node.words - self.given_words))
        return (sum(counts) / len(counts) - own) / (len(self.members) - own) if counts else 1.0

    def has_own_words(self, sample: int, node: Node) -> bool:
        """Whether a step has a word that neither the question nor any peer has."""
        return any(
            self.word_counts[word] == (sample in self.members) for word in node.words - self.given_words
        )

    def echo(self, sample: int, node: Node) -> float:
        """The share of its peers that take a step with the very same words and values."""
        own = sample in self.members
        return (self._step_counts[node.words, node.values] - own) / (len(self.members) - own)

    def landmarks(self, sample: int) -> set[str]:
        """The values that most of its peers reach, other than the question's."""
        own = self.values[sample] if sample in self.members else frozenset()
        half = len(self.peers(sample)) / 2
        return {v for v, count in self.value_counts.items() if count - (v in own) > half} - self.given


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)
