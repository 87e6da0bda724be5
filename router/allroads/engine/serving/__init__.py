"""Deciding which model answers a request, and getting its reply. Start with `cascade.py`."""
