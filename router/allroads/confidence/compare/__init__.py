"""Decides whether two replies agree. No other part of the package does.

Start at `comparison.py`, which groups the replies to one request. `kinds/` has a comparer for each kind of
reply, and its `__init__.py` says how to add one. `base.py` is their interface, and `claims/` compares free
text.
"""

from allroads.confidence.compare.base import AnyReading
from allroads.confidence.compare.comparison import Comparison

__all__ = ["VERSION", "AnyReading", "Comparison"]

VERSION = 2
"""Raise this whenever different replies agree than before. Stored promises then collect new evidence."""
