"""Checks that run a reply, rather than read it: programs, queries and the user's own. Start at `base.py`."""
