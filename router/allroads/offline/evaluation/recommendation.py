"""Which way to serve: the cheapest whose loss stays within a limit, and how sure the recording makes that.

The best of several on the same requests looks better than it is. So every range is widened to hold for all
the candidates at once, and the whole choice is also made on one half and measured on the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from allroads.offline.recording.marking import Basis, LabelSources
from allroads.offline.report.model import Advice, HeldOut, Option, OptionKind, Verdict
from allroads.offline.statistics import Estimate

_FEWEST_REQUESTS = 30
# A choice whose loss could pass the limit by more than this is only a guess.
_MOST_DOUBT = 0.05
# A loss that is known no better than this, either way, is no reason to turn an option down.
_WIDEST_MARGIN = 0.1
# A policy that lacked replies on more of the requests was not really measured.
_MOST_LACKING = 0.05
_HALVINGS = 50
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class StrategyResults:
    """One model or policy, request by request."""

    name: str
    kind: OptionKind
    served: Any
    """Quality and dollars."""
    lacked: Any
    """Whether it asked for a reply that was not recorded."""
    is_real: bool = True
    """False for a stand-in that says too little of the policy to recommend it."""

    def among(self, requests: Sequence[int]) -> "StrategyResults":
        return StrategyResults(
            self.name, self.kind, self.served[requests], self.lacked[requests], self.is_real
        )


class _Ranges(NamedTuple):
    """One for each entry."""

    value: Any
    margin: Any

    def estimate(self, index: int, least: float = -np.inf) -> Estimate | None:
        value, margin = float(self.value[index]), float(self.margin[index])
        return (
            None if np.isnan(value) else Estimate(value, max(least, value - margin), min(1.0, value + margin))
        )


def _ranges(parts: Any, wholes: Any, z: float, unseen: float = 0) -> _Ranges:
    """Of each row of `parts` as a share of `wholes`. `unseen` imagines so many whole parts either way."""
    total = wholes.sum() or np.nan
    value = parts.sum(axis=1) / total
    scatter = np.square(parts - np.nan_to_num(value)[:, None] * wholes).sum(axis=1)
    return _Ranges(value, z * np.sqrt(scatter + unseen) / total)


class _Contest:
    def __init__(self, entries: Sequence[StrategyResults], graded: Any, limit: float) -> None:
        qualities, usd = np.transpose([each.served for each in entries], (2, 0, 1))
        self.lost, self._saved = qualities[-1] - qualities, usd[-1] - usd
        self._large_usd, self._graded, self._limit = usd[-1], graded, limit + _ROUNDING
        self.can_win = np.array([each.is_real and each.lacked.mean() <= _MOST_LACKING for each in entries])
        # Bonferroni's correction. The large model is the yardstick, and has no range.
        self._z = NormalDist().inv_cdf(1 - 0.025 / max(1, self.can_win.sum() - 1))

    def measure(self, part: Any = slice(None)) -> tuple[_Ranges, _Ranges]:
        """Savings and losses. A few requests that lose nothing do not show that none will."""
        loss = _ranges(self.lost[:, part], self._graded[part], self._z, unseen=self._z**2)
        loss.margin[-1] = 0
        return _ranges(self._saved[:, part], self._large_usd[part], self._z), loss

    def winner(self, saving: _Ranges, loss: _Ranges) -> int:
        """The cheapest that is sure to keep the limit, else that kept it here, else the large model."""
        pays = self.can_win & (saving.value - saving.margin > _ROUNDING)
        for highest in loss.value + loss.margin, loss.value:
            if (fit := pays & (highest <= self._limit)).any():
                return int(np.where(fit, saving.value, -np.inf).argmax())
        return len(pays) - 1

    def held_out(self) -> HeldOut:
        rng, size = np.random.default_rng(0), len(self._graded)
        saved = lost = 0.0
        for _ in range(_HALVINGS):
            halves = np.array_split(rng.permutation(size), 2)
            for chosen_on, other in halves, halves[::-1]:
                winner = self.winner(*self.measure(chosen_on))
                saved += self._saved[winner, other].sum()
                lost += self.lost[winner, other].sum()
        return HeldOut(
            float(saved / _HALVINGS / self._large_usd.sum()), float(lost / _HALVINGS / self._graded.sum())
        )


def recommend(
    entries: Sequence[StrategyResults],
    graded: Any,
    evidence: LabelSources,
    max_loss: float,
    *,
    is_in_dollars: bool,
) -> Advice:
    """The last entry is the large model. A request that is not `graded` counts for cost alone."""
    contest, count = _Contest(entries, graded, max_loss), int(graded.sum())
    saving, loss = contest.measure()
    # With no labels, nothing can be found better than the large model.
    is_labelled = evidence.requests[Basis.LABELS] or evidence.requests[Basis.GOLD]
    options = [
        Option(
            entry.name,
            entry.kind,
            saving.estimate(index),
            loss.estimate(index, least=-1 if is_labelled else 0),
            worse=float((contest.lost[index] > 0).sum() / max(1, count)),
            better=float((contest.lost[index] < 0).sum() / max(1, count)),
            is_candidate=bool(contest.can_win[index]),
        )
        for index, entry in enumerate(entries)
    ]
    choice = options[contest.winner(saving, loss)]
    is_vague = choice.kind == "large" and any(
        is_open(option, max_loss) and margin > _WIDEST_MARGIN
        for option, margin in zip(options, loss.margin, strict=True)
    )
    is_possible = count >= _FEWEST_REQUESTS and choice.saving is not None and not is_vague
    return Advice(
        verdict=_verdict(choice, max_loss, is_possible=is_possible),
        choice=choice if is_possible else None,
        max_loss=max_loss,
        options=options,
        held_out=contest.held_out() if is_possible else None,
        requests=len(graded),
        rests_on={basis.value: evidence.requests[basis] for basis in Basis},
        large_usd_per_1000=1000 * float(entries[-1].served[:, 1].mean()) if is_in_dollars else None,
    )


def keeps(limit: float, loss: float) -> bool:
    return loss <= limit + _ROUNDING


def is_open(option: Option, limit: float) -> bool:
    """Whether more requests could still show it to save, and to keep the limit."""
    saving, loss = option.saving, option.loss
    return bool(option.is_candidate and saving and loss and saving.high > 0 and keeps(limit, loss.low))


def _verdict(choice: Option, limit: float, *, is_possible: bool) -> Verdict:
    if choice.saving is None:
        return "no_prices"
    if not (is_possible and choice.loss and keeps(limit + _MOST_DOUBT, choice.loss.high)):
        return "too_few"
    if choice.kind == "large":
        return "keep"
    return "use" if keeps(limit, choice.loss.high) else "try"
