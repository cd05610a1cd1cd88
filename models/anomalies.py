"""The two preprocessings: the global mean removed, and the seasonal cycle removed too."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from earthmark.averages import group_sums, ratio
from earthmark.grids import COMMON_GRID, Floats
from earthmark.regions import Mask

WINDOW = 31  # days: the seasonal cycle is the mean over ±15


class DayMeans(NamedTuple):
    """For each day of the year, the mean map over some years, and how many days went into it."""

    mean: Floats
    days: Floats


def days_in_year(field: xr.DataArray) -> int:
    return 360 if field.time.dt.calendar == "360_day" else 365


def day_of_year(field: xr.DataArray) -> NDArray[np.int64]:
    """From 0. Day 366 counts as day 365, so that no day is dropped."""
    return np.minimum(field.time.dt.dayofyear.values, 365) - 1


def day_means(maps: Floats, days: NDArray[np.integer], length: int) -> DayMeans:
    """A cell that is missing on any of the days is missing from that day of the year."""
    sums = group_sums(maps, days, np.ones(len(days)), length)
    count = np.bincount(days, minlength=length).astype(float)
    complete = sums[:, 1] == count[:, None, None]
    mean = np.where(complete, sums[:, 0] / np.maximum(count, 1)[:, None, None], np.nan)
    return DayMeans(mean.astype(np.float32), count)


def seasonal_cycle(record: DayMeans, without: DayMeans | None = None) -> Floats:
    """The mean of the values within ±15 days of each day of the year.

    The days in `without` are left out wherever the others still fill the window, or nearly.
    """
    present = ~np.isnan(record.mean)

    def in_window(some: DayMeans) -> tuple[Floats, Floats]:
        days = present * some.days[:, None, None].astype(np.float32)
        total, count = (
            uniform_filter1d(x, WINDOW, axis=0, mode="wrap") * WINDOW
            for x in (np.where(present, some.mean, 0) * days, days)
        )
        return total, count.round()

    total, count = in_window(record)
    if without:
        own_total, own_count = in_window(without)
        spare = count - own_count >= 0.8 * WINDOW
        total, count = total - spare * own_total, count - spare * own_count
    return ratio(total, count)


def own_share(years: int) -> float:
    """The weight of a training day's own year in its seasonal cycle.

    At the plain 1/n, the slow variance of a training day is 1 − 1/n of the truth, and that of a
    test day 1 + 1/n: a shift that misleads any classifier that reads variance. With the weight α it
    is (1 − α)² (1 + 1/(n − 1)), and this α makes the two equal.
    """
    return 1 - (1 - years**-2) ** 0.5


def remove_global_mean(maps: Floats, mask: Mask) -> Floats:
    """Subtract from each 2.5° map its area mean over the mask, and put 0 outside the mask.

    A map with a missing cell inside the mask comes out wholly missing: a 0 in that cell would
    give the dataset away.
    """
    weights = COMMON_GRID.areas * mask / COMMON_GRID.areas[mask].sum()
    inside = np.where(mask, maps, 0)
    means = np.tensordot(inside, weights).astype(maps.dtype)
    return (inside - means[:, None, None]) * mask
