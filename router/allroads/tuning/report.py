"""What tuning found, in figures and in plain words."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from allroads.evaluation import statistics
from allroads.evaluation.cost import CostModel, Point, Served
from allroads.evaluation.statistics import Estimate
from allroads.policy.tuned.settings import LOWEST_PRICE, Wave
from allroads.tables import Table
from allroads.tuning.cases import GradedCase
from allroads.tuning.holdout import Played
from allroads.tuning.tune import FOLDS, Tuned

_DEPENDABLE_QUESTIONS = 200


@dataclass(frozen=True, slots=True)
class TuningReport:
    questions: int
    without_gold: int
    """Questions graded by the large model's answer."""
    scorer: str
    policy: Point
    always_large: Point
    best_small: str
    always_small: Point
    gain_over_coin_toss: Estimate
    escalated: float
    reflected: float
    samples: float
    waves: float
    ece: float | None
    findings: list[str]

    def table(self) -> Table:
        points = {
            "Tuned policy": self.policy,
            "Always large": self.always_large,
            f"Always {self.best_small}": self.always_small,
        }
        return Table(
            f"Cross-validated on {self.questions:,} questions",
            [
                "",
                "Agreement %" if self.without_gold == self.questions else "Accuracy %",
                "Cost, % of always-large",
            ],
            [[name, _percent(point.accuracy), _percent(point.cost)] for name, point in points.items()],
            f"With 95% intervals. Each of {FOLDS} parts was served by a policy tuned on the others.",
        )

    def headline(self) -> str:
        measure = "agreement with the large model" if self.without_gold == self.questions else "accuracy"
        accuracy, cost = _percent(self.policy.accuracy), _percent(self.policy.cost)
        return f"Cross-validated, in percent: {measure} {accuracy}, at {cost} of the cost of always-large."


def summarise(tuned: Tuned, recorded: int) -> TuningReport:
    cases, played, first = tuned.dataset.cases, Played(*tuned.played.T), Played(*tuned.first_pass.T)
    large = [Served(case.large.right, tuned.job.price_ratio * case.large.tokens) for case in cases]
    alone = {model: [_alone(case, model) for case in cases] for model in tuned.dataset.supply}
    best_small = max(alone, key=lambda model: sum(served.quality for served in alone[model]))
    cost_model = CostModel(large, [True] * len(cases))
    strategy = np.column_stack(
        [played.right, played.small_tokens + tuned.job.price_ratio * played.large_tokens]
    )
    answered = ~np.isnan(first.confidence)
    truths, scores = np.asarray(first.leader_right)[answered], np.asarray(first.confidence)[answered]
    summary = TuningReport(
        questions=len(cases),
        without_gold=sum(case.row.gold is None for case in cases),
        scorer=tuned.policy.scorer,
        policy=cost_model.point(strategy),
        always_large=cost_model.point(large),
        best_small=best_small,
        always_small=cost_model.point(alone[best_small]),
        gain_over_coin_toss=cost_model.gain_over_best_mix(
            strategy, {"small": alone[best_small], "large": large}
        ),
        escalated=float(np.mean(played.escalated)),
        reflected=float(np.mean(played.reflected)),
        samples=float(np.mean(played.samples)),
        waves=float(np.mean(played.waves)),
        ece=float(statistics.ece(truths, scores)) if answered.any() else None,
        findings=[],
    )
    summary.findings.extend([*_behaviour(summary, tuned), *_cautions(summary, tuned, recorded)])
    return summary


def _alone(case: GradedCase, model: str) -> Served:
    places = case.places((model,), case.seen((model,)).assessment.candidates)
    return Served(any(case.right[place] for place in places), case.sample_tokens((model,)))


def _behaviour(summary: TuningReport, tuned: Tuned) -> list[str]:
    tuning = tuned.policy.tuned
    assert tuning
    if not tuning.waves:
        return [
            "No cheaper policy was found to stay within that loss of accuracy, so this one sends every "
            "request to the large model and saves nothing. Allow a greater loss, or record more questions."
        ]
    reflected = f", reflects on {summary.reflected:.0%}" if tuning.reflection else ""
    gain = summary.gain_over_coin_toss
    brier = ", ".join(f"{scorer} {100 * score:.1f}" for scorer, score in tuned.brier.items())
    calibration = "" if summary.ece is None else f" Its calibration error (ECE) is {summary.ece:.1%}."
    return [
        f"It asks {', then '.join(map(_asked, tuning.waves))}, and stops once no more is worth its price.",
        f"It draws {summary.samples:.1f} samples a request in {summary.waves:.1f} waves{reflected}, "
        f"and escalates {summary.escalated:.0%}.",
        f"Against a coin toss between the two models at the same cost, it gains {_percent(gain)} points.",
        f"Confidence comes from the {summary.scorer} scorer (Brier score: {brier}).{calibration}",
    ]


def _cautions(summary: TuningReport, tuned: Tuned, recorded: int) -> list[str]:
    tuning, count = tuned.policy.tuned, summary.questions
    assert tuning
    target, loss = (
        tuned.job.target,
        100 * (summary.always_large.accuracy.value - summary.policy.accuracy.value),
    )
    cautions = {
        f"On held-out questions it lost {loss:.1f} points, more than the {target.value:g} that you allowed. "
        "Ask for a smaller loss, or record more questions.": (
            target.kind == "max_accuracy_loss" and round(loss, 1) > target.value
        ),
        f"{summary.without_gold:,} of {count:,} questions have no gold answer, so the large model's answer "
        "stands in: it counts as always right, and accuracy there means agreement with it.": (
            summary.without_gold
        ),
        f"{recorded - count:,} of the recording's questions had no gold answer and no short answer from the "
        "large model, and were left out.": recorded > count,
        "It stays under the target, since spending more would buy no accuracy.": (
            target.limits_spending and tuning.price <= LOWEST_PRICE
        ),
        "It would lose money: the large model alone is cheaper.": summary.policy.cost.value > 1,
        f"With only {count} questions, the intervals are wide. A few hundred give a dependable policy.": (
            count < _DEPENDABLE_QUESTIONS
        ),
    }
    return [caution for caution, applies in cautions.items() if applies]


def _asked(wave: Wave) -> str:
    counts = ((model, len(list(calls))) for model, calls in groupby(wave.ask))
    return " and ".join(model if count == 1 else f"{model} ×{count}" for model, count in counts)


def _percent(estimate: Estimate) -> str:
    return f"{100 * estimate.value:.1f} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"
