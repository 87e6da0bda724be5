"""What `eval` found. Shares are fractions here, and percentages in everything that is shown."""

from dataclasses import asdict, dataclass
from typing import Any

from allroads.evaluation.cost import Point
from allroads.evaluation.statistics import Estimate
from allroads.schema import Json

VERSION = 1

Curve = list[tuple[float, float]]
"""Cost and accuracy."""


@dataclass(frozen=True, slots=True)
class Quality:
    """How well one score tells right answers from wrong ones."""

    questions: int
    auroc: Estimate | None
    """None when the answers are all right, or all wrong."""
    brier: Estimate | None
    ece: Estimate | None


@dataclass(frozen=True, slots=True)
class Prediction(Point):
    """What a policy would do in service."""

    name: str
    gain_over_coin_toss: Estimate
    break_even_price_ratio: float | None
    samples_per_request: float
    escalated: float
    reflected: float
    confidence: Quality
    """Of the confidence that the proxy reports for the small models' answer."""


@dataclass(frozen=True, slots=True)
class Intervention:
    """A second call for the least confident questions, after all samples."""

    base: Point
    lowest_percent: dict[int, Point]
    fixed: int
    broken: int
    """With `fixed`, how many answers change for the better or the worse when every question gets the call."""


@dataclass(frozen=True, slots=True)
class Report:
    recording: str
    questions: int
    without_gold: int
    """Questions on which the large model's answer stands in for a gold one."""
    ungraded: int
    """Those among them to which it gave no answer. They count for cost alone."""
    small_models: tuple[str, ...]
    best_small_model: str
    large_model: str
    samples: int
    price_ratio: float
    caveats: list[str]
    policies: list[Prediction]
    baselines: dict[str, Point]
    cascade_curve: Curve
    """All samples, then escalating the lowest 0%, 5%, … 100%."""
    scores: dict[str, dict[str, Quality]]
    """By protocol, then by method."""
    reliability: dict[str, list[tuple[float, float, int]]]
    interventions: dict[str, Intervention]
    ablations: dict[str, dict[str, Quality]]

    def to_json(self) -> Json:
        data = asdict(self, dict_factory=lambda fields: {key: _shown(key, value) for key, value in fields})
        data["cascade_curve"] = [
            {"cost": _percent(c), "accuracy": _percent(a)} for c, a in self.cascade_curve
        ]
        data["reliability"] = {
            method: [{"confidence": _percent(c), "accuracy": _percent(a), "questions": n} for c, a, n in bins]
            for method, bins in self.reliability.items()
        }
        return {"version": VERSION, **data}


def _percent(share: float) -> float:
    return round(100 * share, 2)


def _shown(key: str, value: Any) -> Any:
    if key in {"value", "low", "high", "escalated", "reflected"}:
        return _percent(value)
    return round(value, 2) if isinstance(value, float) and key != "price_ratio" else value
