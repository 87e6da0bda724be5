"""Tells a model where its chain probably went wrong, and what the other chains found there."""

import re
from collections import Counter
from pathlib import Path

from allroads.confidence.samples import Assessment
from allroads.confidence.scoring.stepwise.attribution import StepScorer, step_scorer
from allroads.confidence.scoring.stepwise.chain_graphs import ChainStep, Consensus, overlap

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
        if (suspect := _suspect(score, consensus, sample)) is not None:
            return _about_step(consensus, sample, suspect)
    for index, node in enumerate(graph):
        if node.miscalculates:
            return _about_step(leading, sample, index)
    if not rivals:
        return None
    answers = ", ".join(_quote(rival.answer) for rival in rivals[:_QUOTES])
    return (
        f"Other attempts at this question answered {answers}. They may be wrong, so check each of your steps."
    )


def step_named_in(prompt: str) -> int | None:
    """The index of the step that `feedback` doubted, if it named one."""
    return int(found[1]) - 1 if (found := _NAMES_A_STEP.search(prompt)) else None


def _suspect(score: StepScorer, consensus: Consensus, sample: int) -> int | None:
    return score(consensus, sample)[1] if consensus.graphs[sample] and consensus.peers(sample) else None


def _about_step(consensus: Consensus, sample: int, index: int) -> str:
    node = consensus.graphs[sample][index]
    lines = [f"Step {index + 1} of your reasoning is the most likely to be wrong: {_quote(node.statement)}"]
    if node.miscalculates:
        lines.append("Its arithmetic does not seem to hold.")

    counterparts = [_counterpart(consensus, sample, index, peer) for peer in consensus.peers(sample)]
    found = [other for other in counterparts if (other.words, other.values) != (node.words, node.values)]
    wording = {other.result: other.statement for other in reversed(found)}
    for result, count in Counter(other.result for other in found).most_common(_QUOTES):
        who = "another attempt" if count == 1 else f"{count} other attempts"
        lines.append(f"At that point, {who} found: {_quote(wording[result])}")

    caution = "Other attempts can be wrong too. " if found else ""
    lines.append(f"{caution}Check that step against the question, and keep your answer if it holds.")
    return "\n".join(lines)


def _counterpart(consensus: Consensus, sample: int, index: int, peer: int) -> ChainStep:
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
