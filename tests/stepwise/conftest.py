import zlib

import numpy as np
import pytest

from allroads.confidence.matchers import encoders


@pytest.fixture
def tiny_encoder(monkeypatch):
    """Hashed words in eight dimensions, in place of any sentence embedder."""

    def embed(texts, model=None):
        counts = [
            np.bincount([zlib.crc32(w.encode()) % 8 for w in [*t.split(), ""]], minlength=8) for t in texts
        ]
        return (counts / np.linalg.norm(counts, axis=1, keepdims=True)).astype(np.float32)

    monkeypatch.setattr(encoders, "embed", embed)
