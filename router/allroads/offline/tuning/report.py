"""What tuning found, in figures and in plain words."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from allroads.fitting.dataset import Dataset
from allroads.offline import statistics
from allroads.offline.evaluation.cost import CostModel, Point, Served
from allroads.offline.recording.marking import Basis
from allroads.offline.statistics import Estimate
from allroads.offline.tuning.holdout import HeldOutResult
from allroads.offline.tuning.tune import FOLDS, TuningResult
from allroads.policy.signals import SIGNALS
from allroads.policy.tuned.settings import MIN_COST_WEIGHT, PlannedWave, Tuning
from allroads.prices import dollars
from allroads.tables import Table

_DEPENDABLE_REQUESTS = 200


@dataclass(frozen=True, slots=True)
class TuningReport:
    questions: int
    without_gold: int
    """Requests marked against the large model's reply."""
    measure: str
    evidence: dict[str, int]
    scorer: str
    signals: tuple[str, ...]
    single_model: str | None
    """Where that is the best buy."""
    policy: Point
    always_large: Point
    best_small: str
    always_small: Point
    alone: dict[str, Point]
    """Each small and middle model."""
    gain_over_coin_toss: Estimate
    """Between the best small model and the large one."""
    gain_over_best_mix: Estimate
    usd_per_1000: dict[str, float] | None
    """For the policy and for always-large. None where the prices came from a ratio."""
    escalated: float
    reflected: float
    samples: float
    rungs: float
    waves: float
    ece: float | None
    findings: list[str]

    def table(self) -> Table:
        points = {"Tuned policy": self.policy, "Always large": self.always_large}
        points |= {f"Always {model}": point for model, point in self.alone.items()}
        return Table(
            f"Cross-validated on {self.questions:,} requests",
            ["", f"{self.measure} %", "Cost, % of always-large"],
            [[name, _percent(point.accuracy), _percent(point.cost)] for name, point in points.items()],
            f"With 95% intervals. Each of {FOLDS} parts was served by a policy tuned on the others.",
        )

    def headline(self) -> str:
        quality, cost = _percent(self.policy.accuracy), _percent(self.policy.cost)
        figures = f"{self.measure.lower()} {quality}, at {cost} of the cost of always-large"
        return f"Cross-validated, in percent: {figures}."


def summarise(tuned: TuningResult) -> TuningReport:
    dataset, played, first = tuned.dataset, HeldOutResult(*tuned.played.T), HeldOutResult(*tuned.first_pass.T)
    tuning, terms, cases = tuned.policy.tuned, dataset.setup, dataset.cases
    assert tuning
    large = [Served(case.large.quality, dataset.cost(case.large.usage, terms.large_price)) for case in cases]
    alone = {model: _alone(dataset, model, large) for model in dataset.replies_per_model}
    pool = [model for model in alone if model not in terms.ladder]
    best_small = max(pool, key=lambda model: sum(served.quality for served in alone[model]))
    costs, strategy = CostModel(large, [True] * len(cases)), np.column_stack([played.quality, played.cost])
    answered = ~np.isnan(first.confidence)
    truths, scores = np.asarray(first.leader_quality)[answered], np.asarray(first.confidence)[answered]
    thousand = 1000 * dataset.typical.large_call_usd
    usd = {"policy": thousand * float(np.mean(played.cost)), "always_large": thousand}
    summary = TuningReport(
        questions=len(cases),
        without_gold=sum(tuned.evidence.requests[basis] for basis in (Basis.GRADER, Basis.AGREEMENT)),
        measure=tuned.evidence.measure,
        evidence=tuned.evidence.to_json(),
        scorer=tuned.policy.scorer,
        signals=tuning.signals,
        single_model=tuning.asked[0] if tuned.is_single else None,
        policy=costs.point(strategy),
        always_large=costs.point(large),
        best_small=best_small,
        always_small=costs.point(alone[best_small]),
        alone={model: costs.point(each) for model, each in alone.items()},
        gain_over_coin_toss=costs.gain_over_best_mix(strategy, {"small": alone[best_small], "": large}),
        gain_over_best_mix=costs.gain_over_best_mix(strategy, alone | {"": large}),
        usd_per_1000=usd if tuned.lineup.is_in_dollars else None,
        escalated=float(np.mean(played.escalated)),
        reflected=float(np.mean(played.reflected)),
        samples=float(np.mean(played.samples)),
        rungs=float(np.mean(played.rungs)),
        waves=float(np.mean(played.waves)),
        ece=float(statistics.ece(truths, scores)) if answered.any() else None,
        findings=[],
    )
    findings = [*_saving(summary, tuning), *_behaviour(summary, tuned, tuning), *tuned.evidence.sentences()]
    return replace(summary, findings=[*findings, *tuned.lineup.notes, *_cautions(summary, tuned, tuning)])


