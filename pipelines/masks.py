"""Regional means over the same cells on both sides, whatever either leaves blank."""

import numpy as np
import xarray as xr

from earthmark.averages import MIN_COVERAGE

MAX_LACKING = 0.02  # of a region, that the model may lack where the reference does not


def lasting_gaps(series: xr.DataArray) -> xr.DataArray:
    """Whether each cell lacks over a fifth of the days of each calendar month, as (month, ...).

    A day with no values at all does not count against a cell.
    """
    present = series.notnull().transpose("time", ...)
    months = series.time.dt.month.values
    counts = np.stack([present.values[months == month].sum(0) for month in range(1, 13)])
    most = counts.max(tuple(range(1, counts.ndim)), keepdims=True, initial=0)
    return xr.DataArray(counts < MIN_COVERAGE * most, dims=("month", *present.dims[1:]))


def without(series: xr.DataArray, gaps: xr.DataArray) -> xr.DataArray:
    """A series that is blank in the cells and months of `lasting_gaps`."""
    if not gaps.any():
        return series
    return series.where(~gaps.variable.isel(month=series.time.dt.month.variable - 1))
