"""The only place that says whether two replies agree. Start at `comparison.py`."""

from allroads.confidence.comparers.comparison import AnyReading, Comparison

__all__ = ["AnyReading", "Comparison"]
