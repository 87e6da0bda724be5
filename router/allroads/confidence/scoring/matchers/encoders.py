"""The sentence embedder and the NLI model, each loaded once and shared by all requests."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from allroads.confidence.work_limit import stop_if_abandoned
from allroads.errors import AllroadsError, require_extra

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NLI_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"

# A fast tokenizer fails when two threads use it at once.
_LOCK = threading.Lock()
_BATCH = 64
# A tokenizer reads a whole text before it truncates it, so long texts are cut first.
_MOST_CHARS = 2000


@functools.cache
def _load_model(kind: str, name: str) -> Any:
    require_extra("semantic", "sentence_transformers", "Comparing steps by embedding or NLI")
    import sentence_transformers

    try:
        return getattr(sentence_transformers, kind)(name)
    except (OSError, ValueError) as error:
        raise AllroadsError(f"cannot load the model {name}: {error}") from error


def _run_in_batches(run: Callable[[list[Any]], Any], inputs: list[Any]) -> list[Any]:
    """Run a model one batch at a time, so that a long job lets other threads in and can be abandoned."""
    rows: list[Any] = []
    for start in range(0, len(inputs), _BATCH):
        with _LOCK:
            stop_if_abandoned()
            rows.extend(run(inputs[start : start + _BATCH]))
    return rows


def embed(texts: Sequence[str], model: str = EMBEDDING_MODEL) -> "NDArray[np.float32]":
    """Return a unit vector for each text."""
    import numpy as np

    def encode(batch: list[str]) -> Any:
        encoder = _load_model("SentenceTransformer", model)
        return encoder.encode(batch, normalize_embeddings=True, show_progress_bar=False)

    return np.array(_run_in_batches(encode, [text[:_MOST_CHARS] for text in texts]), np.float32)


def entailment(pairs: Sequence[tuple[str, str]], model: str = NLI_MODEL) -> list[float]:
    """For each pair, the probability that the first text entails the second."""

    def predict(batch: list[tuple[str, str]]) -> list[float]:
        encoder = _load_model("CrossEncoder", model)
        column = encoder.model.config.label2id["entailment"]
        return [
            float(row[column]) for row in encoder.predict(batch, apply_softmax=True, show_progress_bar=False)
        ]

    return _run_in_batches(predict, [(first[:_MOST_CHARS], second[:_MOST_CHARS]) for first, second in pairs])
