"""A replayed policy's figures, beside those of each model alone."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from allroads.offline import statistics
from allroads.offline.evaluation.contenders import Contender
from allroads.offline.evaluation.cost import CostModel, Served, each_alone
from allroads.offline.evaluation.recommendation import StrategyResults, recommend
from allroads.offline.recording.marking import LabelSources, Marking
from allroads.offline.recording.pricing import PricedRecording
from allroads.offline.replay.engine import ReplayResult
from allroads.offline.report.model import Advice, BestMix, Prediction, Quality, Standing, Tag
from allroads.offline.statistics import Estimate
from allroads.research.ablations import MarkedScore


class Yardstick:
    """Measures any strategy on one recording."""

    def __init__(self, lineup: PricedRecording, markings: Sequence[Marking]) -> None:
        self._lineup = lineup
        self._markings = markings
        self._graded = np.array([marking.can_grade for marking in markings])
        self.alone = each_alone(lineup, markings)
        *cheaper, self._large_name = self.alone
        self.large = self.alone[self._large_name]
        self.costs = CostModel(self.large, self._graded)
        small = [model for model in cheaper if model not in lineup.ladder]
        self.best_small = max(small, key=lambda model: self.costs.place(self.alone[model])[1])

    def standing(self, strategy: ArrayLike, among: Sequence[int] | None = None) -> Standing:
        """`among` picks some of the requests."""
        part = slice(None) if among is None else among
        served, costs = (
            np.asarray(strategy)[part],
            CostModel(np.asarray(self.large)[part], self._graded[part]),
        )
        usd = 1000 * float(served[:, 1].mean()) if self._lineup.is_in_dollars else None
        return Standing(costs.quality(served), costs.cost(served), usd)

    def reported(self, run: Sequence[ReplayResult]) -> list[MarkedScore]:
        """The confidences that clients would get, each with whether its answer was right."""
        return [
            MarkedScore(each.leader is not None and marking.right(each.leader), each.confidence)
            for each, marking in zip(run, self._markings, strict=True)
            if each.confidence is not None and marking.can_grade
        ]

    def prediction(self, contender: Contender, run: Sequence[ReplayResult]) -> Prediction:
        strategy, costs = self._strategy(run), self.costs
        own, large = self.standing(strategy), self.standing(self.large)
        cost, usd = own.cost, own.usd_per_1000
        mix = costs.best_mix(cost.value, self.alone) if cost else None
        two = {model: self.alone[model] for model in (self.best_small, self._large_name)}
        return Prediction(
            own.accuracy,
            cost,
            usd,
            contender.name,
            contender.replaced,
            is_tuned=contender.settings.tuned is not None,
            ranks=contender.ranks,
            saving=cost and Estimate(1 - cost.value, 1 - cost.high, 1 - cost.low),
            saved_usd_per_1000=None
            if usd is None or large.usd_per_1000 is None
            else large.usd_per_1000 - usd,
            best_mix=BestMix(mix.shares, mix.quality, mix.cost) if mix else None,
            gain_over_best_mix=cost and costs.gain_over_best_mix(strategy, self.alone),
            gain_over_coin_toss=cost and costs.gain_over_best_mix(strategy, two),
            break_even_price_ratio=self._break_even(run),
            calls_per_request=sum(each.calls for each in run) / len(run),
            samples_per_request=sum(each.samples for each in run) / len(run),
            escalated=sum(each.escalated for each in run) / len(run),
            climbed=sum(each.climbed for each in run) / len(run),
            reflected=sum(each.reflected for each in run) / len(run),
            unchecked=sum(each.unchecked for each in run) / len(run),
            served_by=self._served_by(run),
            confidence=calibration(self.reported(run)),
        )

    def entries(
        self, contenders: Sequence[Contender], runs: Mapping[str, Sequence[ReplayResult]]
    ) -> list[StrategyResults]:
        """The policies, and then each model alone."""
        policies = [
            StrategyResults(
                each.name,
                "policy",
                np.asarray(self._strategy(runs[each.name])),
                np.array([replayed.ran_out or bool(replayed.lacking) for replayed in runs[each.name]]),
                each.draws_and_scores_as_served,
            )
            for each in contenders
        ]
        never = np.zeros(len(self.large), dtype=bool)
        return policies + [
            StrategyResults(name, "large" if name == self._large_name else "model", np.asarray(served), never)
            for name, served in self.alone.items()
        ]

    def advice(self, entries: Sequence[StrategyResults], max_loss: float, among: Sequence[int]) -> Advice:
        return recommend(
            [each.among(among) for each in entries],
            self._graded[among].astype(float),
            LabelSources(self._markings[index] for index in among),
            max_loss,
            is_in_dollars=self._lineup.is_in_dollars,
        )

    def tags(self, entries: Sequence[StrategyResults], max_loss: float) -> list[Tag]:
        """The largest first. There are none if no request has a tag."""
        members: dict[str | None, list[int]] = defaultdict(list)
        for index, row in enumerate(self._lineup.rows):
            members[row.tag].append(index)
        if not any(members):
            return []
        return [
            Tag(
                tag,
                len(among),
                {each.name: self.standing(each.served, among) for each in entries if each.kind == "policy"},
                self.standing(self.large, among),
                self.advice(entries, max_loss, among),
            )
            for tag, among in sorted(members.items(), key=lambda member: -len(member[1]))
        ]

    def _strategy(self, run: Sequence[ReplayResult]) -> list[Served]:
        return [
            Served(marking.quality(each.reply) if each.reply else 0, each.usd)
            for each, marking in zip(run, self._markings, strict=True)
        ]

    def _served_by(self, run: Sequence[ReplayResult]) -> dict[str, float]:
        counts = Counter(
            self._large_name if each.reply is row.large[0] else each.served_by or "no model"
            for each, row in zip(run, self._lineup.rows, strict=True)
        )
        return {model: count / len(run) for model, count in counts.most_common()}

    def _break_even(self, run: Sequence[ReplayResult]) -> float | None:
        always_large = sum(row.tokens(row.large[0]) for row in self._lineup.rows)
        saved = always_large - sum(each.large_tokens for each in run)
        if saved <= 0 or any(each.climbed for each in run):
            return None
        return sum(each.small_tokens for each in run) / saved


def calibration(marks: Sequence[MarkedScore]) -> Quality:
    columns = [mark.right for mark in marks], [mark.confidence for mark in marks]
    metrics = statistics.auroc, statistics.brier, statistics.ece
    return Quality(len(marks), *(statistics.estimate(metric, *columns) for metric in metrics))
