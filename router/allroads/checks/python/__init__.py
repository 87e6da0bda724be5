"""The `python` check, which runs the programs in replies inside a sandbox. Start at `check.py`."""

from allroads.checks.python.check import PythonCheck

__all__ = ["PythonCheck"]
