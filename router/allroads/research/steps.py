"""Measures step scorers on chains whose first wrong step is labelled. Start at `evaluate_steps`.

The scorers run with the code that the proxy uses. The result is shown as tables or JSON.
"""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mode
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, model_validator

from allroads.confidence.assessor import Assessor
from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Assessment, Sample
from allroads.confidence.scoring.stepwise import StepScorer, StepScorerName, step_scorer
from allroads.confidence.scoring.stepwise.chain_graphs import Consensus
from allroads.confidence.scoring.stepwise.gibs import fingerprint, load_head
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError, require_extra
from allroads.files import parse_json, read_json_lines
from allroads.offline import Track, statistics
from allroads.offline.recording.format import Label
from allroads.offline.report.page import Glossary, Page, with_interval
from allroads.offline.statistics import Estimate
from allroads.research.paper_tables import AUROC_MEANING, ECE_MEANING
from allroads.schema import Json, Settings, validate
from allroads.tables import Table


class LabelledChain(BaseModel):
    """One line of the file: a chain of reasoning steps with its label, and other replies to the question."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: Label = None
    question: str = Field(min_length=1)
    gold: Label = None
    steps: tuple[str, ...] = Field(min_length=1)
    first_error: int | None = Field(ge=0)
    """Counted from 0. None for a correct chain. The steps after it have no label."""
    others: tuple[str, ...]

    @model_validator(mode="after")
    def _check_first_error_in_range(self) -> Self:
        if self.first_error is not None and self.first_error >= len(self.steps):
            raise ValueError(f"first_error counts from 0, so it should be below {len(self.steps)}")
        return self

    @property
    def truths(self) -> list[bool]:
        """Whether each labelled step is right."""
        return [True] * len(self.steps) if self.first_error is None else [True] * self.first_error + [False]

    def samples(self) -> list[Sample]:
        """The labelled chain comes first."""
        return [Sample(steps=self.steps), *map(Sample, self.others)]


def is_steps_file(path: Path) -> bool:
    """Whether the file holds labelled steps and not a recording, judging by its first line."""
    for where, line in read_json_lines(path):
        first = parse_json(line, where)
        keys = first.keys() if isinstance(first, dict) else set()
        return "small" not in keys and bool(keys & {"steps", "first_error"})
    return False


def read_chains(path: Path) -> list[LabelledChain]:
    chains = [
        validate(LabelledChain, parse_json(line, where), where) for where, line in read_json_lines(path)
    ]
    if not chains:
        raise InputError(f"{path} holds no chains")
    return chains


COVERAGE = 0.8
_RESAMPLES = 300
_GLOSSARY = Glossary(
    "Terms",
    "How well each step scorer finds the first wrong step of a chain. These are your file's chains, so the "
    "figures neither confirm nor refute the paper on stepwise confidence.",
    {
        "nibs": "Our own scorer, with weights fitted to labelled errors. It is not the paper's NIBS.",
        "nibs-cosine, nibs-nli": "The paper's NIBS: how alike a step is to those of the other chains.",
        "gibs": "The paper's trained network. Ours also sees agreement, unless trained without it.",
        "AUROC": AUROC_MEANING.format("step"),
        "AUCPR": "The mean share of wrong steps among those flagged, over every cut-off. 100 is perfect.",
        "Accuracy at 80%": "The share of right steps among the 80% with the highest scores.",
        "ECE": ECE_MEANING,
    },
)


@dataclass(frozen=True, slots=True)
class ScoredChain:
    """A labelled chain, with a scorer's confidence in each step and the step that it suspects."""

    chain: LabelledChain
    confidences: Sequence[float] | None
    """None when there was no other chain to compare with."""
    suspect: int | None


@dataclass(frozen=True, slots=True)
class StepMetrics:
    """One scorer's metrics, as shares or None. Those of steps cover the wrong chains that got scores."""

    scored: float
    auroc: Estimate | None
    aucpr: float | None
    """With the wrong step as the class to be found."""
    accuracy_at_80: float | None
    ece: float | None
    auroc_all_chains: float | None
    ece_all_chains: float | None
    first_error: Estimate | None
    """The share of wrong chains whose first error it named. A chain with no score is a miss."""
    false_alarms: Estimate | None


