"""What `eval` found. Shares are fractions here, and percentages in everything that is shown."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from allroads.offline.recording.marking import LabelSources
from allroads.offline.statistics import Estimate
from allroads.schema import Json

VERSION = 1

Curve = list[tuple[float | None, float]]
"""Cost and accuracy."""
OptionKind = Literal["policy", "model", "large"]
Verdict = Literal["use", "try", "keep", "too_few", "no_prices"]
_SHARES = {
    *("value", "low", "high", "accuracy", "cost", "saving", "loss", "max_loss", "worse", "better"),
    *("escalated", "reflected", "climbed", "unchecked"),
}


@dataclass(frozen=True, slots=True)
class Standing:
    """How one strategy does."""

    accuracy: Estimate | None
    """The mean quality. None for a tag with no graded request."""
    cost: Estimate | None
    """As a share of always calling the large model. None with no prices."""
    usd_per_1000: float | None
    """None unless the prices are real."""


@dataclass(frozen=True, slots=True)
class BestMix:
    """The model, or coin toss between two, that does best within a policy's cost."""

    shares: dict[str, float]
    accuracy: float
    cost: float


@dataclass(frozen=True, slots=True)
class Quality:
    """How well one score tells right answers from wrong ones."""

    questions: int
    auroc: Estimate | None
    """None when the answers are all right, or all wrong."""
    brier: Estimate | None
    ece: Estimate | None


@dataclass(frozen=True, slots=True)
class Replacement:
    """A key of a policy that the recording could not honour."""

    key: str
    wanted: str
    replayed: str


@dataclass(frozen=True, slots=True)
class Prediction(Standing):
    """What a policy would do in service. With no prices, all that depends on them is None."""

    name: str
    replaced: list[Replacement]
    """With any, these are the figures of a stand-in."""
    is_tuned: bool
    ranks: bool
    """Whether it decides by a request's rank among the others."""
    saving: Estimate | None
    saved_usd_per_1000: float | None
    best_mix: BestMix | None
    gain_over_best_mix: Estimate | None
    gain_over_coin_toss: Estimate | None
    """Between the best small model and the large one only."""
    break_even_price_ratio: float | None
    """By tokens. None if there is none, or if a middle model was asked."""
    calls_per_request: float
    samples_per_request: float
    escalated: float
    climbed: float
    """The share of requests for which a middle model was asked."""
    reflected: float
    unchecked: float
    served_by: dict[str, float]
    confidence: Quality
    """Of the confidence that the proxy reports for the small models' answer."""


@dataclass(frozen=True, slots=True)
class Intervention:
    """A second call for the least confident questions, after all samples."""

    base: Standing
    lowest_percent: dict[int, Standing]
    fixed: int
    broken: int
    """With `fixed`, how many answers change for the better or the worse when every question gets the call."""


@dataclass(frozen=True, slots=True)
class Option:
    """A model or a policy beside the large model. The intervals hold for all candidates at once."""

    name: str
    kind: OptionKind
    saving: Estimate | None
    loss: Estimate | None
    """Of mean quality. Negative for a gain."""
    worse: float
    better: float
    """With `worse`, the shares of the requests on which its reply differs in quality."""
    is_candidate: bool
    """False where the recording could not measure it in full."""


@dataclass(frozen=True, slots=True)
class HeldOut:
    """What choosing on one half of the requests gave on the other, over many halvings."""

    saving: float
    loss: float


@dataclass(frozen=True, slots=True)
class Advice:
    verdict: Verdict
    choice: Option | None
    """With `too_few`, at most a guess."""
    max_loss: float
    options: list[Option]
    held_out: HeldOut | None
    requests: int
    rests_on: dict[str, int]
    """The graded requests, by what their marks rest on."""
    large_usd_per_1000: float | None


@dataclass(frozen=True, slots=True)
class Tag:
    """The requests of one application. Costs are shares of always-large on these."""

    tag: str | None
    requests: int
    policies: dict[str, Standing]
    always_large: Standing
    recommendation: Advice


@dataclass(frozen=True, slots=True)
class PromiseReplay:
    """A promise from a cold start. Costs are in percent of always-large, with every call counted."""

    max_worse_percent: float
    confidence_percent: float
    warm_up_requests: int
    warm_up_cost_percent: float
    requests: int
    """After the warm-up. The figures below are of these."""
    cost_percent: float
    cheap_percent: float
    worse_percent: float
    quality_percent: float | None
    """By labels or gold answers, which the promise never sees. None where the recording has neither."""
    large_quality_percent: float | None
    saves_nothing: bool
    would_save_at_percent: float | None
    worse_rests_on: Literal["grader", "agreement"]


@dataclass(frozen=True, slots=True)
class Report:
    recording: str
    questions: int
    without_gold: int
    ungraded: int
    """Requests whose quality is unknown. They count for cost alone."""
    evidence: LabelSources
    small_models: tuple[str, ...]
    middle_models: tuple[str, ...]
    best_small_model: str
    large_model: str
    samples: int
    price_ratio: float | None
    prices_from: str | None
    """None with no prices."""
    caveats: list[str]
    recommendation: Advice
    policies: list[Prediction]
    baselines: dict[str, Standing]
    alone: dict[str, Standing]
    """By model, the large one last."""
    tags: list[Tag]
    cascade_curve: Curve
    """All samples, then escalating the lowest 0%, 5%, … 100%."""
    scores: dict[str, dict[str, Quality]]
    """By protocol, then by method."""
    reliability: dict[str, list[tuple[float, float, int]]]
    interventions: dict[str, Intervention]
    ablations: dict[str, dict[str, Quality]]
    promises: list[PromiseReplay] = field(default_factory=list)

    @property
    def notice(self) -> str:
        return " ".join(self.evidence.sentences())

    def to_json(self) -> Json:
        data = asdict(self, dict_factory=lambda fields: {key: _shown(key, value) for key, value in fields})
        data |= {"evidence": self.evidence.to_json(), "measure": self.evidence.measure, "notice": self.notice}
        data["cascade_curve"] = [
            {"cost": c and _percent(c), "accuracy": _percent(a)} for c, a in self.cascade_curve
        ]
        data["reliability"] = {
            method: [{"confidence": _percent(c), "accuracy": _percent(a), "questions": n} for c, a, n in bins]
            for method, bins in self.reliability.items()
        }
        return {"version": VERSION, **data}


def _percent(share: float) -> float:
    return round(100 * share, 2)


def _shown(key: str, value: Any) -> Any:
    if key in {"served_by", "shares"}:
        return {model: _percent(share) for model, share in value.items()}
    if not isinstance(value, float) or key == "price_ratio":
        return value
    if key in _SHARES:
        return _percent(value)
    return round(value, 6 if "usd" in key else 2)
