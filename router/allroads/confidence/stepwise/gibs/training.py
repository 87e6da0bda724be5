"""Fits the GIBS network to the masks of maximum common subgraphs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from allroads.confidence.stepwise.gibs import Example, Part, fingerprint, network
from allroads.confidence.stepwise.gibs.head import Description, Head, embed
from allroads.confidence.stepwise.gibs.subgraph import consensus_mask

EPOCHS = 15
RELEVANCE = 8.0
"""The paper's λ."""
_BATCH = 32
_TEXTS_AT_ONCE = 128
_LEARNING_RATE = 3e-3

Track = Callable[[Sequence[Any], str], Iterable[Any]]
"""Wraps a loop, with its description, to show progress."""


def train(
    examples: Sequence[Example], *, encoder: str, without: tuple[Part, ...], seed: int, track: Track
) -> tuple[Head, list[float]]:
    """The head, and the mean loss of each epoch."""
    # By length, so that a batch is not padded out to one long step.
    texts = {text for example in examples for text in network.texts(example.consensus.graphs[example.sample])}
    ordered = sorted(texts, key=lambda text: (len(text), text))
    embedded: dict[str, torch.Tensor] = {}
    for start in track(range(0, len(ordered), _TEXTS_AT_ONCE), "Encoding steps"):
        embedded |= embed(ordered[start : start + _TEXTS_AT_ONCE], encoder)

    graphs, masks = [], []
    for example in track(examples, "Matching graphs"):
        chains = example.consensus.graphs
        graphs.append(network.inputs(example.consensus, example.sample, embedded))
        masks.append(
            torch.tensor(consensus_mask(chains[example.sample], [chains[i] for i in example.references]))
        )

    dimensions = graphs[0].operations.shape[1]
    with torch.random.fork_rng(devices=[]):
        model = network.Network(dimensions, without)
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
                joined = network.Inputs.join([graphs[index] for index in batch])
                selection = model(joined)
                loss = network.loss(selection, torch.cat([masks[index] for index in batch]), RELEVANCE)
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
