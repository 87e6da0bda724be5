"""Serve a small model's confident answers, and escalate the rest."""

from allroads.confidence.scoring import score
from allroads.errors import AllroadsError, InputError, RequestError

__all__ = ["AllroadsError", "InputError", "RequestError", "score"]
