"""Runs step scorers and baselines over labelled chains, with the code that the proxy uses."""

import random
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Literal

from allroads.confidence.assessor import Assessor
from allroads.confidence.compare import Comparison
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Assessment
from allroads.confidence.scoring.stepwise import StepScorer, StepScorerName, step_scorer
from allroads.confidence.scoring.stepwise.chain_graphs import Consensus
from allroads.confidence.scoring.stepwise.gibs import fingerprint, load_head
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError, require_extra
from allroads.offline import Track
from allroads.research.steps.dataset import LabelledChain, read_chains
from allroads.research.steps.report import ScoredChain, StepMethod, StepReport, measure
from allroads.schema import Settings, validate

_ConsensusSource = Literal["leading", "correct", "all"]


class _Choice(Settings):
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
    names = [validate(_Choice, {"step_scorer": name}, "--step-scorer").step_scorer for name in scorers]
    sources = [validate(_Choice, {"consensus": name}, "--consensus").consensus for name in consensus]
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
            reference = Consensus(chain.question, assessment, _members(source, chain, assessment))
            for name, score in built.items():
                found = score(reference, 0) if reference.peers(0) else (None, None)
                results.setdefault((name, source), []).append(ScoredChain(chain, *found))
    results |= {(name, None): scored for name, scored in _baselines(chains).items()}

    wrong = sum(chain.first_error is not None for chain in chains)
    methods = [StepMethod(name, source, measure(scored)) for (name, source), scored in results.items()]
    return StepReport(wrong, len(chains) - wrong, left_out, methods)


def _members(source: _ConsensusSource, chain: LabelledChain, assessment: Assessment) -> Sequence[int] | None:
    """The chains that form the consensus. None stands for the default: those with the leading answer."""
    if source == "leading":
        return None
    if source == "all":
        return range(len(assessment.chains))
    comparison = Comparison(RequestView(chain.question))
    return [
        index for index, sample in enumerate(chain.samples()) if comparison.is_right(sample, chain.gold or "")
    ]


def _baselines(chains: Sequence[LabelledChain]) -> dict[str, list[ScoredChain]]:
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
