"""Everything that `eval` measures on a recording."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np

from allroads.errors import InputError
from allroads.offline import statistics
from allroads.offline.evaluation.caveats import of_policy, of_recording
from allroads.offline.evaluation.contenders import Contender
from allroads.offline.evaluation.cost import Served, followed_by, lowest, oracle
from allroads.offline.evaluation.predictions import Yardstick, calibration
from allroads.offline.recording.format import FeedbackKind, RecordedRequest, SelfReport, pool_of
from allroads.offline.recording.marking import LabelSources, Marking
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.engine import replay
from allroads.offline.report.model import Curve, Intervention, Report
from allroads.research.ablations import MarkedScore, Methods, RowScorer

PERCENTS = (5, 10, 15, 100)
_PROTOCOLS = ("served", "separate")


class Evaluation:
    def __init__(self, lineup: PricedRecording, methods: Methods, advance: Callable[[], None]) -> None:
        """`advance` is called once for each request, and once more for each request under each policy."""
        self._lineup, rows = lineup, lineup.rows
        self._advance = advance
        self._markings = [Marking(row, methods.comparing) for row in rows]
        if not any(marking.can_grade for marking in self._markings):
            raise InputError(
                "nothing can be graded: there are no labels or gold answers, and the large model's replies "
                "state no answer. For a format of your own, give a policy with `answer_pattern`."
            )
        self._yardstick = Yardstick(lineup, self._markings)
        self._marks: dict[str, dict[str, list[MarkedScore]]] = defaultdict(lambda: defaultdict(list))
        self._after_sampling: list[Served] = []
        self._confidences: list[float] = []
        replies = [reply for row in rows for reply in row.small]
        reported = [
            kind for kind in get_args(SelfReport) if any(getattr(r, kind) is not None for r in replies)
        ]
        for row, marking in zip(rows, self._markings, strict=True):
            self._score(row, marking, RowScorer(row, marking, methods, reported))
            advance()

    def _score(self, row: RecordedRequest, marking: Marking, scorer: RowScorer) -> None:
        for section, name, mark in scorer.marks():
            if marking.can_grade:
                self._marks[section][name].append(mark)
            if (section, name) == ("served", "pathweight"):
                quality = marking.quality(scorer.served) if scorer.served else 0
                self._after_sampling.append(Served(quality, sum(self._lineup.usd(row, r) for r in row.small)))
                self._confidences.append(mark.confidence)

    def report(
        self,
        name: str,
        contenders: Sequence[Contender],
        prices_from: str | None,
        notes: Sequence[str],
        max_loss: float,
    ) -> Report:
        lineup, rows, yardstick = self._lineup, self._lineup.rows, self._yardstick
        runs = {each.name: replay(lineup, each.settings, each.judge, self._advance) for each in contenders}
        qualities = {
            section: {k: calibration(m) for k, m in marks.items()} for section, marks in self._marks.items()
        }
        calibrated = {"policy": yardstick.reported(next(iter(runs.values())))}
        calibrated |= {method: self._marks["served"][method] for method in ("pathweight", "vote", "fused")}
        caveats = [*notes, *lineup.notes, *of_recording(rows, yardstick.alone)]
        for each in contenders:
            caveats += of_policy(each, lineup, runs[each.name])
        evidence, entries = LabelSources(self._markings), yardstick.entries(contenders, runs)
        alone = {model: yardstick.standing(strategy) for model, strategy in yardstick.alone.items()}
        return Report(
            recording=name,
            questions=len(rows),
            without_gold=sum(row.gold is None for row in rows),
            ungraded=evidence.unmarked,
            evidence=evidence,
            small_models=pool_of(rows),
            middle_models=lineup.ladder,
            best_small_model=yardstick.best_small,
            large_model=rows[0].large[0].model,
            samples=max(len(row.small) for row in rows),
            price_ratio=lineup.ratio,
            prices_from=prices_from,
            caveats=caveats,
            recommendation=yardstick.advice(entries, max_loss, range(len(rows))),
            policies=[yardstick.prediction(each, runs[each.name]) for each in contenders],
            baselines={
                "always_small": alone[yardstick.best_small],
                "always_large": yardstick.standing(yardstick.large),
                "oracle": yardstick.standing(oracle(lineup, self._markings)),
            },
            alone=alone,
            tags=yardstick.tags(entries, max_loss),
            cascade_curve=self._curve(),
            scores={section: found for section, found in qualities.items() if section in _PROTOCOLS},
            reliability={
                k: statistics.reliability(*zip(*m, strict=True)) for k, m in calibrated.items() if m
            },
            interventions=self._interventions(),
            ablations={section: found for section, found in qualities.items() if section not in _PROTOCOLS},
        )

    def _for_lowest(self, percent: float, second: Sequence[Served]) -> Any:
        return followed_by(self._after_sampling, second, lowest(self._confidences, percent / 100))

    def _curve(self) -> Curve:
        strategies = (self._for_lowest(percent, self._yardstick.large) for percent in range(0, 101, 5))
        places = map(self._yardstick.costs.place, strategies)
        return [(cost if self._lineup.is_priced else None, quality) for cost, quality in places]

    def _reflections(self, kind: FeedbackKind) -> list[Served]:
        """As in service, a reflection with no answer is paid for, and the first answer stands."""
        found = []
        for row, marking, before in zip(self._lineup.rows, self._markings, self._after_sampling, strict=True):
            reply = row.reflections.get(kind)
            quality = marking.quality(reply) if reply and marking.has_answer(reply) else before.quality
            found.append(Served(quality, self._lineup.usd(row, reply) if reply else 0))
        return found

    def _interventions(self) -> dict[str, Intervention]:
        rows, standing = self._lineup.rows, self._yardstick.standing
        kinds = [kind for kind in get_args(FeedbackKind) if any(kind in row.reflections for row in rows)]
        seconds = {f"reflect_{kind}": self._reflections(kind) for kind in kinds}
        found, base = {}, standing(self._after_sampling)
        for name, second in (seconds | {"escalate": self._yardstick.large}).items():
            points = {percent: standing(self._for_lowest(percent, second)) for percent in PERCENTS}
            change = np.subtract(second, self._after_sampling)[:, 0]
            found[name] = Intervention(base, points, fixed=int(sum(change > 0)), broken=int(sum(change < 0)))
        return found
