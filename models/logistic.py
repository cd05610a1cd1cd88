"""Logistic regression on the cells of a map. A positive coefficient points to "observation"."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_expit, log_softmax

from earthmark.errors import Unsuitable
from earthmark.grids import Floats
from earthmark.models.classifier import Weights
from earthmark.models.lbfgs import minimise
from earthmark.models.samples import Problem, Samples
from earthmark.regions import Mask

CANDIDATES = np.logspace(-5, -1, 20)  # for C
FOLDS = 5
AT_ONCE = 128  # regressions; more would gain no speed, and cost memory


def _as_logits(odds: Floats) -> Floats:
    """One regression tells two classes apart. Several each tell one class from the rest."""
    return np.column_stack([np.zeros(len(odds)), odds]) if odds.shape[1] == 1 else log_expit(odds)


def logits(weights: Weights, maps: Floats, phases: Floats, mask: Mask) -> Floats:
    return _as_logits(
        maps[:, mask] @ np.atleast_2d(weights["coefficients"]).T + weights["intercept"]
    )


def attribute(
    weights: Weights, maps: Floats, observed: Floats, phases: Floats, mask: Mask
) -> Floats:
    """For a linear function, integrated gradients are just coefficient × difference."""
    found = np.zeros(mask.shape)
    found[mask] = weights["coefficients"][0] * (observed - maps).mean(0)[mask]
    return found


def fit(problems: Sequence[Problem]) -> list[Weights]:
    """Minimise C · Σ weight · log-loss + ½‖w‖². As in liblinear, the intercept is part of w.

    Neighbouring problems on the same days and cells are solved together.
    """
    fitted = []
    for _, group in itertools.groupby(
        problems, lambda p: (tuple(p.samples.parts), p.samples.mask.tobytes())
    ):
        alike = list(group)
        anyone = replace(alike[0].samples, counts=np.sum([p.samples.counts for p in alike], 0))
        matrix, rows = anyone.cells(spare_columns=1), anyone.taken
        chosen = [
            (p.samples, _cross_validate(matrix, rows, p.samples) if p.C == "cv" else p.C)
            for p in alike
        ]
        fitted += [
            {"coefficients": w[:, :-1], "intercept": w[:, -1], "C": np.array([C])}
            for w, (_, C) in zip(_solve(matrix, rows, chosen), chosen, strict=True)
        ]
    return fitted


def _solve(matrix: Floats, rows: Mask, problems: Sequence[tuple[Samples, float]]) -> list[Floats]:
    """The weights of each problem, as (regression, feature)."""
    positives = [range(samples.classes == 2, samples.classes) for samples, _ in problems]
    regressions = [
        (s, C, label)
        for (s, C), labels in zip(problems, positives, strict=True)
        for label in labels
    ]
    solved = []
    for start in range(0, len(regressions), AT_ONCE):
        some = regressions[start : start + AT_ONCE]
        targets = np.array([samples.labels[rows] == label for samples, _, label in some], float)
        solved.append(
            minimise(
                matrix, targets, np.array([C * samples.weights[rows] for samples, C, _ in some])
            )
        )
    return np.split(np.concatenate(solved), np.cumsum(list(map(len, positives)))[:-1])


def _cross_validate(matrix: Floats, rows: Mask, samples: Samples) -> float:
    """The C with the least log-loss on runs of whole years that were left out."""
    years = np.unique(samples.years[samples.taken])
    held_out = [
        np.isin(samples.years, run) for run in np.array_split(years, min(FOLDS, len(years)))
    ]
    folds = [(samples.where(~out), samples.where(out)) for out in held_out]
    folds = [fold for fold in folds if all(side.has_every_class for side in fold)]
    if not folds:
        raise Unsuitable("`C: cv` needs three training years of every class. Give C as a number.")
    losses = np.zeros(len(CANDIDATES))
    for training, test in folds:
        tested = matrix[test.taken[rows]]
        for number, w in enumerate(_solve(matrix, rows, [(training, C) for C in CANDIDATES])):
            logs = log_softmax(_as_logits(tested @ w.T.astype(np.float32)), 1)
            losses[number] -= (
                logs[np.arange(len(logs)), test.labels[test.taken]] @ test.weights[test.taken]
            )
    return float(CANDIDATES[losses.argmin()])
