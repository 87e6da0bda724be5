"""The only place that says whether two replies agree. Start at `comparison.py`."""

from allroads.confidence.compare.base import AnyReading
from allroads.confidence.compare.comparison import Comparison

__all__ = ["VERSION", "AnyReading", "Comparison"]

VERSION = 2
"""Raised when replies that differed may now agree, or the reverse. Promises then start new evidence."""
