"""Work on whole time series at every cell."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np
import pandas as pd

from earthmark.averages import MIN_COVERAGE
from earthmark.grids import Floats

BAND_BYTES = 48 * 2**20


def map_bands(
    function: Callable[[Floats, slice], Sequence[Floats]],
    maps: Any,
    shapes: Callable[[int], Sequence[tuple[int, ...]]],
) -> list[Any]:
    """Call `function(band, rows)` on bands of (time, lat, lon) that each hold the whole record.

    Returns, for each of the function's results, a list with one array a band. `shapes` gives their
    shapes from the number of rows. They are lazy if the maps are.
    """
    if not isinstance(maps, dask.array.Array):
        return [[result] for result in function(maps, slice(None))]
    height = max(1, BAND_BYTES // (maps.nbytes // maps.shape[1]))
    bands = maps.rechunk((-1, height, -1), method="tasks", threshold=100)
    lazy = []
    # Left unoptimised, the graph keeps the reads that it shares with other statistics.
    for number, band in enumerate(bands.to_delayed(optimize_graph=False).ravel()):
        results = dask.delayed(function)(band, slice(number * height, (number + 1) * height))
        described = enumerate(shapes(bands.chunks[1][number]))
        lazy.append([dask.array.from_delayed(results[n], shape, float) for n, shape in described])
    return [list(arrays) for arrays in zip(*lazy, strict=True)]


def fill_gaps(series: Floats) -> Floats:
    """Fill gaps in (time, cell) linearly, and with the nearest value at either end.

    A cell that has under MIN_COVERAGE of its steps comes out wholly missing.
    """
    if not np.isnan(series.sum()):
        return series
    coverage = 1 - np.isnan(series).mean(0)
    filled = np.where(coverage >= MIN_COVERAGE, series, np.nan)
    gappy = (coverage >= MIN_COVERAGE) & (coverage < 1)
    filled[:, gappy] = pd.DataFrame(series[:, gappy]).interpolate(limit_direction="both")
    return filled
