"""Confidence for each step of a chain, and the step where the chain probably went wrong.

Each chain is read as a small graph and compared with its peers, the chains that give the leading answer
(chain_graphs.py). Start with `attribute`, which picks a step scorer and runs it. `feedback` turns the result
into a prompt.

The paper's NIBS variants are here: a step's best or mean similarity to the steps of a peer, averaged over the
peers. The default scorer is in departure.py, and GIBS is in gibs/.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

from allroads.confidence.samples import Assessment, Candidate, Chain, Kind
from allroads.confidence.scoring.matchers import encoders
from allroads.confidence.scoring.stepwise import departure
from allroads.confidence.scoring.stepwise.chain_graphs import ChainStep, Consensus, overlap
from allroads.errors import InputError
from allroads.schema import suggestion

StepScorerName = Literal[
    "nibs", "nibs-cosine-max", "nibs-cosine-mean", "nibs-nli-max", "nibs-nli-mean", "gibs"
]

MAX_NLI_PAIRS = 2000
"""The most pairs of steps for one chain. Each pair is a pass through the model."""

Texts = tuple[str, ...]
Similarity = Callable[[Texts, list[Texts]], list[list[list[float]]]]
"""Takes a chain and its peers. Returns similarities by peer, by step of the chain and by step of the peer."""


@functools.lru_cache(maxsize=64)
def _embed_steps(steps: Texts) -> Any:
    return encoders.embed(steps)


def cosine_similarities(steps: Texts, peers: list[Texts]) -> list[list[list[float]]]:
    return [(_embed_steps(steps) @ _embed_steps(peer).T).clip(0, 1).tolist() for peer in peers]


@functools.lru_cache(maxsize=64)
def _entailment_matrix(steps: Texts, peer: Texts) -> list[list[float]]:
    flat = encoders.entailment([(premise, step) for step in steps for premise in peer])
    return [flat[start : start + len(peer)] for start in range(0, len(flat), len(peer))]


def entailment_similarities(steps: Texts, peers: list[Texts]) -> list[list[list[float]]]:
    pairs = len(steps) * sum(map(len, peers))
    if pairs > MAX_NLI_PAIRS:
        raise InputError(
            f"scoring one of these chains by NLI takes {pairs:,} pairs of steps, and the limit is "
            f"{MAX_NLI_PAIRS:,}. Use fewer samples, or the step scorer nibs."
        )
    return [_entailment_matrix(steps, peer) for peer in peers]


def nibs_confidences(
    similarity: Similarity, aggregate: Callable[[Iterable[float]], float], consensus: Consensus, sample: int
) -> list[float]:
    """The paper's NIBS score of each step of a sample."""

    def texts(index: int) -> Texts:
        return tuple(node.statement for node in consensus.graphs[index])

    by_peer = similarity(texts(sample), [texts(peer) for peer in consensus.peers(sample)])
    return [fmean(map(aggregate, rows)) for rows in zip(*by_peer, strict=True)]


StepScorer = Callable[[Consensus, int], tuple[list[float], int | None]]
"""Takes a sample that has steps and peers. Returns each step's confidence, and the suspect step."""


@dataclass(frozen=True, slots=True)
class Attribution:
    """The step scores of all of a request's samples."""

    steps: tuple[tuple[float | None, ...], ...]
    """For each sample, the confidence of each step. None where there is no chain to compare with."""
    suspects: tuple[int | None, ...]
    """For each sample, the index of the step where it first leaves the consensus, if it does."""


def step_scorer(name: str = "nibs", weights: Path | None = None) -> StepScorer:
    """The scorer of that name. Only gibs reads `weights`."""
    if name not in (names := get_args(StepScorerName)):
        raise InputError(f"'{name}' is not a known step scorer. {suggestion(name, names)}")
    if name == "nibs":
        return departure.score
    if name == "gibs":
        from allroads.confidence.scoring.stepwise.gibs import load_head

        return partial(_with_suspect, load_head(weights).confidences)
    _, measure, aggregate = name.split("-")
    compare = cosine_similarities if measure == "cosine" else entailment_similarities
    return partial(_with_suspect, partial(nibs_confidences, compare, max if aggregate == "max" else fmean))


def _with_suspect(
    confidences: Callable[[Consensus, int], list[float]], consensus: Consensus, sample: int
) -> tuple[list[float], int | None]:
    """Add a suspect step to scores that have no fixed threshold for "wrong".

    Only a chain whose answer differs from its peers' has a suspect. It is the first step in the lowest
    quarter of the chain's range of scores, since later steps inherit an error and often score lower still.
    Steps after the last new value only repeat the answer, and are ignored.
    """
    scores = confidences(consensus, sample)
    if not consensus.dissents(sample):
        return scores, None
    ends = (index + 1 for index, node in enumerate(consensus.graphs[sample]) if node.new)
    working = scores[: max(ends, default=None)]
    low = min(working) + (max(working) - min(working)) / 4
    return scores, next(index for index, score in enumerate(scores) if score <= low)


