"""Windows, spend and the decision log: local to read and write, shared through SQLite or Redis."""

from allroads.state.database import StoreError
from allroads.state.records import Audit, Decision
from allroads.state.store import Store
from allroads.state.summary import Summary

__all__ = ["Audit", "Decision", "Store", "StoreError", "Summary"]