def accuracy_at(coverage: float, truths: ArrayLike, scores: ArrayLike) -> float:
    """The share of right steps among the most confident. Steps tied at the cut are kept in equal part."""
    _, level, counts = np.unique(np.negative(scores), return_inverse=True, return_counts=True)
    kept = np.clip((coverage * counts.sum() - (counts.cumsum() - counts)) / counts, 0, 1)
    return float(np.average(np.asarray(truths), weights=kept[level]))


def _truths_and_scores(results: Sequence[ScoredChain]) -> tuple[Any, Any]:
    """Truths and scores of the steps up to and including each first error."""
    pairs = [pair for r in results for pair in zip(r.chain.truths, r.confidences or (), strict=False)]
    return np.array([truth for truth, _ in pairs], dtype=bool), np.array([score for _, score in pairs])


def _auroc(results: Sequence[ScoredChain]) -> Estimate | None:
    """AUROC of the steps. Its interval resamples whole questions, since their steps are not independent."""
    by_question: dict[str, list[ScoredChain]] = {}
    for result in results:
        by_question.setdefault(result.chain.question, []).append(result)
    groups = [_truths_and_scores(group) for group in by_question.values()]

    def auroc_of_questions(chosen: Any) -> Any:
        truths, scores = zip(*(groups[int(index)] for index in chosen), strict=True)
        return statistics.auroc(np.concatenate(truths), np.concatenate(scores))

    return statistics.estimate(
        lambda rows: np.apply_along_axis(auroc_of_questions, -1, rows),
        range(len(groups)),
        resamples=_RESAMPLES,
    )


def measure(results: Sequence[ScoredChain]) -> StepMetrics:
    """The metrics of one scorer's results."""
    # sklearn is imported late: it is slow to load, and `eval` on a recording does not need it.
    from sklearn.metrics import average_precision_score

    wrong = [result for result in results if result.chain.first_error is not None]
    correct = [result for result in results if result.chain.first_error is None]
    truths, scores = _truths_and_scores(wrong)
    all_truths, all_scores = _truths_and_scores(results)
    some, both_kinds = len(truths) > 0, len(set(all_truths)) == 2
    return StepMetrics(
        scored=sum(result.confidences is not None for result in results) / len(results),
        auroc=_auroc([result for result in wrong if result.confidences]),
        aucpr=float(average_precision_score(~truths, -scores)) if some else None,
        accuracy_at_80=accuracy_at(COVERAGE, truths, scores) if some else None,
        ece=float(statistics.ece(truths, scores)) if some else None,
        auroc_all_chains=float(statistics.auroc(all_truths, all_scores)) if both_kinds else None,
        ece_all_chains=float(statistics.ece(all_truths, all_scores)) if len(all_truths) else None,
        first_error=statistics.estimate(statistics.mean, [r.suspect == r.chain.first_error for r in wrong]),
        false_alarms=statistics.estimate(statistics.mean, [r.suspect is not None for r in correct]),
    )


@dataclass(frozen=True, slots=True)
class StepMethod:
    """A scorer, the chains that it compares with, and its metrics."""

    scorer: str
    consensus: str | None
    """None for a baseline."""
    figures: StepMetrics

    @property
    def label(self) -> str:
        return (
            self.scorer if self.consensus in {None, "leading"} else f"{self.scorer}, {self.consensus} chains"
        )


@dataclass(frozen=True, slots=True)
class StepReport:
    """The results of all scorers on one file."""

    wrong_chains: int
    correct_chains: int
    left_out: int
    """Chains whose question a GIBS head was trained on."""
    methods: list[StepMethod]

    def to_json(self) -> Json:
        return asdict(self)

    def page(self, title: str) -> Page:
        return Page(title, [_GLOSSARY, *self.tables])

    @property
    def tables(self) -> list[Table]:
        notes = ["Steps count up to and including the first error. AUCPR is for finding the wrong step."]
        if self.left_out:
            notes.append(
                f"Left out of every row: {self.left_out} chains whose questions GIBS was trained on."
            )
        if any(method.consensus == "correct" for method in self.methods):
            notes.append("Correct chains are picked by the gold answer, which a proxy does not have.")
        return [
            Table(
                f"Step scores on {self.wrong_chains} wrong chains",
                ["Scorer", "AUROC", "AUCPR", "Accuracy at 80%", "ECE", "First error named"],
                self._rows("auroc", "aucpr", "accuracy_at_80", "ece", "first_error"),
                " ".join([*notes, "Figures are percentages, with 95% intervals in brackets."]),
            ),
            Table(
                f"With the {self.correct_chains} correct chains too",
                ["Scorer", "AUROC", "ECE", "False alarms", "Chains scored"],
                self._rows("auroc_all_chains", "ece_all_chains", "false_alarms", "scored"),
                "A false alarm is a suspect step in a correct chain. A chain with none to compare with has "
                "no score: its steps are not counted, and its first error counts as missed.",
            ),
        ]

    def _rows(self, *names: str) -> list[list[str]]:
        return [
            [m.label, *(_format_figure(getattr(m.figures, name)) for name in names)] for m in self.methods
        ]


