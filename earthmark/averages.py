"""Weighted sums over groups of time steps, from which every time mean is made."""

import functools

import dask.array
import numpy as np
from numpy.typing import NDArray

from earthmark.grids import Floats

MIN_COVERAGE = 0.8  # a mean needs this share of its steps, or of its region


def add_step(sums: Floats, values: Floats, weight: float = 1) -> None:
    """Add one map to `sums`, whose two planes hold Σ w·x and Σ w over the values present."""
    missing = np.isnan(values)
    if missing.any():
        sums[0] += weight * np.where(missing, 0, values).astype(float)
        sums[1] += weight * ~missing
    else:
        sums[0] += values if weight == 1 else np.multiply(values, weight, dtype=float)
        sums[1] += weight


def group_sums(maps: Floats, groups: NDArray[np.integer], weights: Floats, size: int) -> Floats:
    """Σ w·x and Σ w for each of `size` groups of steps, as float64 of shape (size, 2, lat, lon).

    Missing values drop out of both sums. The result is lazy if `maps` is.
    """
    if isinstance(maps, dask.array.Array):
        edges = np.cumsum((0, *maps.chunks[0]))
        shape = (size, 2, *maps.shape[1:])
        parts = dask.array.map_blocks(
            functools.partial(_chunk_sums, labels=(edges, groups, weights, size)),
            maps,
            new_axis=(1, 2),
            chunks=(1, *shape),
            meta=np.empty((0,) * 5),
        )
        return parts.sum(0, split_every=3)
    sums = np.zeros((size, 2, *maps.shape[1:]))
    for values, group, weight in zip(maps, groups, weights, strict=True):
        add_step(sums[group], values, weight)
    return sums


def _chunk_sums(maps: Floats, labels: tuple, block_id: tuple[int, ...]) -> Floats:
    edges, groups, weights, size = labels
    steps = slice(*edges[block_id[0] : block_id[0] + 2])
    return group_sums(maps, groups[steps], weights[steps], size)[None]


def ratio(total: Floats, weight: Floats) -> Floats:
    """total / weight, missing where there is no weight."""
    return total / np.where(weight > 0, weight, np.nan)
