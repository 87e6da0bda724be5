"""Trains the GIBS step scorer on a recording, for `allroads train`.

It needs no step labels. The target for each step is how much of it lies in the maximum common subgraph of its
chain and the correct chains for the same question.
"""

import random
from collections.abc import Iterator, Sequence
from statistics import fmean

import torch

from allroads.confidence.assessor import Assessor
from allroads.confidence.scoring.stepwise.chain_graphs import ChainGraph, ChainStep, Consensus, overlap
from allroads.confidence.scoring.stepwise.gibs import Example, Part, fingerprint, head
from allroads.confidence.scoring.stepwise.gibs.head import Description, Head, embed
from allroads.confidence.settings import ScoringSettings
from allroads.offline import Track
from allroads.offline.recording.format import RecordedRequest
from allroads.offline.recording.marking import Marking

SEARCH_BUDGET = 2000
"""Partial matchings tried for a pair of graphs. It bounds the time, and unlike a clock it repeats exactly."""
_SAME_WORDING = 0.4


def _steps_can_match(a: ChainStep, b: ChainStep) -> bool:
    """Whether `b` has the result of `a`, or says much the same where `a` finds no value."""
    if a.found:
        return a.found <= b.values
    return a.values <= b.values and overlap(a.words, b.words) >= _SAME_WORDING


def _count_shared_edges(
    graph: ChainGraph, other: ChainGraph, matching: Sequence[int | None], step: int
) -> int:
    twin = matching[step]
    return 0 if twin is None else sum(matching[source] in other[twin].uses for source in graph[step].uses)


def common_subgraph(
    graph: ChainGraph, other: ChainGraph, budget: int = SEARCH_BUDGET
) -> tuple[int | None, ...]:
    """Matches each step to one of `other`, or to none, so that the most nodes and edges are shared.

    Branch and bound, best choice first. When the budget runs out, the best matching so far is returned.
    """
    choices = [[j for j, twin in enumerate(other) if _steps_can_match(node, twin)] for node in graph]
    gains = [1 + len(node.uses) if twins else 0 for node, twins in zip(graph, choices, strict=True)]
    best: tuple[int | None, ...] = ()
    best_size = -1
    stack: list[tuple[int, tuple[int | None, ...]]] = [(0, ())]
    while stack and (budget > 0 or best_size < 0):
        size, matching = stack.pop()
        step = len(matching)
        budget -= 1
        if size + sum(gains[step:]) <= best_size:
            continue
        if step == len(graph):
            best, best_size = matching, size
            continue
        longer = [(*matching, twin) for twin in reversed(choices[step]) if twin not in matching]
        sized = [(size + 1 + _count_shared_edges(graph, other, option, step), option) for option in longer]
        stack += [(size, (*matching, None)), *sorted(sized, key=lambda pair: pair[0])]
    return best


def consensus_mask(graph: ChainGraph, references: Sequence[ChainGraph]) -> list[float]:
    """How much of each step, its node and the edges into it, lies in the common subgraph, on average."""
    shares = []
    for other in references:
        matching = common_subgraph(graph, other)
        shares.append(
            [
                ((matching[step] is not None) + _count_shared_edges(graph, other, matching, step))
                / (1 + len(node.uses))
                for step, node in enumerate(graph)
            ]
        )
    return [fmean(column) for column in zip(*shares, strict=True)]


EPOCHS = 15
RELEVANCE = 8.0
"""The paper's λ."""
_BATCH = 32
_TEXTS_AT_ONCE = 128
_LEARNING_RATE = 3e-3


MAX_STEPS = 30
_CHAINS_A_QUESTION = 4


def training_examples(rows: Sequence[RecordedRequest], seed: int) -> Iterator[Example]:
    """Yields chains that have another, correct chain to be compared with, in a seeded order of questions.

    Correct means the gold answer, or else the large model's. A few chains are taken from each question, up to
    half of them wrong, since wrong ones are scarce and show what lies outside a consensus.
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


def train(
    examples: Sequence[Example], *, encoder: str, without: tuple[Part, ...], seed: int, track: Track
) -> tuple[Head, list[float]]:
    """Trains the network. Returns it, and the mean loss of each epoch."""
    # Texts are sorted by length, so that a batch of short ones is not padded out to one long one.
    texts = {text for example in examples for text in head.texts(example.consensus.graphs[example.sample])}
    ordered = sorted(texts, key=lambda text: (len(text), text))
    embedded: dict[str, torch.Tensor] = {}
    for start in track(range(0, len(ordered), _TEXTS_AT_ONCE), "Encoding steps"):
        embedded |= embed(ordered[start : start + _TEXTS_AT_ONCE], encoder)

    graphs, masks = [], []
    for example in track(examples, "Matching graphs"):
        chains = example.consensus.graphs
        graphs.append(head.inputs(example.consensus, example.sample, embedded))
        masks.append(
            torch.tensor(consensus_mask(chains[example.sample], [chains[i] for i in example.references]))
        )

    dimensions = graphs[0].operations.shape[1]
    with torch.random.fork_rng(devices=[]):
        model = head.Network(dimensions, without)
        torch.manual_seed(seed)
        for parameter in model.parameters():
            if parameter.dim() == 2:
                torch.nn.init.kaiming_normal_(parameter, nonlinearity="linear")
            else:
                torch.nn.init.zeros_(parameter)
        optimiser = torch.optim.AdamW(model.parameters(), lr=_LEARNING_RATE, weight_decay=0.1)
        losses = []
        for _ in track(range(EPOCHS), "Training"):
            total = 0.0
            for batch in torch.randperm(len(graphs)).split(_BATCH):
                joined = head.GraphTensors.join([graphs[index] for index in batch])
                selection = model(joined)
                loss = head.loss(selection, torch.cat([masks[index] for index in batch]), RELEVANCE)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.item() * len(batch)
            losses.append(total / len(graphs))

    description = Description(
        encoder=encoder,
        dimensions=dimensions,
        without=without,
        graphs=len(graphs),
        seed=seed,
        questions=tuple(sorted({fingerprint(example.question) for example in examples})),
    )
    return Head(description, model.eval()), losses
