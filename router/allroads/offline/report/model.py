"""The figures that `eval` and `tune` report. The names of the fields are the keys of their `--json` output.

A share is a fraction from 0 to 1 here. It becomes a percentage where it is shown, and in `eval`'s JSON.
"""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from allroads.offline.recording.marking import LabelSources
from allroads.offline.replay.adaptation import ReplacedSetting
from allroads.offline.statistics import Estimate
from allroads.schema import Json
from allroads.state.decision_log.grader_report import GraderReport

VERSION = 1

OptionKind = Literal["policy", "model", "large"]
RecommendationVerdict = Literal["use", "try", "keep", "too_few", "no_prices"]


@dataclass(frozen=True, slots=True)
class Performance:
    """The quality and cost of one strategy: a policy, or one model that serves every request."""

    accuracy: Estimate | None
    """The mean quality. None if no request could be graded."""
    cost: Estimate | None
    """As a share of always calling the large model. None with no prices."""
    usd_per_1000: float | None
    """None unless the prices are real dollars."""


@dataclass(frozen=True, slots=True)
class BestMix:
    """The best that can be had within a cost with no proxy: one model, or a random split between two."""

    shares: dict[str, float]
    accuracy: float
    cost: float


@dataclass(frozen=True, slots=True)
class PolicyPerformance(Performance):
    """A policy's quality and cost, compared with the single models. With no prices, these fields are None."""

    saving: Estimate | None
    saved_usd_per_1000: float | None
    best_mix: BestMix | None
    gain_over_best_mix: Estimate | None
    gain_over_coin_toss: Estimate | None
    """The gain over a mix of only the best small model and the large one."""


@dataclass(frozen=True, slots=True)
class ScoreQuality:
    """How well a confidence score separates right answers from wrong ones."""

    questions: int
    auroc: Estimate | None
    """None when the answers are all right, or all wrong."""
    brier: Estimate | None
    ece: Estimate | None


@dataclass(frozen=True, slots=True)
class PolicyPrediction(PolicyPerformance):
    """What a policy would do in service, according to a replay."""

    name: str
    replaced: list[ReplacedSetting]
    is_tuned: bool
    ranks: bool
    """Whether it decides by how a request's confidence ranks among those of other requests."""
    break_even_price_ratio: float | None
    """The ratio of large to small token prices above which it saves. None if it asked a middle model."""
    calls_per_request: float
    samples_per_request: float
    escalated: float
    climbed: float
    """The share of requests for which a middle model was asked."""
    reflected: float
    skipped: float
    """The share that the cost guard sent straight to the large model. `escalated` includes it."""
    unchecked: float
    served_by: dict[str, float]
    confidence: ScoreQuality
    """How well the confidence that the proxy reports predicts that the small models' answer is right."""

    @property
    def label(self) -> str:
        """The name to show. A policy that was replayed with other settings is marked as a stand-in."""
        return f"{self.name} (stand-in)" if self.replaced else self.name


@dataclass(frozen=True, slots=True)
class ServingOption:
    """A model or a policy, compared with the large model. The intervals hold for all candidates at once."""

    name: str
    kind: OptionKind
    saving: Estimate | None
    loss: Estimate | None
    """The mean quality that it loses. Negative for a gain."""
    worse: float
    """The share of requests on which its reply is worse than the large model's."""
    better: float
    unknown: float
    """The share on which nothing settled the comparison. These are in `loss`, and not in `worse`."""
    is_candidate: bool
    """Whether it may be recommended. False where the recording could not measure it in full."""


@dataclass(frozen=True, slots=True)
class HeldOutChoice:
    """The mean result of choosing an option on half of the requests, and measuring it on the other half."""

    saving: float
    loss: float


@dataclass(frozen=True, slots=True)
class Recommendation:
    """The option to serve with, and all those that it was chosen from."""

    verdict: RecommendationVerdict
    choice: ServingOption | None
    """Only a guess if the verdict is `too_few`."""
    max_loss: float
    options: list[ServingOption]
    held_out: HeldOutChoice | None
    requests: int
    rests_on: dict[str, int]
    """How many requests were graded by each source: labels, gold answers, a grader or agreement."""
    large_usd_per_1000: float | None

    @property
    def graded(self) -> int:
        return sum(self.rests_on.values())

    @property
    def unlabelled(self) -> int:
        """How many requests could only be graded against the large model's reply."""
        return self.rests_on["grader"] + self.rests_on["agreement"]