def _alone(dataset: Dataset, model: str, large: list[Served]) -> list[Served]:
    """The large model takes the few requests to which this one has no reply."""
    price = dataset.setup.prices[model]
    firsts = (next((r for r in case.replies if r.drawn.source == model), None) for case in dataset.cases)
    return [
        Served(reply.quality, dataset.cost(reply.drawn.usage, price)) if reply else instead
        for reply, instead in zip(firsts, large, strict=True)
    ]


def _saving(summary: TuningReport, tuning: Tuning) -> list[str]:
    if not (tuning.waves and (usd := summary.usd_per_1000)) or summary.policy.cost.value >= 1:
        return []
    return [
        f"It saves {1 - summary.policy.cost.value:.0%}: {dollars(usd['policy'])} a thousand requests, "
        f"against {dollars(usd['always_large'])} for the large model alone."
    ]


def _behaviour(summary: TuningReport, tuned: TuningResult, tuning: Tuning) -> list[str]:
    if not tuning.waves:
        return [
            "No cheaper policy was found to stay within that loss of quality, so this one sends every "
            "request to the large model and saves nothing. Allow a greater loss, or record more requests."
        ]
    if summary.single_model:
        return [
            f"{summary.single_model} alone is the best buy: no cascade was found to do better. This policy "
            "asks it once and compares its reply with nothing. The large model gets only the requests to "
            "which it gives no usable reply. Calling it directly would do as well, and stream sooner."
        ]
    checks = f" It has {' and '.join(tuning.self_check)} check itself." if tuning.self_check else ""
    skips = " It may skip to a rung." if any(len(wave.after) > 1 for wave in tuning.waves) else ""
    rungs = f" and {summary.rungs:.1f} rungs" if tuned.lineup.ladder else ""
    reflected = f", reflects on {summary.reflected:.0%}" if tuning.reflection else ""
    unused = [name for name in SIGNALS if name not in tuning.signals]
    was_reflected = any(case.reflections for case in tuned.dataset.cases)
    return [
        f"It asks {', then '.join(map(_asked, tuning.waves))}, and stops once no more is worth its price."
        f"{skips}{checks}",
        f"It asks {summary.samples:.1f} samples{rungs} a request{reflected}, and escalates "
        f"{summary.escalated:.0%}."
        + " The recording does not show that reflection helps."
        * (was_reflected and not tuning.reflection),
        "Against the best single model or coin toss between two, at the same cost and chosen with "
        f"hindsight, it gains {_percent(summary.gain_over_best_mix)} points.",
        f"Beside the vote, it weighs: {', '.join(tuning.signals) or 'nothing'}."
        + f" Not recorded, or of no use here: {', '.join(unused)}." * bool(unused)
        + ("" if summary.ece is None else f" Its calibration error (ECE) is {summary.ece:.1%}."),
    ]


def _cautions(summary: TuningReport, tuned: TuningResult, tuning: Tuning) -> list[str]:
    target, count = tuned.job.target, summary.questions
    loss = 100 * (summary.always_large.accuracy.value - summary.policy.accuracy.value)
    cautions = {
        f"On held-out requests it lost {loss:.1f} points, more than the {target.value:g} that you allowed. "
        "Ask for a smaller loss, or record more requests.": (
            target.kind == "max_accuracy_loss" and round(loss, 1) > target.value
        ),
        "It stays under the target, since spending more would buy no quality.": (
            target.limits_spending and (tuning.price <= MIN_COST_WEIGHT or tuned.is_single)
        ),
        "It would lose money: the large model alone is cheaper.": summary.policy.cost.value > 1,
        f"With only {count} requests, the intervals are wide. A few hundred give a dependable policy.": (
            count < _DEPENDABLE_REQUESTS
        ),
    }
    return [caution for caution, applies in cautions.items() if applies]


def _asked(wave: PlannedWave) -> str:
    counts = ((model, len(list(calls))) for model, calls in groupby(wave.ask))
    return " and ".join(model if count == 1 else f"{model} ×{count}" for model, count in counts)


def _percent(estimate: Estimate) -> str:
    return f"{100 * estimate.value:z.1f} ({100 * estimate.low:z.1f} to {100 * estimate.high:z.1f})"
