"""The GIBS network: an edge encoder and a two-layer GCN, fused into one selection logit for each step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch

from allroads.confidence.stepwise.consensus import Consensus
from allroads.confidence.stepwise.graphs import Graph

HIDDEN = 48
_AGREEMENT_SIGNS = 8
_TEXT_LENGTH = 300
_DROPOUT = 0.3


@dataclass(frozen=True, slots=True)
class Inputs:
    """One graph, or several side by side. Each tensor has a row for each step."""

    operations: torch.Tensor
    results: torch.Tensor
    agreement: torch.Tensor
    adjacency: torch.Tensor

    @staticmethod
    def join(graphs: Sequence["Inputs"]) -> "Inputs":
        return Inputs(
            torch.cat([graph.operations for graph in graphs]),
            torch.cat([graph.results for graph in graphs]),
            torch.cat([graph.agreement for graph in graphs]),
            torch.block_diag(*[graph.adjacency for graph in graphs]),
        )


def texts(graph: Graph) -> list[str]:
    """What the encoder reads: each step's operation, then its result."""
    return [text[:_TEXT_LENGTH] for node in graph for text in (node.operation, node.result)]


def inputs(consensus: Consensus, sample: int, embedded: Mapping[str, torch.Tensor]) -> Inputs:
    graph = consensus.graphs[sample]
    vectors = torch.stack([embedded[text] for text in texts(graph)])

    links = torch.eye(len(graph))
    for step, node in enumerate(graph):
        links[step, list(node.uses)] = links[list(node.uses), step] = 1.0
    scale = links.sum(dim=1).rsqrt()

    agreement = [
        [
            consensus.support(sample, node.found) if node.found else 0.0,
            consensus.support(sample, node.values),
            consensus.word_support(sample, node),
            consensus.echo(sample, node),
            consensus.dissents(sample),
            len(consensus.allies(sample)) / (len(consensus.graphs) - 1),
            bool(node.found),
            node.miscalculates,
        ]
        for node in graph
    ]
    return Inputs(vectors[0::2], vectors[1::2], torch.tensor(agreement), scale[:, None] * links * scale)


class Network(torch.nn.Module):  # type: ignore[misc]
    """For an encoder of that width. The layers' names are those in the weights file."""

    def __init__(self, dimensions: int, without: Collection[str]) -> None:
        super().__init__()
        self.dropout = torch.nn.Dropout(_DROPOUT)
        self.select = torch.nn.Linear(HIDDEN, 1)
        self._without = without
        width = 0 if "agreement" in without else _AGREEMENT_SIGNS
        if "edge-encoder" not in without:
            self.edge = torch.nn.Linear(dimensions, HIDDEN)
            width += HIDDEN
        if "graph-encoder" not in without:
            self.gcn1, self.gcn2 = torch.nn.Linear(dimensions, HIDDEN), torch.nn.Linear(HIDDEN, HIDDEN)
            width += HIDDEN
        self.fuse = torch.nn.Linear(width, HIDDEN)

    def forward(self, graph: Inputs) -> torch.Tensor:
        parts = []
        if "edge-encoder" not in self._without:
            parts.append(self.dropout(self.edge(self.dropout(graph.operations)).relu()))
        if "graph-encoder" not in self._without:
            hidden = self.gcn1(graph.adjacency @ self.dropout(graph.results)).relu()
            parts.append(self.dropout(self.gcn2(graph.adjacency @ hidden).relu()))
        if "agreement" not in self._without:
            parts.append(graph.agreement)
        return self.select(self.fuse(torch.cat(parts, dim=1)).relu())[:, 0]


def loss(selection: torch.Tensor, mask: torch.Tensor, relevance: float) -> torch.Tensor:
    """The paper's H(p) + λ CE(p, m), from logits: select decisively, and select the consensus."""
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits
    entropy = torch.nn.functional.softplus(selection) - selection * selection.sigmoid()
    return entropy.mean() + relevance * cross_entropy(selection, mask)
