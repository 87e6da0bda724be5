"""Checking, parsing and reshaping a model's replies. Start at `parse.py`, which defines the types."""
