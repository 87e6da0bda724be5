"""Upstream calls and their cost: budgets before a call, and the ledger after it. Start with `calls.py`."""
