"""Reproduces the two papers' tables on a user's data, and trains the GIBS step scorer.

Serving needs none of this.

- The confidence paper's tables, which end `eval`'s report: start at `paper_results`. It scores each request
  by every method in `ablations`. `paper_tables` shows the results.
- The stepwise paper's tables, which `eval` gives for a file of labelled steps: `steps`.
- `allroads train`: `gibs_training`.
"""
