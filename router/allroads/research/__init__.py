"""Reproduces the two papers' tables on a user's data, and fits the weights that allroads ships.

Serving needs none of this.

- The confidence paper's tables, which end `eval`'s report: start at `paper_results`. It scores each request
  by every method in `ablations`. `paper_tables` shows the results.
- The stepwise paper's tables, which `eval` gives for a file of labelled steps: `steps`.
- Training: `gibs_training` for `allroads train`, and `fused_training` for the fused scorer's weights.
"""
