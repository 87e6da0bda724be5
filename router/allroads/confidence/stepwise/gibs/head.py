"""A trained GIBS network, and its safetensors file."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field

from allroads.confidence.matchers import encoders
from allroads.confidence.stepwise.consensus import Consensus
from allroads.confidence.stepwise.gibs import Part, network
from allroads.errors import InputError, refuse_newer
from allroads.files import parse_json
from allroads.schema import validate

VERSION = 1
SHIPPED = Path(__file__).with_name("head.safetensors")
MAX_STEPS = 500
_KEY = "allroads.gibs"
_TRAIN_AGAIN = "Run `allroads train` again."


class Description(BaseModel):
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
    description: Description
    model: network.Network

    def confidences(self, consensus: Consensus, sample: int) -> list[float]:
        if (steps := len(consensus.graphs[sample])) > MAX_STEPS:
            raise InputError(f"gibs scores chains of up to {MAX_STEPS} steps, and one has {steps:,}")
        embedded = embed(network.texts(consensus.graphs[sample]), self.description.encoder)
        graph = network.inputs(consensus, sample, embedded)
        with torch.inference_mode():
            scores: list[float] = self.model(graph).sigmoid().tolist()
        return scores

    def to_bytes(self) -> bytes:
        # One metadata key, since several are written in an order that changes from run to run.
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
    model = network.Network(width, description.without)
    try:
        model.load_state_dict(parameters)
    except RuntimeError:
        raise InputError(f"{path}: the tensors do not fit the GIBS network. {_TRAIN_AGAIN}") from None
    if not all(tensor.isfinite().all() for tensor in parameters.values()):
        raise InputError(f"{path}: the tensors hold numbers that are not finite. {_TRAIN_AGAIN}")
    return Head(description, model.eval())
