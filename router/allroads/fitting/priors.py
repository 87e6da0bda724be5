"""Fits the word models of the `prior` signal: for the pool, each ladder model and the large model."""

import math
from typing import NamedTuple

import numpy as np

from allroads.fitting.dataset import Array, Dataset
from allroads.policy.signals import prior
from allroads.policy.signals.prior import WordModel

_RIDGE = 3.0
# Turns a difference in quality into about the log odds that it stands for.
_LOG_ODDS = 5
# A word model is kept if its leave-one-out predictions correlate with quality by this many standard errors.
_CONVINCING = 2.0


class FittedPriors(NamedTuple):
    """The word models that were kept, by feature name."""

    settings: dict[str, WordModel]
    values: dict[str, Array]
    """The prediction for each row. It is leave-one-out, so that later fits do not trust it too much."""


def fit_priors(dataset: Dataset, is_training: Array) -> FittedPriors:
    """Fit ridge regressions of quality on hashed words. `is_training` has an entry for each case."""
    words = np.zeros((len(dataset.cases), prior.BUCKETS), dtype=np.float32)
    for row, case in zip(words, dataset.cases, strict=True):
        row[list(case.prompt_buckets)] = 1 / math.sqrt(len(case.prompt_buckets) or 1)
    usual = words[is_training].mean(axis=0)
    known = words[is_training] - usual
    solver = _solver(known)
    leverage = (known * solver.T).sum(axis=1) + 1 / len(known)
    found = FittedPriors({}, {})
    for name, quality in _qualities(dataset).items():
        truth = _LOG_ODDS * (quality[is_training] - quality[is_training].mean())
        weights = solver @ truth
        values = words @ weights - usual @ weights
        values[is_training] = (values[is_training] - leverage * truth) / (1 - leverage)
        spread = values[is_training].std() * truth.std() * math.sqrt(len(truth))
        if spread and values[is_training] @ truth > _CONVINCING * spread:
            stored = tuple(np.round(prior.UNIT * weights).astype(int).tolist())
            found.settings[name] = WordModel(bias=round(float(-usual @ weights), 3), weights=stored)
            found.values[name] = values[dataset.case_of_row]
    return found


def _solver(words: Array) -> Array:
    """The matrix that maps targets to ridge weights, by the primal or the dual form, whichever is smaller."""
    if len(words) < prior.BUCKETS:
        return np.asarray(np.linalg.solve(words @ words.T + _RIDGE * np.eye(len(words)), words).T)
    return np.asarray(np.linalg.solve(words.T @ words + _RIDGE * np.eye(prior.BUCKETS), words.T))


def _qualities(dataset: Dataset) -> dict[str, Array]:
    """The quality in each case that each word model is to predict."""
    firsts = np.unique(dataset.case_of_row, return_index=True)[1]
    names = np.array(
        [prior.of_rung(m) if m in dataset.setup.ladder else prior.POOL for m in dataset.column_models]
    )
    cheap = {str(name): dataset.quality[firsts][:, names == name].mean(axis=1) for name in np.unique(names)}
    return cheap | {prior.LARGE: dataset.large_quality[firsts]}
