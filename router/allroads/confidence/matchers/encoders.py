"""The sentence embedder and the NLI model, each loaded once and shared by all requests."""

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from allroads.errors import AllroadsError, require_extra

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NLI_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"

# A fast tokenizer fails when two threads use it at once.
_LOCK = threading.Lock()


@functools.cache
def _load(kind: str, name: str) -> Any:
    require_extra("semantic", "sentence_transformers", "Comparing steps by embedding or NLI")
    import sentence_transformers

    try:
        return getattr(sentence_transformers, kind)(name)
    except (OSError, ValueError) as error:
        raise AllroadsError(f"cannot load the model {name}: {error}") from error


def embed(texts: Sequence[str], model: str = EMBEDDING_MODEL) -> "NDArray[np.float32]":
    """One unit vector a text."""
    with _LOCK:
        encoder = _load("SentenceTransformer", model)
        vectors: NDArray[np.float32] = encoder.encode(
            [_encodable(text) for text in texts], normalize_embeddings=True, show_progress_bar=False
        )
    return vectors


def entailment(pairs: Sequence[tuple[str, str]], model: str = NLI_MODEL) -> list[float]:
    """For each pair, the probability that the first text entails the second."""
    if not pairs:
        return []
    with _LOCK:
        encoder = _load("CrossEncoder", model)
        texts = [(_encodable(premise), _encodable(hypothesis)) for premise, hypothesis in pairs]
        probabilities = encoder.predict(texts, apply_softmax=True, show_progress_bar=False)
    column = encoder.model.config.label2id["entailment"]
    return [float(row[column]) for row in probabilities]


def _encodable(text: str) -> str:
    """Tokenizers refuse a lone surrogate, which JSON can hold, and read all of a text that they then cut."""
    return text[:2000].encode(errors="replace").decode()
