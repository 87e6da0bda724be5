"""GIBS: a small network that selects the steps of a reasoning graph which belong to the consensus.

Its modules import torch, so they are loaded on first use.
"""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from allroads.confidence.scoring.stepwise.chain_graphs import Consensus
from allroads.errors import require_extra
from allroads.files import user_path

if TYPE_CHECKING:
    from allroads.confidence.scoring.stepwise.gibs.head import Head

Part = Literal["edge-encoder", "graph-encoder", "agreement"]
"""What an ablation can leave out."""

_OPTIONS = re.compile(r"\n(?:Options:|Choices:|\(?A[).:] )")


@dataclass(frozen=True, slots=True)
class Example:
    """One chain to train on."""

    question: str
    consensus: Consensus
    """As it would be while serving, with no gold answer."""
    sample: int
    references: tuple[int, ...]
    """The other samples that are taken as correct."""


def fingerprint(question: str) -> str:
    """A hash of a question that ignores its spacing, and any options that follow it."""
    letters = "".join(filter(str.isalnum, _OPTIONS.split(question, maxsplit=1)[0].casefold()))
    return hashlib.sha256(letters.encode()).hexdigest()[:12]


def require_gibs() -> None:
    require_extra("semantic", "sentence_transformers", "GIBS")


def load_head(weights: Path | None = None) -> "Head":
    """Load the trained network from that file, or the one that ships with allroads."""
    require_gibs()
    from allroads.confidence.scoring.stepwise.gibs.head import SHIPPED, read_head

    return read_head(SHIPPED if weights is None else user_path(weights))
