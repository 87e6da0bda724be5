"""The default step scorer, `nibs`: finds where a chain departs from its peers, by its values and words.

It is our own model, with weights fitted to labelled first errors. The paper's NIBS, which has no weights, is
in `__init__.py`.

Each step has odds of being the chain's first error, against odds of 1 that the chain has none. A step's
confidence is the chance that it is right, given that the steps before it are.
"""

import math
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from allroads.confidence.scoring.stepwise.chain_graphs import Consensus


class StepFeatures(NamedTuple):
    """The features of one step. Its odds are the exponential of their weighted sum."""

    # The first five features are the same for every step of a chain.
    constant: float
    dissents: float
    """The chain's answer is not the consensus's."""
    allies: float
    """The log of one plus the number of other chains with its answer."""
    length: float
    """The log of its number of steps."""
    missing: float
    """The share of the consensus's values that it never reaches."""

    miscalculates: float
    departs: float
    """No peer has its result, though some have its inputs. Or it stops following their exact words."""
    drop: float
    """How far its result's support is below that of every earlier result."""
    rivals: float
    """The share of peers that take one of its operands to a result which this chain never reaches."""
    strange_words: float
    """In a step with no new value, how rare its words are among the peers."""
    size: float
    """The log of its length: more claims, more risk."""
    after_departure: float
    """An earlier step has departed."""
    after_slip: float
    """An earlier step miscalculated."""
    rejoins: float
    """A later step finds a result that at least half of the peers have."""
    closes: float
    """It is the last step and calculates nothing."""


# These weights were fitted by benchmarks/step_constants.py.
WEIGHTS = StepFeatures(
    constant=-0.2,
    dissents=1.27,
    allies=-2.21,
    length=-0.85,
    missing=1.27,
    miscalculates=1.81,
    departs=0.61,
    drop=0.58,
    rivals=0.77,
    strange_words=0.28,
    size=0.81,
    after_departure=-0.96,
    after_slip=-1.29,
    rejoins=-0.49,
    closes=-1.7,
)


def step_features(consensus: Consensus, sample: int) -> list[StepFeatures]:
    """The features of each step of a sample."""
    graph, held = consensus.graphs[sample], consensus.values[sample]
    peers = len(consensus.peers(sample))
    common_values = consensus.common_values(sample)
    of_chain = (
        1.0,
        consensus.dissents(sample),
        math.log1p(len(consensus.allies(sample))),
        math.log(len(graph) or 1),
        len(common_values - held) / (len(common_values) or 1),
    )
    supports = [consensus.support(sample, node.found) for node in graph]
    last_shared = max((i for i, node in enumerate(graph) if node.new and supports[i] >= 0.5), default=-1)

    features = []
    lowest, departed, miscalculated, follows_peers = 1.0, False, False, False
    for index, (node, support) in enumerate(zip(graph, supports, strict=True)):
        rivals = {
            peer
            for operand in node.values - node.computed - node.new
            for peer, results in consensus.calculations.get(operand, ())
            if results.isdisjoint(held)
        }
        verbatim_share = consensus.verbatim_share(sample, node)
        breaks_off = (
            follows_peers and not (verbatim_share or node.values) and consensus.has_own_words(sample, node)
        )
        departs = breaks_off or (support == 0 and all(supports[source] for source in node.uses))
        features.append(
            StepFeatures(
                *of_chain,
                miscalculates=node.miscalculates,
                departs=departs,
                drop=max(lowest - support, 0.0),
                rivals=len(rivals) / peers,
                strange_words=0.0 if node.new else 1 - consensus.word_support(sample, node),
                size=math.log1p(len(node.operation) / 10),
                after_departure=departed,
                after_slip=miscalculated,
                rejoins=index < last_shared,
                closes=index == len(graph) - 1 and not node.computed,
            )
        )
        lowest, follows_peers = min(lowest, support), verbatim_share >= 0.5
        departed, miscalculated = departed or departs, miscalculated or node.miscalculates
    return features


def score(
    consensus: Consensus, sample: int, weights: StepFeatures = WEIGHTS
) -> tuple[list[float], int | None]:
    """The confidence of each step, and the suspect."""
    graph, features = consensus.graphs[sample], step_features(consensus, sample)
    # A step that the peers take word for word is not suspect, unless its arithmetic is wrong.
    odds = [
        math.exp(sum(map(mul, step, weights)))
        * (1 if node.miscalculates else 1 - consensus.verbatim_share(sample, node))
        for node, step in zip(graph, features, strict=True)
    ]
    from_here = list(accumulate(reversed(odds)))[::-1]
    confidences = [1 - here / (1 + rest) for here, rest in zip(odds, from_here, strict=True)]

    if consensus.dissents(sample):
        # The chain's answer differs from its peers', so some step must be the first to go wrong.
        suspect = odds.index(max(odds)) if any(odds) else len(graph) - 1
    else:
        # Other wording or another route is no error. Suspect only a wrong sum, or a value that no peer has
        # and after which the chain does not rejoin them.
        doubtful = (
            index
            for index, (node, step) in enumerate(zip(graph, features, strict=True))
            if step.miscalculates or (step.departs and node.found and not step.rejoins)
        )
        suspect = next(doubtful, -1)
    if suspect < 0:
        return confidences, None

    # Lower the confidence of each step after the suspect, by up to half if no peer has its values.
    for index in range(suspect + 1, len(graph)):
        carried = consensus.support(sample, graph[index].values - consensus.given)
        confidences[index] *= (1 + carried) / 2
    return confidences, suspect
