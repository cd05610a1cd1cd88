"""Statistics: the small things that one pass over a stored array leaves for scoring.

Those that several diagnostics share are here. One that a single diagnostic needs lives with it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from earthmark.averages import MIN_COVERAGE, group_sums, ratio
from earthmark.grids import COMMON_GRID, Floats, Grid, regrid, transform_maps
from earthmark.pipelines.measures import area_mean
from earthmark.regions import land_fraction
from earthmark.variables import reported_units, split_level

ALWAYS_ALOFT = 500  # hPa; no cell of 2.5° has its ground as high


@dataclass(frozen=True)
class Statistic:
    """A lazy reduction of a field. Equal statistics are computed once, whoever asks for them."""

    version: ClassVar = 1  # raise it when the values change, and stored ones become stale
    frequencies: ClassVar[tuple[str, ...]] = ("mon",)  # that it can work from, the best first
    # A statistic that keeps a `time` axis is computed once for all spans, and cut when scored.
    keeps_time: ClassVar = False
    uses_land: ClassVar = (
        False  # whether the field needs its land fraction, as the coordinate `land`
    )

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        """`field` is in the store's normal form, over whole years, and may be lazy."""
        raise NotImplementedError

    def for_span(self, days: int) -> Self:
        """The statistic for a pair whose shorter record has this many days."""
        return self

    def for_grids(self, own: Grid, other: Grid) -> Self:
        """The statistic for a side on the grid `own`, whose other side is on the grid `other`."""
        return self


def gather(statistics: Iterable[tuple[xr.Dataset, float | None]]) -> xr.Dataset:
    """One side's statistics as one Dataset. Those that come with a level are joined on `plev`."""
    plain, columns = [], defaultdict(list)
    for statistic, hpa in statistics:
        if hpa is None:
            plain.append(statistic)
        else:
            columns[tuple(statistic.data_vars)].append(statistic.expand_dims(plev=[hpa]))
    stacked = [
        xr.concat(levels, "plev", "all", "minimal", compat="override", join="override")
        for levels in columns.values()
    ]
    # A borrowed statistic may be on another calendar, but has the same whole years.
    return xr.merge(
        [*stacked, *plain], join="override", compat="override", combine_attrs="override"
    )


def with_land(field: xr.DataArray, sftlf: xr.DataArray | None) -> xr.DataArray:
    """Give a field the coordinate `land`: the dataset's own land fraction, or else GSHHG's."""
    grid = Grid.of(field)
    if sftlf is None:
        land = land_fraction(grid)
    else:
        land = regrid(sftlf.compute(scheduler="synchronous"), grid).fillna(0).values / 100
    return field.assign_coords(land=(("lat", "lon"), land))


def in_reported_units(values: xr.DataArray, variable: object) -> xr.DataArray:
    units, factor = reported_units(str(variable))
    return (
        (values if factor == 1 else values * factor)
        .drop_attrs(deep=False)
        .assign_attrs(units=units)
    )


def step_lengths(field: xr.DataArray) -> Floats:
    """In days for monthly means. Shorter steps are all alike."""
    stamps = field.time.dt
    monthly = np.unique(12 * stamps.year.values + stamps.month.values).size == field.time.size
    return stamps.days_in_month.values.astype(float) if monthly else np.ones(field.time.size)


def grouped_mean(
    field: xr.DataArray, groups: np.ndarray, dim: str, labels: np.ndarray
) -> xr.DataArray:
    """The mean of the steps in each group, weighted by their length. Groups index `labels`."""
    maps = field.transpose("time", "lat", "lon").data
    sums = group_sums(maps, groups, step_lengths(field), len(labels))
    means = xr.DataArray(ratio(sums[:, 0], sums[:, 1]), dims=(dim, "lat", "lon"), name=field.name)
    return means.assign_coords(Grid.of(field).coords).assign_coords({dim: labels})


def monthly_climatology(field: xr.DataArray) -> xr.DataArray:
    """The mean of each calendar month. Missing steps drop out of the sum and of the weights."""
    means = grouped_mean(field, field.time.dt.month.values - 1, "month", np.arange(1, 13))
    return means.assign_attrs(calendar=field.time.dt.calendar)


@dataclass(frozen=True)
class Climatology(Statistic):
    """The twelve monthly means, formed on the dataset's own grid and then regridded to 2.5°.

    Where the mask moves from year to year, as at 850 hPa, the other order gives other numbers.
    So this statistic cannot keep its years, and is computed for each span.
    """

    frequencies = ("mon", "clim")

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        months = in_reported_units(regrid(monthly_climatology(field)), field.name)
        return xr.Dataset(
            {
                "climatology": months.assign_attrs(
                    calendar=field.time.dt.calendar, spacing=max(Grid.of(field).spacing)
                )
            }
        )


@dataclass(frozen=True)
class MonthlyMaps(Statistic):
    """Every monthly mean on the 2.5° grid."""

    keeps_time = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return xr.Dataset({"maps": in_reported_units(regrid(field), field.name)})


@dataclass(frozen=True)
class LowestPressure(Statistic):
    """The lowest monthly mean of `ps` in each 2.5° cell, in hPa. It is infinite where unknown."""

    frequencies = ("mon", "clim")

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        lowest = regrid(field).fillna(np.inf).min("time", skipna=False)
        return xr.Dataset({"lowest_ps": in_reported_units(lowest, "ps")})


def meets_ground(variable: str) -> bool:
    """Whether the variable is on a pressure level that can lie below the ground."""
    return (split_level(variable)[1] or 0) > ALWAYS_ALOFT


def ever_underground(hpa: float, *sides: xr.Dataset) -> np.ndarray:
    """The 2.5° cells where the `LowestPressure` of any side that has one is under a level's."""
    lowest = [side.lowest_ps.values for side in sides if "lowest_ps" in side]
    return np.min([np.full(COMMON_GRID.shape, np.inf), *lowest], 0) < hpa


def regional_means(field: xr.DataArray, weights: Mapping[str, Floats]) -> xr.DataArray:
    """The weighted mean of each map over each region, if MIN_COVERAGE of its weight has values."""
    stacked = np.stack(list(weights.values()))
    rows, columns = (indices[None] for indices in np.nonzero(stacked.any(0)))
    inside = stacked[:, rows, columns]
    regions = xr.Coordinates({"region": list(weights)})

    def means(maps: Floats) -> Floats:
        cells = maps[..., rows, columns]
        covered = area_mean(np.isfinite(cells).astype(float), inside) >= MIN_COVERAGE
        return np.where(covered, area_mean(cells, inside), np.nan)

    return transform_maps(field, means, regions)
