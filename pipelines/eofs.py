"""Empirical orthogonal functions, and regression on their series."""

from typing import NamedTuple

import numpy as np

from earthmark.grids import Floats

LEADING = 40  # more than any mode needs, and enough to carry the jackknife


class Eofs(NamedTuple):
    """The leading terms of U S Vᵀ: the series U S, the patterns V, and S² / ΣS²."""

    series: Floats  # (time, mode)
    patterns: Floats  # (cell, mode)
    fractions: Floats


def eofs(weighted: Floats) -> Eofs:
    """Of (time, cell), after removing the time mean.

    They come from the eigenvectors of the time × time matrix, which is the smaller by far.
    """
    anomalies = weighted - weighted.mean(0)
    variances, vectors = np.linalg.eigh(anomalies @ anomalies.T)
    count = min(LEADING, np.count_nonzero(variances > 1e-12 * variances[-1]))
    spreads, vectors = np.sqrt(variances[::-1][:count]), vectors[:, ::-1][:, :count]
    return Eofs(vectors * spreads, anomalies.T @ vectors / spreads, spreads**2 / variances.sum())


def regression_map(maps: Floats, series: Floats) -> Floats:
    """α + β · std(p), from the least-squares fit x = α + β p at each cell of (time, ...).

    That is a weighted sum of the maps. A cell with a gap is missing.
    """
    centred = series - series.mean()
    weights = 1 / len(series) + centred / (centred @ centred) * (series.std(ddof=1) - series.mean())
    return np.tensordot(weights, maps, 1)


def resampled_spreads(
    reference: Floats, model: Floats, number: int, kept: list[np.ndarray]
) -> Floats:
    """std(p) of the model and of the reference in each replicate of the jackknife, as (2,
    replicate).

    The reference's pattern is found again each time, among its leading EOFs. `reference` and
    `model` are the projections on those, as (time, mode).
    """
    spreads = np.empty((2, len(kept[0])))
    for replicate, (keep_model, keep_reference) in enumerate(zip(*kept, strict=True)):
        variances, vectors = np.linalg.eigh(np.atleast_2d(np.cov(reference[keep_reference].T)))
        spreads[:, replicate] = (
            (model[keep_model] @ vectors[:, -number]).std(ddof=1),
            np.sqrt(variances[-number]),
        )
    return spreads
