"""Confidence for each step of a chain, and the step where the chain probably went wrong.

Each chain is read as a small graph and compared with its peers, the chains that give the leading answer
(chain_graphs.py). Start with attribution.py, which picks a step scorer and runs it. reflection.py turns the
result into a prompt.
"""

from allroads.confidence.scoring.stepwise.attribution import Attribution, StepScorerName, attribute, prepare
from allroads.confidence.scoring.stepwise.chain_graphs import GRAPH_PROMPT
from allroads.confidence.scoring.stepwise.reflection import feedback, step_named_in

__all__ = [
    "GRAPH_PROMPT",
    "Attribution",
    "StepScorerName",
    "attribute",
    "feedback",
    "prepare",
    "step_named_in",
]
