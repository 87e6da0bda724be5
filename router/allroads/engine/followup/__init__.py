"""Comparing cheap replies with the large model's, when no client is waiting.

Audits, shadow mode, a promise and `record` all do it in the same two steps: `collect.py` gets the missing
replies, and `mark.py` says which are worse. Start with `audit.py`.
"""