@dataclass(frozen=True, slots=True)
class ApplicationReport:
    """The figures for the requests with one tag. Costs are shares of the large model's on those requests."""

    tag: str | None
    requests: int
    policies: dict[str, Performance]
    always_large: Performance
    recommendation: Recommendation


@dataclass(frozen=True, slots=True)
class PromiseReplay:
    """A promise simulated from a cold start. Costs count every call, in percent of the large model's."""

    max_worse_percent: float | None
    max_net_worse_percent: float | None
    confidence_percent: float
    total_requests: int
    total_cost_percent: float
    """Of all the requests, with the warm-up."""
    repaid_at_request: int | None
    """From this request on, the route had cost less than the large model. None if that never came."""
    warm_up_requests: int
    warm_up_cost_percent: float
    requests: int
    """How many were served after the warm-up. The figures below are for these."""
    cost_percent: float
    cheap_percent: float
    checked_percent: float
    """Of the replies that the policy accepted."""
    worse_percent: float
    better_percent: float
    unknown_percent: float
    net_worse_percent: float
    """Worse and unknown, less better."""
    quality_percent: float | None
    """By labels or gold answers, which the promise never sees. None where the recording has neither."""
    large_quality_percent: float | None
    saves_nothing: bool
    would_save_at_percent: float | None
    worse_rests_on: Literal["grader", "agreement"]

    @property
    def terms(self) -> str:
        if self.max_net_worse_percent:
            return f"{self.max_net_worse_percent:g}% worse on balance"
        return f"{self.max_worse_percent:g}% worse"


@dataclass(frozen=True, slots=True)
class EvalReport:
    """What `eval` found on a recording, apart from the paper's tables, which `research` adds."""

    recording: str
    questions: int
    without_gold: int
    ungraded: int
    """Requests whose quality is unknown. They count only towards cost."""
    evidence: LabelSources
    grader: GraderReport | None
    small_models: tuple[str, ...]
    middle_models: tuple[str, ...]
    best_small_model: str
    large_model: str
    samples: int
    price_ratio: float | None
    prices_from: str | None
    """None with no prices."""
    caveats: list[str]
    recommendation: Recommendation
    policies: list[PolicyPrediction]
    baselines: dict[str, Performance]
    alone: dict[str, Performance]
    """Each model by itself, with the large one last."""
    tags: list[ApplicationReport]
    promises: list[PromiseReplay]

    @property
    def notice(self) -> str:
        """Says how the replies were graded."""
        return " ".join(self.evidence.sentences())

    def to_json(self) -> Json:
        grading = {
            "evidence": self.evidence.to_json(),
            "measure": self.evidence.measure,
            "notice": self.notice,
        }
        return {"version": VERSION, **json_in_percent(self), **grading}


@dataclass(frozen=True, slots=True)
class TuningReport:
    """What `tune` found. The policy's quality is cross-validated, and its other figures are its own."""

    questions: int
    without_gold: int
    """Requests that were graded against the large model's reply."""
    measure: str
    evidence: dict[str, int]
    grader: GraderReport | None
    worse: float
    """The share of requests on which the policy's reply was worse than the large model's."""
    better: float
    unknown: float
    scorer: str
    signals: tuple[str, ...]
    single_model: str | None
    """The one model that the policy asks, where no cascade does better."""
    policy: Performance
    always_large: Performance
    best_small: str
    always_small: Performance
    alone: dict[str, Performance]
    """Each small and middle model by itself."""
    gain_over_coin_toss: Estimate | None
    gain_over_best_mix: Estimate | None
    usd_per_1000: dict[str, float | None] | None
    """For the policy and for the large model. None where the prices came from a ratio."""
    escalated: float
    reflected: float
    samples: float
    rungs: float
    """Calls to middle models, for each request."""
    waves: float
    ece: float | None
    findings: list[str]


_SHARE_KEYS = {
    *("value", "low", "high", "accuracy", "cost", "saving", "loss", "max_loss", "worse", "better"),
    *("unknown", "escalated", "reflected", "climbed", "skipped", "unchecked", "confidence"),
}


def json_in_percent(figures: Any) -> Json:
    """Converts a dataclass of figures to JSON, with shares as percentages and other numbers rounded."""
    return asdict(
        figures, dict_factory=lambda fields: {key: _json_value(key, value) for key, value in fields}
    )


def _json_value(key: str, value: Any) -> Any:
    if key in {"served_by", "shares"}:
        return {model: round(100 * share, 2) for model, share in value.items()}
    if not isinstance(value, float) or key == "price_ratio":
        return value
    if key in _SHARE_KEYS:
        return round(100 * value, 2)
    return round(value, 6 if "usd" in key else 2)
