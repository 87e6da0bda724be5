"""Fits the constants of the default step scorer on half of the questions, and writes out the other half.

    python benchmarks/step_constants.py RECORDINGS/steps-{gsm8k,mr-ben}.jsonl.gz HELD_OUT

The printed constants are `WEIGHTS` in confidence/scoring/stepwise/departure.py. Measure them on HELD_OUT.
"""

import argparse
import hashlib
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.scoring.stepwise.chain_graphs import Consensus
from allroads.confidence.scoring.stepwise.departure import StepFeatures, step_features
from allroads.confidence.settings import ScoringSettings
from allroads.research.steps import LabelledChain, read_chains

# Its chains have two others at most and few values, so it informs the fit without leading it.
SCIENCE_WEIGHT = 0.05


def held_out(chain: LabelledChain) -> bool:
    return hashlib.sha256(chain.question.encode()).digest()[0] % 2 == 1


def fit(chains: list[tuple[LabelledChain, float]]) -> StepFeatures:
    """A conditional logit with a ridge: each chain chooses its first error among its steps and "none"."""
    blocks, chosen, importance = [], [], []
    for chain, weight in chains:
        assessment = Assessor(RequestView(chain.question), ScoringSettings()).assess(chain.samples())
        consensus = Consensus(chain.question, assessment)
        if consensus.peers(0):
            blocks.append(np.array(step_features(consensus, 0), dtype=float))
            chosen += [index == chain.first_error for index in range(len(chain.steps))]
            importance.append(weight)
    seen, weights = np.vstack(blocks), np.array(importance)
    owner = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])

    def cost(constants: np.ndarray) -> tuple[float, np.ndarray]:
        logits = seen @ constants
        totals = 1 + np.bincount(owner, np.exp(logits))
        value = weights @ np.log(totals) - (weights[owner] * chosen) @ logits + constants @ constants / 2
        return value, seen.T @ (weights[owner] * (np.exp(logits) / totals[owner] - chosen)) + constants

    return StepFeatures(*minimize(cost, np.zeros(seen.shape[1]), jac=True).x.round(2).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("word_problems", type=Path)
    parser.add_argument("science", type=Path)
    parser.add_argument("held_out", type=Path, help="a folder for the halves that the fit does not see")
    arguments = parser.parse_args()

    arguments.held_out.mkdir(parents=True, exist_ok=True)
    fitted = []
    for path, weight in ((arguments.word_problems, 1.0), (arguments.science, SCIENCE_WEIGHT)):
        chains = read_chains(path)
        fitted += [(chain, weight) for chain in chains if not held_out(chain)]
        rest = "".join(chain.model_dump_json() + "\n" for chain in chains if held_out(chain))
        name = path.name.partition(".")[0]
        (arguments.held_out / f"{name}-held-out.jsonl").write_text(rest, encoding="utf-8")
    print(fit(fitted))


if __name__ == "__main__":
    main()
