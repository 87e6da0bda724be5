"""GIBS: a small network that selects the steps of a reasoning graph which belong to the consensus.

Its modules import torch, so they are loaded on first use.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from allroads.errors import require_extra

if TYPE_CHECKING:
    from allroads.confidence.stepwise.gibs.head import Head


def require_gibs() -> None:
    require_extra("semantic", "sentence_transformers", "GIBS")


def load_head(weights: Path | None = None) -> "Head":
    """The head in that file, or the one that ships with allroads."""
    require_gibs()
    from allroads.confidence.stepwise.gibs.head import SHIPPED, read_head

    return read_head(SHIPPED if weights is None else Path(weights).expanduser())
