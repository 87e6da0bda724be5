"""Measuring policies and scorers on a recording: `allroads eval`."""
