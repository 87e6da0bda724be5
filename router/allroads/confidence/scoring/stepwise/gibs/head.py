"""The GIBS network, and the safetensors file that holds a trained one.

An edge encoder and a two-layer GCN are fused into one selection logit for each step.
"""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field

from allroads.confidence.scoring.matchers import encoders
from allroads.confidence.scoring.stepwise.chain_graphs import ChainGraph, Consensus
from allroads.confidence.scoring.stepwise.gibs import Part
from allroads.errors import InputError, refuse_newer
from allroads.files import parse_json
from allroads.schema import validate

HIDDEN = 48
_AGREEMENT_FEATURES = 8
_TEXT_LENGTH = 300
_DROPOUT = 0.3


@dataclass(frozen=True, slots=True)
class GraphTensors:
    """One graph, or several side by side. Each tensor has a row for each step."""

    operations: torch.Tensor
    results: torch.Tensor
    agreement: torch.Tensor
    adjacency: torch.Tensor

    @staticmethod
    def join(graphs: Sequence["GraphTensors"]) -> "GraphTensors":
        return GraphTensors(
            torch.cat([graph.operations for graph in graphs]),
            torch.cat([graph.results for graph in graphs]),
            torch.cat([graph.agreement for graph in graphs]),
            torch.block_diag(*[graph.adjacency for graph in graphs]),
        )


def texts(graph: ChainGraph) -> list[str]:
    """What the encoder reads: each step's operation, then its result."""
    return [text[:_TEXT_LENGTH] for node in graph for text in (node.operation, node.result)]


def inputs(consensus: Consensus, sample: int, embedded: Mapping[str, torch.Tensor]) -> GraphTensors:
    """The network's input for one sample. `embedded` has a vector for each of its `texts`."""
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
            consensus.verbatim_share(sample, node),
            consensus.dissents(sample),
            len(consensus.allies(sample)) / (len(consensus.graphs) - 1),
            bool(node.found),
            node.miscalculates,
        ]
        for node in graph
    ]
    return GraphTensors(vectors[0::2], vectors[1::2], torch.tensor(agreement), scale[:, None] * links * scale)


class Network(torch.nn.Module):  # type: ignore[misc]
    """The network, for text embeddings of `dimensions`. The layers' names are those in the weights file."""

    def __init__(self, dimensions: int, without: Collection[str]) -> None:
        super().__init__()
        self.dropout = torch.nn.Dropout(_DROPOUT)
        self.select = torch.nn.Linear(HIDDEN, 1)
        self._without = without
        width = 0 if "agreement" in without else _AGREEMENT_FEATURES
        if "edge-encoder" not in without:
            self.edge = torch.nn.Linear(dimensions, HIDDEN)
            width += HIDDEN
        if "graph-encoder" not in without:
            self.gcn1, self.gcn2 = torch.nn.Linear(dimensions, HIDDEN), torch.nn.Linear(HIDDEN, HIDDEN)
            width += HIDDEN
        self.fuse = torch.nn.Linear(width, HIDDEN)

    def forward(self, graph: GraphTensors) -> torch.Tensor:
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


VERSION = 1
SHIPPED = Path(__file__).with_name("head.safetensors")
MAX_STEPS = 500
_KEY = "allroads.gibs"
_TRAIN_AGAIN = "Run `allroads train` again."


class Description(BaseModel):
    """The metadata in a weights file."""

    model_config = ConfigDict(frozen=True)

    version: int = Field(VERSION, ge=1)
    encoder: str
    dimensions: int
    without: tuple[Part, ...] = ()
    graphs: int
    seed: int
    questions: tuple[str, ...]
    """The fingerprints of the training questions, so that an evaluation can leave them out."""


def embed(texts: Iterable[str], encoder: str) -> dict[str, torch.Tensor]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(distinct, torch.from_numpy(encoders.embed(distinct, encoder)), strict=True))


@dataclass(frozen=True, slots=True)
class Head:
    """A trained network with its metadata."""

    description: Description
    model: Network

    def confidences(self, consensus: Consensus, sample: int) -> list[float]:
        if (steps := len(consensus.graphs[sample])) > MAX_STEPS:
            raise InputError(f"gibs scores chains of up to {MAX_STEPS} steps, and one has {steps:,}")
        embedded = embed(texts(consensus.graphs[sample]), self.description.encoder)
        graph = inputs(consensus, sample, embedded)
        with torch.inference_mode():
            scores: list[float] = self.model(graph).sigmoid().tolist()
        return scores

    def to_bytes(self) -> bytes:
        # Use a single metadata key, since safetensors writes several in an order that varies between runs.
        return safetensors.torch.save(self.model.state_dict(), {_KEY: self.description.model_dump_json()})


@functools.lru_cache(maxsize=16)
def read_head(path: Path) -> Head:
    """Load the weights and their encoder, and check that they fit each other."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            names = file.keys() if _KEY in metadata else []
            parameters = {name: file.get_tensor(name).float() for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read GIBS weights from {path}: {error}") from None
    if _KEY not in metadata:
        raise InputError(f"{path} holds no GIBS weights. `allroads train` makes them.")

    data = parse_json(metadata[_KEY], str(path))
    if isinstance(data, dict):
        refuse_newer(str(path), data.get("version"), VERSION)
    description = validate(Description, data, str(path))
    if (width := encoders.embed(["step"], description.encoder).shape[1]) != description.dimensions:
        raise InputError(
            f"{path}: the weights do not fit the encoder. They take {description.dimensions} dimensions, "
            f"and {description.encoder} gives {width}. {_TRAIN_AGAIN}"
        )
    model = Network(width, description.without)
    try:
        model.load_state_dict(parameters)
    except RuntimeError:
        raise InputError(f"{path}: the tensors do not fit the GIBS network. {_TRAIN_AGAIN}") from None
    if not all(tensor.isfinite().all() for tensor in parameters.values()):
        raise InputError(f"{path}: the tensors hold numbers that are not finite. {_TRAIN_AGAIN}")
    return Head(description, model.eval())
