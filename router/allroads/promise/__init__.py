"""Keeping a promise that at most a share of replies are worse than the large model's."""
