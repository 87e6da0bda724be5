"""Windows, spend and the decision log: local to read and write, shared through SQLite or Redis."""

from allroads.state.database import StoreError
from allroads.state.decision_log.records import AuditRecord, DecisionRecord, RequestStatus
from allroads.state.decision_log.summary import Summary
from allroads.state.store import Store

__all__ = ["AuditRecord", "DecisionRecord", "RequestStatus", "Store", "StoreError", "Summary"]
