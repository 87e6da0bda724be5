"""Confidence for each step of a chain, and the step where the chain probably went wrong."""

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
