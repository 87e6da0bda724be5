"""Measures step scorers on chains whose first wrong step is labelled."""

from allroads.evaluation.steps.dataset import is_steps_file
from allroads.evaluation.steps.evaluate import evaluate_steps

__all__ = ["evaluate_steps", "is_steps_file"]
