"""What ingest notes of each step, before any time mean can hide a gap or a wild value."""

from typing import NamedTuple, Self

import numpy as np

from earthmark.grids import Floats, Grid


class Moments(NamedTuple):
    """One number a step. `coverage` is the share of the globe that has values."""

    coverage: Floats
    lowest: Floats
    highest: Floats
    mean: Floats
    negative: Floats  # how many cells

    @classmethod
    def of(cls, maps: Floats, grid: Grid) -> Self:
        values, areas = maps.reshape(len(maps), -1), grid.areas.ravel().astype(np.float32)
        coverage = np.full(len(values), areas.sum())
        lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            totals = values @ areas
            for step in np.flatnonzero(np.isnan(totals)):
                valid = ~np.isnan(values[step])
                coverage[step], totals[step] = (
                    areas[valid].sum(),
                    values[step, valid] @ areas[valid],
                )
            mean = totals / coverage
        negative = (values < 0).sum(1) if (lowest < 0).any() else np.zeros(len(values))
        return cls(coverage, lowest, highest, mean, negative)

    def where(self, keep: np.ndarray) -> "Moments":
        return Moments(*(column[keep] for column in self))
