"""Validating a request, and finding the route or model that it is for. Start with `parse.py`."""
