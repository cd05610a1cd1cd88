"""Fitting a classifier, and calibrating it on years that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from earthmark.grids import Floats
from earthmark.models.classifier import Weights, head_logits, method
from earthmark.models.samples import Integers, Problem, Samples

YEARS_TO_SPARE = 4  # with this many, a network leaves its validation years out for good


def split(samples: Samples) -> tuple[Samples, Samples] | None:
    """The early years and the last quarter. Whole years, because neighbouring days are alike."""
    years = np.unique(samples.years[samples.taken])
    late = np.isin(samples.years, years[-max(1, len(years) // 4) :])
    sides = samples.where(~late), samples.where(late)
    return sides if all(side.has_every_class for side in sides) else None


def fit(kind: str, problems: Sequence[Problem], **resources: Any) -> list[Weights]:
    """Fit on the early years, calibrate on the late ones, and then fit again on all.

    A network with years to spare is not fitted again: it needs the late ones to know when to stop.
    With a single year there is no calibration.
    """
    splits = [split(problem.samples) for problem in problems]
    early, whole = {}, {}
    for number, (problem, sides) in enumerate(zip(problems, splits, strict=True)):
        years = np.unique(problem.samples.years[problem.samples.taken]).size
        stops_early = sides and kind == "cnn" and years >= YEARS_TO_SPARE
        if sides:
            checkpoint = problem.checkpoint and f"{problem.checkpoint}.early"
            early[number] = replace(
                problem,
                samples=sides[0],
                validation=sides[1] if stops_early else None,
                checkpoint=checkpoint,
            )
        if not stops_early:
            whole[number] = problem
    order = sorted([(n, False) for n in early] + [(n, True) for n in whole])
    fitted = dict(
        zip(
            order,
            method(kind).fit([(whole if w else early)[n] for n, w in order], **resources),
            strict=True,
        )
    )
    results = []
    for number, sides in enumerate(splits):
        weights = fitted[number, number in whole]
        if sides:
            weights = weights | {"calibration": _calibration(kind, fitted[number, False], sides[1])}
        results.append(weights)
    return results


def _calibration(kind: str, weights: Weights, late: Samples) -> Floats:
    heads = [
        head_logits(kind, weights, maps, late.phases[rows], late.mask)
        for maps, rows in late.stream()
    ]
    return temperatures(np.concatenate(heads), late.labels[late.taken], late.weights[late.taken])


def temperatures(heads: Floats, labels: Integers, weights: Floats) -> Floats:
    """The positive factor on each head's logits (day, head, class) with the least log-loss.

    With one head this is temperature scaling (Guo et al. 2017), which changes no verdict. As in
    Platt's method the targets stop short of 0 and 1, so a perfect record does not claim certainty.
    """
    count, _, classes = heads.shape
    centred = heads - heads.mean(2, keepdims=True)
    spread = np.maximum(centred.std((0, 2)), 1e-6)
    centred = centred / spread[:, None]
    targets = (np.eye(classes)[labels] * count + 1) / (count + classes)
    shares = weights[:, None] / weights.sum()

    def loss(factors: Floats) -> tuple[float, Floats]:
        logs = log_softmax(np.tensordot(centred, factors, (1, 0)), 1)
        return -(shares * targets * logs).sum(), np.einsum(
            "nc,nhc->h", shares * (np.exp(logs) - targets), centred
        )

    start = np.ones(len(spread))
    return minimize(loss, start, jac=True, bounds=[(1e-3, None)] * len(start)).x / spread
