"""Fitting the priors on a prompt's words: for the pool, for each rung, and for the large model."""

import math
from typing import NamedTuple

import numpy as np

from allroads.fitting.dataset import Array, Dataset
from allroads.policy.signals import prior
from allroads.policy.signals.prior import Prior

_RIDGE = 3.0
# Turns a difference in quality into about the log odds that it stands for.
_LOG_ODDS = 5
# A prior is kept if it foretells requests that it has not seen, by this many standard errors.
_CONVINCING = 2.0


class Priors(NamedTuple):
    settings: dict[str, Prior]
    values: dict[str, Array]
    """For each trial, by a fit that did not see its case, so that later fits do not trust it too far."""


def fit_priors(dataset: Dataset, allowed: Array) -> Priors:
    """`allowed` is true for each case that may be learnt from."""
    words = np.zeros((len(dataset.cases), prior.BUCKETS), dtype=np.float32)
    for row, case in zip(words, dataset.cases, strict=True):
        row[list(case.prompt_buckets)] = 1 / math.sqrt(len(case.prompt_buckets) or 1)
    usual = words[allowed].mean(axis=0)
    known = words[allowed] - usual
    solver = _solver(known)
    leverage = (known * solver.T).sum(axis=1) + 1 / len(known)
    found = Priors({}, {})
    for name, quality in _qualities(dataset).items():
        truth = _LOG_ODDS * (quality[allowed] - quality[allowed].mean())
        weights = solver @ truth
        values = words @ weights - usual @ weights
        values[allowed] = (values[allowed] - leverage * truth) / (1 - leverage)
        spread = values[allowed].std() * truth.std() * math.sqrt(len(truth))
        if spread and values[allowed] @ truth > _CONVINCING * spread:
            stored = tuple(np.round(prior.UNIT * weights).astype(int).tolist())
            found.settings[name] = Prior(bias=round(float(-usual @ weights), 3), weights=stored)
            found.values[name] = values[dataset.requests]
    return found


def _solver(words: Array) -> Array:
    """What turns truths into ridge weights, by way of the smaller of two equal forms."""
    if len(words) < prior.BUCKETS:
        return np.asarray(np.linalg.solve(words @ words.T + _RIDGE * np.eye(len(words)), words).T)
    return np.asarray(np.linalg.solve(words.T @ words + _RIDGE * np.eye(prior.BUCKETS), words.T))


def _qualities(dataset: Dataset) -> dict[str, Array]:
    """For each case."""
    firsts = np.unique(dataset.requests, return_index=True)[1]
    names = np.array(
        [prior.of_rung(m) if m in dataset.terms.ladder else prior.POOL for m in dataset.everyone]
    )
    cheap = {str(name): dataset.quality[firsts][:, names == name].mean(axis=1) for name in np.unique(names)}
    return cheap | {prior.LARGE: dataset.large_quality[firsts]}
