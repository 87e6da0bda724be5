"""The engine inside another program: a script, a notebook or a gateway. Start at `router.py`."""
