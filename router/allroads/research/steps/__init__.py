"""Measures step scorers on chains whose first wrong step is labelled. Start at `evaluate_steps`."""

from allroads.research.steps.dataset import is_steps_file
from allroads.research.steps.evaluate import evaluate_steps

__all__ = ["evaluate_steps", "is_steps_file"]
