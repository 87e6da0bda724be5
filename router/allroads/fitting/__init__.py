"""Fits a tuned policy to past requests, for `allroads tune` and for promises.

Each request is a `Case`: its replies with their quality, and no text (cases.py). The cases are laid out as
arrays (dataset.py), and some are chosen to learn from (split.py). Regressions with Gaussian priors then learn
when an answer is right, and when the large model would do better, and signals that do not help are dropped
(estimators.py). A local search chooses which models to ask in which wave (search.py), by simulating each plan
on all cases at once (simulate.py). Last, bisection finds the cost weight that meets the user's target.

Start with `FittedPlan` in search.py.
"""
