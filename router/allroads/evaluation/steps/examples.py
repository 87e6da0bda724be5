"""The chains of a recording that GIBS can learn from."""

import random
from collections.abc import Iterator, Sequence

from allroads.confidence.assessor import Assessor
from allroads.confidence.settings import ScoringSettings
from allroads.confidence.stepwise.consensus import Consensus
from allroads.confidence.stepwise.gibs import Example
from allroads.recording.format import Row
from allroads.recording.marking import Marking

MAX_STEPS = 30
_CHAINS_A_QUESTION = 4


def examples(rows: Sequence[Row], seed: int) -> Iterator[Example]:
    """Chains with another, correct chain to be compared with, from questions in a seeded order.

    Correct means the gold answer, or else the large model's. A few chains are taken from each question, up
    to half of them wrong, since wrong ones are scarce and show what lies outside a consensus.
    """
    rng = random.Random(seed)
    for row in rng.sample(rows, len(rows)):
        assessment = Assessor(row.asked, ScoringSettings(scorer="vote")).assess(row.samples())
        consensus, marking = Consensus(row.question, assessment), Marking(row)
        usable = [
            sample
            for sample, chain in enumerate(assessment.chains)
            if chain.answer is not None and 0 < len(chain.steps) <= MAX_STEPS
        ]
        rng.shuffle(usable)
        correct = [sample for sample in usable if marking.right_sample(sample)]
        wrong = [sample for sample in usable if sample not in correct]
        for sample in [*wrong[: _CHAINS_A_QUESTION // 2], *correct][:_CHAINS_A_QUESTION]:
            references = tuple(other for other in correct if other != sample)
            if references and consensus.peers(sample):
                yield Example(row.question, consensus, sample, references)
