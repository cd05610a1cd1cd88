"""AIMIP's E4: how much the days vary about the mean of their month."""

import functools
from dataclasses import dataclass

import dask.array
import numpy as np
import xarray as xr

from earthmark.averages import MIN_COVERAGE, ratio
from earthmark.grids import COMMON_GRID, Floats, Grid, regrid
from earthmark.pipelines import aimip
from earthmark.pipelines.damping import restore, source_grid
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.footprints import PLAIN, covered_alike, steps_present
from earthmark.pipelines.measures import area_mean
from earthmark.pipelines.statistics import Statistic, in_reported_units
from earthmark.study import DiagnosticSettings, Period


class Settings(DiagnosticSettings, frozen=True):
    period: Period = (1979,)


@dataclass(frozen=True)
class DailySpread(Statistic):
    """`daily_spread` on the dataset's own grid, which is then regridded to 2.5°, as in AIMIP.

    Regridding the days first would average away the small scales that a blurred model lacks.
    Ingest's regridding of a finer grid does some of that, which is undone.
    """

    version = 3
    frequencies = ("day",)

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        stamps, grid = field.time.dt, Grid.of(field)
        months = 12 * stamps.year.values + stamps.month.values
        days = field.transpose("time", "lat", "lon").data
        if source := source_grid(field):
            undo = functools.partial(restore, source=source, stored=grid, widen=True)
            days = dask.array.asarray(days).rechunk({1: -1, 2: -1}).map_blocks(undo, meta=days)
        spread = xr.DataArray(daily_spread(days, months), grid.coords, ("lat", "lon"))
        cover = PLAIN.cover(spread.notnull().data, grid)
        return xr.Dataset(
            {
                "spread": in_reported_units(regrid(spread), field.name),
                "cover": (("lat", "lon"), cover),
            },
            COMMON_GRID.coords,
        )


def daily_spread(days: Floats, months: np.ndarray) -> Floats:
    """√(Σ (x − x̄ₘ)² / N) over the N days that a cell has, where x̄ₘ is the mean of the day's month.

    It is lazy, and holds a month at a time. `months` labels the days, in ascending order. A cell
    is missing if it has under MIN_COVERAGE of the days of any month, since the spread changes with
    the season. A day with no values at all does not count against it.
    """
    lengths = tuple(np.unique(months, return_counts=True)[1].tolist())
    monthly = dask.array.asarray(days).rechunk((lengths, -1, -1))
    sums = monthly.map_blocks(
        _month_sums, new_axis=1, chunks=(1, 2, *days.shape[1:]), meta=np.empty((0,) * 4)
    ).sum(0, split_every=4)
    return np.sqrt(ratio(sums[0], sums[1]))


def _month_sums(days: Floats) -> Floats:
    """Σ (x − x̄)² and the number of days, as (1, 2, lat, lon), from one month."""
    count = steps_present(days)
    total = np.sum if count.min() == len(days) else np.nansum
    departures = days - ratio(total(days, 0), count).astype(days.dtype)
    squares = total(np.square(departures, out=departures), 0).astype(float)
    enough = count >= MIN_COVERAGE * np.isfinite(np.fmax.reduce(days, (1, 2))).sum()
    return np.stack([np.where(enough, squares, np.nan), count])[None]


def variability(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """Each side holds a `DailySpread`."""
    m, o, units = model.spread.values, reference.spread.values, reference.spread.units
    alike = covered_alike(model.cover.values, reference.cover.values)
    weights, notes = aimip.scored_cells(np.where(alike, m - o, np.nan), reference, variable)
    ours, theirs = (area_mean(spread, weights) for spread in (m, o))
    metrics = [
        Metric("global", "ann", "daily_std", float(ours), units),
        Metric("global", "ann", "daily_std-obs", float(theirs), units),
        Metric("global", "ann", "daily_std_ratio", float(ratio(ours, theirs))),
        *aimip.pattern_metrics("daily_std", "ann", m, o, weights, units),
    ]
    fields = aimip.map_fields(
        {"model_daily_std": m, "reference_daily_std": o},
        weights,
        long_name=f"Daily variability of {aimip.in_words(variable)}",
        units=units,
        caption="The standard deviation of days about their month's mean. Too little is too calm.",
    )
    return Scores(metrics, fields, notes)


DIAGNOSTIC = Diagnostic(
    name="aimip_variability",
    title="AIMIP E4: daily variability",
    unasked="never",
    unbroken=True,
    version=3,
    settings=Settings,
    periods=lambda settings: {"": settings.period},
    needs=lambda variable, _: [Need(DailySpread()), *aimip.ground(variable)],
    score=lambda model, reference, variable, _: variability(model, reference, variable),
    headline={"statistic": ["daily_std", "daily_std_ratio"]},
    grade=Grade("daily_std_ratio", "the daily standard deviation, over the reference's", ideal=1),
    method=(
        "On each side's own grid, daily means lose the mean of their own month. The standard "
        "deviation of what is left is regridded to 2.5°, and averaged over 87.5°S-87.5°N. Larger "
        "cells vary less, above all in rain, so AIMIP sets models of about 1° against ERA5 at 1°."
    ),
    citations=(aimip.HENN,),
)
