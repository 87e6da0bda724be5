"""What goes into scoring, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final


@dataclass(frozen=True, slots=True)
class Sample:
    """One reply of a model."""

    text: str = ""
    reasoning: str = ""
    """A separate thinking field. It can supply steps, never the answer."""
    steps: tuple[str, ...] | None = None
    """Steps already split, which are kept as given."""
    answer: str | None = None
    """An answer already known, to be compared by meaning."""
    canonical: str | None = None
    """An answer compared letter for letter, such as a tool call or a JSON object."""
    usable: bool = True
    """False for a failed, truncated or schema-breaking reply, which has no answer."""
    source: str = ""
    """The configured name of the model that wrote it."""


class Chain:
    """A sample, read. Its steps can be given as a function, since unanimous samples never need them."""

    __slots__ = ("_steps", "answer", "complete")

    def __init__(
        self, steps: tuple[str, ...] | Callable[[], tuple[str, ...]], answer: str | None, complete: bool
    ) -> None:
        self._steps = steps
        self.answer: Final = answer
        self.complete: Final = complete
        """False when the reply is unusable, empty or looping. Complete with no answer means prose."""

    @property
    def steps(self) -> tuple[str, ...]:
        steps = self._steps
        if callable(steps):
            steps = self._steps = steps()
        return steps


@dataclass(frozen=True, slots=True)
class Candidate:
    """One distinct answer, and the indexes of the samples that give it."""

    answer: str
    confidence: float
    samples: tuple[int, ...]
    features: dict[str, float] = field(default_factory=dict, compare=False)
    """What the fused scorer saw of this answer; empty for the other scorers."""

    def to_json(self) -> dict[str, object]:
        return {"answer": self.answer, "confidence": self.confidence, "samples": list(self.samples)}


@dataclass(frozen=True, slots=True)
class Assessment:
    chains: tuple[Chain, ...]
    """One for each sample, in order."""
    candidates: tuple[Candidate, ...]
    """The answer to serve comes first. Empty when no sample has an answer."""
    unfinished: bool = False
    """A comparison ran out of time, so answers that are apart here may be the same."""

    @property
    def leader(self) -> Candidate | None:
        return self.candidates[0] if self.candidates else None

    @property
    def confidence(self) -> float:
        return self.candidates[0].confidence if self.candidates else 0.0

    @property
    def features(self) -> dict[str, float]:
        return self.candidates[0].features if self.candidates else {}

    @property
    def open_ended(self) -> bool:
        """At least two complete replies, and none with a short answer."""
        return not self.candidates and sum(chain.complete for chain in self.chains) >= 2
