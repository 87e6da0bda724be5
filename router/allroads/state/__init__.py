"""Windows, spend and the decision log: local to read and write, shared through SQLite or Redis."""

from allroads.state.database import StoreError
from allroads.state.records import AuditRecord, DecisionRecord, Status
from allroads.state.store import Store
from allroads.state.summary import Summary

__all__ = ["AuditRecord", "DecisionRecord", "Status", "Store", "StoreError", "Summary"]