def _format_figure(figure: Estimate | float | None) -> str:
    return f"{100 * figure:.1f}" if isinstance(figure, float) else with_interval(figure)


_ConsensusSource = Literal["leading", "correct", "all"]


class _StepOptions(Settings):
    step_scorer: StepScorerName = "nibs"
    consensus: _ConsensusSource = "leading"


def evaluate_steps(
    path: Path,
    *,
    scorers: Sequence[str] = ("nibs",),
    consensus: Sequence[str] = ("leading",),
    weights: Sequence[Path] = (),
    limit: int | None = None,
    track: Track = lambda items, _: items,
) -> StepReport:
    """Measures each scorer on a file of labelled steps.

    Each file in `weights` adds a GIBS scorer. If any is given, the shipped weights are not used.
    """
    require_extra("steps", "sklearn", "Evaluating a file of labelled steps")
    names = [validate(_StepOptions, {"step_scorer": name}, "--step-scorer").step_scorer for name in scorers]
    sources = [validate(_StepOptions, {"consensus": name}, "--consensus").consensus for name in consensus]
    everything = read_chains(path)
    if "correct" in sources and any(chain.gold is None for chain in everything):
        raise InputError(f"--consensus correct needs a gold answer on every line of {path}")

    heads: list[Path | None] = list(weights) or [None] * ("gibs" in names)
    built: dict[str, StepScorer] = {name: step_scorer(name) for name in names if name != "gibs"}
    built |= {f"gibs ({file})" if file else "gibs": step_scorer("gibs", file) for file in heads}
    trained_on = {mark for file in heads for mark in load_head(file).description.questions}
    chains = [chain for chain in everything if fingerprint(chain.question) not in trained_on]
    if not chains:
        raise InputError(f"GIBS was trained on every question in {path}. Test it on other questions.")
    left_out = len(everything) - len(chains)
    if limit and limit < len(chains):
        chains = random.Random(0).sample(chains, limit)

    results: dict[tuple[str, str | None], list[ScoredChain]] = {}
    for chain in track(chains, "Scoring steps"):
        assessment = Assessor(RequestView(chain.question), ScoringSettings()).assess(chain.samples())
        for source in dict.fromkeys(sources):
            reference = Consensus(chain.question, assessment, _consensus_members(source, chain, assessment))
            for name, score in built.items():
                found = score(reference, 0) if reference.peers(0) else (None, None)
                results.setdefault((name, source), []).append(ScoredChain(chain, *found))
    results |= {(name, None): scored for name, scored in _score_by_baselines(chains).items()}

    wrong = sum(chain.first_error is not None for chain in chains)
    methods = [StepMethod(name, source, measure(scored)) for (name, source), scored in results.items()]
    return StepReport(wrong, len(chains) - wrong, left_out, methods)


def _consensus_members(
    source: _ConsensusSource, chain: LabelledChain, assessment: Assessment
) -> Sequence[int] | None:
    """The chains that form the consensus. None stands for the default: those with the leading answer."""
    if source == "leading":
        return None
    if source == "all":
        return range(len(assessment.chains))
    comparison = Comparison(RequestView(chain.question))
    return [
        index for index, sample in enumerate(chain.samples()) if comparison.is_right(sample, chain.gold or "")
    ]


def _score_by_baselines(chains: Sequence[LabelledChain]) -> dict[str, list[ScoredChain]]:
    """Two scorers that never read the text. "position" suspects the step at which errors are most common."""
    rng = random.Random(0)
    usual = mode([chain.first_error for chain in chains if chain.first_error is not None] or [0])
    sizes = [(chain, len(chain.steps)) for chain in chains]
    return {
        "position": [
            ScoredChain(c, [1 - (i + 0.5) / n for i in range(n)], min(usual, n - 1)) for c, n in sizes
        ],
        "random": [ScoredChain(c, [rng.random() for _ in range(n)], rng.randrange(n)) for c, n in sizes],
    }
