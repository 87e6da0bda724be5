"""Everything that `eval` measures on a recording."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from allroads.config.models import ModelSettings
from allroads.errors import InputError
from allroads.evaluation import statistics
from allroads.evaluation.ablations import Mark, Methods, RowScorer
from allroads.evaluation.caveats import of_policy, of_recording
from allroads.evaluation.cost import CostModel, Served, followed_by, lowest
from allroads.evaluation.replay import Replayed, replay
from allroads.evaluation.report.model import Curve, Intervention, Prediction, Quality, Report
from allroads.policy.settings import PolicySettings
from allroads.recording.format import FeedbackKind, Reply, Row, SelfReport, pool_of
from allroads.recording.marking import Marking

PERCENTS = (5, 10, 15, 100)
_PROTOCOLS = ("served", "separate")
_USUAL_PRICE_RATIO = 20.0


def price_ratio_for(policy: PolicySettings, given: float | None) -> float:
    if given is None:
        return policy.tuned.price_ratio if policy.tuned else _USUAL_PRICE_RATIO
    if not 0 < given <= 1e6:
        raise InputError(
            "--price-ratio is the large model's price over the small one's: above 0, up to a million"
        )
    return given


class Evaluation:
    def __init__(
        self, rows: Sequence[Row], price_ratio: float, methods: Methods, advance: Callable[[], None]
    ) -> None:
        """`advance` is called once for each question, and once more for each question under each policy."""
        self._rows = rows
        self._price_ratio = price_ratio
        self._advance = advance
        self._markings = [Marking(row, methods.comparing) for row in rows]
        self._graded = [marking.can_grade for marking in self._markings]
        if not any(self._graded):
            raise InputError(
                "nothing can be graded: there are no gold answers, and the large model's replies state no "
                "answer. For a format of your own, give a policy with `answer_pattern`."
            )
        self._large = [
            Served(marking.right(row.large[0]), price_ratio * row.tokens(row.large[0]))
            for row, marking in zip(rows, self._markings, strict=True)
        ]
        self._cost_model = CostModel(self._large, self._graded)
        self._marks: dict[str, dict[str, list[Mark]]] = defaultdict(lambda: defaultdict(list))
        self._after_sampling: list[Served] = []
        self._confidences: list[float] = []
        replies = [reply for row in rows for reply in row.small]
        reported = [
            kind for kind in get_args(SelfReport) if any(getattr(r, kind) is not None for r in replies)
        ]
        for row, marking in zip(rows, self._markings, strict=True):
            self._score(row, marking, RowScorer(row, marking, methods, reported))
            advance()

    def _score(self, row: Row, marking: Marking, scorer: RowScorer) -> None:
        for section, name, mark in scorer.marks():
            if marking.can_grade:
                self._marks[section][name].append(mark)
            if (section, name) == ("served", "pathweight"):
                self._after_sampling.append(Served(mark.right, sum(map(row.tokens, row.small))))
                self._confidences.append(mark.confidence)

    def report(
        self, name: str, policies: Mapping[str, PolicySettings], judge: ModelSettings | None
    ) -> Report:
        rows, cost_model = self._rows, self._cost_model
        alone = {model: self._alone(model) for model in pool_of(rows)}
        best = max(alone, key=lambda model: cost_model.place(alone[model])[1])
        runs = {label: replay(rows, policy, judge, self._advance) for label, policy in policies.items()}
        qualities = {
            section: {k: _quality(m) for k, m in marks.items()} for section, marks in self._marks.items()
        }
        calibrated = {"policy": self._reported(next(iter(runs.values())))}
        calibrated |= {method: self._marks["served"][method] for method in ("pathweight", "vote", "fused")}
        first = self._alone(rows[0].small[0].model)
        caveats = of_recording(rows)
        for label, policy in policies.items():
            caveats += of_policy(label, policy, rows, runs[label], self._price_ratio)
        return Report(
            recording=name,
            questions=len(rows),
            without_gold=sum(row.gold is None for row in rows),
            ungraded=self._graded.count(False),
            small_models=pool_of(rows),
            best_small_model=best,
            large_model=rows[0].large[0].model,
            samples=max(len(row.small) for row in rows),
            price_ratio=self._price_ratio,
            caveats=caveats,
            policies=[self._prediction(label, run, alone[best]) for label, run in runs.items()],
            baselines={
                "always_small": cost_model.point(alone[best]),
                "always_large": cost_model.point(self._large),
                "oracle": cost_model.point(
                    followed_by(first, self._large, np.subtract(self._large, first)[:, 0] > 0)
                ),
            },
            cascade_curve=self._curve(),
            scores={section: found for section, found in qualities.items() if section in _PROTOCOLS},
            reliability={
                k: statistics.reliability(*zip(*m, strict=True)) for k, m in calibrated.items() if m
            },
            interventions=self._interventions(),
            ablations={section: found for section, found in qualities.items() if section not in _PROTOCOLS},
        )

    def _alone(self, model: str) -> list[Served]:
        replies = (next((r for r in row.small if r.model == model), row.small[0]) for row in self._rows)
        return [self._small_call(index, reply) for index, reply in enumerate(replies)]

    def _small_call(self, index: int, reply: Reply) -> Served:
        return Served(self._markings[index].right(reply), self._rows[index].tokens(reply))

    def _reported(self, run: Sequence[Replayed]) -> list[Mark]:
        return [
            Mark(each.leader is not None and marking.right(each.leader), each.confidence)
            for each, marking in zip(run, self._markings, strict=True)
            if each.confidence is not None and marking.can_grade
        ]

    def _prediction(self, name: str, run: Sequence[Replayed], always_small: list[Served]) -> Prediction:
        strategy = [
            Served(
                each.reply is not None and marking.right(each.reply),
                each.small_tokens + self._price_ratio * each.large_tokens,
            )
            for each, marking in zip(run, self._markings, strict=True)
        ]
        point = self._cost_model.point(strategy)
        saved = sum(row.tokens(row.large[0]) for row in self._rows) - sum(each.large_tokens for each in run)
        return Prediction(
            point.accuracy,
            point.cost,
            name,
            gain_over_coin_toss=self._cost_model.gain_over_best_mix(
                strategy, {"small": always_small, "large": self._large}
            ),
            break_even_price_ratio=sum(each.small_tokens for each in run) / saved if saved > 0 else None,
            samples_per_request=sum(each.samples for each in run) / len(run),
            escalated=sum(each.escalated for each in run) / len(run),
            reflected=sum(each.reflected for each in run) / len(run),
            confidence=_quality(self._reported(run)),
        )

    def _for_lowest(self, percent: float, second: Sequence[Served]) -> Any:
        return followed_by(self._after_sampling, second, lowest(self._confidences, percent / 100))

    def _curve(self) -> Curve:
        return [
            self._cost_model.place(self._for_lowest(percent, self._large)) for percent in range(0, 101, 5)
        ]

    def _reflections(self, kind: FeedbackKind) -> list[Served]:
        """As in service, a reflection with no answer is paid for, and the first answer stands."""
        found = []
        for index, (row, before) in enumerate(zip(self._rows, self._after_sampling, strict=True)):
            reply = row.reflections.get(kind)
            after = self._small_call(index, reply) if reply else Served(0, 0)
            found.append(
                after
                if reply and self._markings[index].has_answer(reply)
                else after._replace(quality=before.quality)
            )
        return found

    def _interventions(self) -> dict[str, Intervention]:
        kinds = [
            kind for kind in get_args(FeedbackKind) if any(kind in row.reflections for row in self._rows)
        ]
        seconds = {f"reflect_{kind}": self._reflections(kind) for kind in kinds} | {"escalate": self._large}
        found, base = {}, self._cost_model.point(self._after_sampling)
        for name, second in seconds.items():
            points = {
                percent: self._cost_model.point(self._for_lowest(percent, second)) for percent in PERCENTS
            }
            change = np.subtract(second, self._after_sampling)[:, 0]
            found[name] = Intervention(base, points, fixed=int(sum(change > 0)), broken=int(sum(change < 0)))
        return found


def _quality(marks: Sequence[Mark]) -> Quality:
    columns = [mark.right for mark in marks], [mark.confidence for mark in marks]
    metrics = statistics.auroc, statistics.brier, statistics.ece
    return Quality(len(marks), *(statistics.estimate(metric, *columns) for metric in metrics))
