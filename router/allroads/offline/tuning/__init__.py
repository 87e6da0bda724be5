"""Fitting a policy to a recording: `allroads tune`."""