def prepare(scorer: str = "nibs", weights: Path | None = None) -> None:
    """Load whatever `scorer` needs, so that a missing model is reported before the first request."""
    chain = Chain(("1 + 1 = 2",), "2", Kind.SHORT_ANSWER)
    attribute("", Assessment((chain, chain), (Candidate("2", 1.0, (0, 1)),)), scorer, weights=weights)


def attribute(
    question: str, assessment: Assessment, scorer: str = "nibs", *, weights: Path | None = None
) -> Attribution:
    """Score every step of every sample with the named step scorer."""
    score = step_scorer(scorer, weights)
    consensus = Consensus(question, assessment)
    scored = [
        score(consensus, sample) if graph and consensus.peers(sample) else ([None] * len(graph), None)
        for sample, graph in enumerate(consensus.graphs)
    ]
    return Attribution(tuple(tuple(steps) for steps, _ in scored), tuple(suspect for _, suspect in scored))


_QUOTES = 3
_QUOTE_LENGTH = 400
_NAMES_A_STEP = re.compile(r"^Step (\d+) of your reasoning", re.MULTILINE)


def feedback(
    question: str, assessment: Assessment, sample: int, scorer: str = "nibs", *, weights: Path | None = None
) -> str | None:
    """What to tell the model that wrote `sample`. None if its sums hold and no chain disagrees with it."""
    score = step_scorer(scorer, weights)
    leading = Consensus(question, assessment)
    graph = leading.graphs[sample]
    rivals = [candidate for candidate in assessment.candidates if sample not in candidate.samples]

    # A chain seldom departs from those that share its answer, so also compare it with the strongest rivals.
    references = [leading, *(Consensus(question, assessment, rival.samples) for rival in rivals[:1])]
    for consensus in references:
        if (suspect := _suspect_step(score, consensus, sample)) is not None:
            return _feedback_on_step(consensus, sample, suspect)
    for index, node in enumerate(graph):
        if node.miscalculates:
            return _feedback_on_step(leading, sample, index)
    if not rivals:
        return None
    answers = ", ".join(_quote(rival.answer) for rival in rivals[:_QUOTES])
    return (
        f"Other attempts at this question answered {answers}. They may be wrong, so check each of your steps."
    )


def step_named_in(prompt: str) -> int | None:
    """The index of the step that `feedback` doubted, if it named one."""
    return int(found[1]) - 1 if (found := _NAMES_A_STEP.search(prompt)) else None


def _suspect_step(score: StepScorer, consensus: Consensus, sample: int) -> int | None:
    return score(consensus, sample)[1] if consensus.graphs[sample] and consensus.peers(sample) else None


def _feedback_on_step(consensus: Consensus, sample: int, index: int) -> str:
    node = consensus.graphs[sample][index]
    lines = [f"Step {index + 1} of your reasoning is the most likely to be wrong: {_quote(node.statement)}"]
    if node.miscalculates:
        lines.append("Its arithmetic does not seem to hold.")

    counterparts = [_counterpart_step(consensus, sample, index, peer) for peer in consensus.peers(sample)]
    found = [other for other in counterparts if (other.words, other.values) != (node.words, node.values)]
    wording = {other.result: other.statement for other in reversed(found)}
    for result, count in Counter(other.result for other in found).most_common(_QUOTES):
        who = "another attempt" if count == 1 else f"{count} other attempts"
        lines.append(f"At that point, {who} found: {_quote(wording[result])}")

    caution = "Other attempts can be wrong too. " if found else ""
    lines.append(f"{caution}Check that step against the question, and keep your answer if it holds.")
    return "\n".join(lines)


def _counterpart_step(consensus: Consensus, sample: int, index: int, peer: int) -> ChainStep:
    """The peer's step with the most similar inputs and words, preferring one with another result."""
    own, theirs = consensus.graphs[sample], consensus.graphs[peer]
    node = own[index]

    def likeness(place: int) -> float:
        other = theirs[place]
        return (
            overlap(node.values - node.new, other.values - other.new)
            + overlap(node.words, other.words)
            + bool(other.found - consensus.values[sample])
            - abs(place / len(theirs) - index / len(own)) / 2
        )

    return theirs[max(range(len(theirs)), key=likeness)]


def _quote(text: str) -> str:
    line = " ".join(text.split())
    return f'"{line}"' if len(line) <= _QUOTE_LENGTH else f'"{line[:_QUOTE_LENGTH]}…"'
