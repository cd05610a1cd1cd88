"""The one pass over daily values that `extremes` scores: yearly extremes, and counts of rain."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import dask.array
import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.grids import COMMON_GRID, Floats, Grid
from earthmark.pipelines.footprints import PLAIN, Footprint, shared_footprint, steps_present, width
from earthmark.pipelines.statistics import Statistic

SPELL = 5  # days, of Rx5day
WET = 1 - 1e-6  # mm/day; 1 mm is still wet after a round trip through kg m-2 s-1
MAX_MISSING_IN_YEAR, MAX_MISSING_IN_MONTH = 15, 3  # days
# The leading bits of a float32 number its octave and sixteenth of an octave. Binning on them needs
# no logarithm or search. The first bin also takes all lighter rain, and the last all heavier.
_DROPPED_BITS = 19
_FIRST_BIN, _LAST_BIN = np.array([2**-4, 2**11], np.float32).view(np.int32) >> _DROPPED_BITS
RAIN_EDGES = (np.arange(_FIRST_BIN, _LAST_BIN + 2, dtype=np.int32) << _DROPPED_BITS).view("f4")
RAIN_EDGES[0] = 0


class Extreme(NamedTuple):
    """The highest (sign 1) or lowest (sign −1) value of each year."""

    words: str
    units: str
    sign: int = 1


EXTREMES = {
    "pr": {
        "rx1day": Extreme("wettest day (Rx1day)", "mm/day"),
        "rx5day": Extreme("wettest five days (Rx5day)", "mm"),
    },
    "tasmax": {"txx": Extreme("highest daily maximum (TXx)", "K")},
    "tasmin": {"tnn": Extreme("lowest daily minimum (TNn)", "K", -1)},
    "tas": {
        "tgx": Extreme("highest daily mean", "K"),
        "tgn": Extreme("lowest daily mean", "K", -1),
    },
}
RAIN_SUMS = ("wet_share", "wet_rain")  # means over all days: of being wet, and of wet days' rain


@dataclass(frozen=True)
class YearlyExtremes(Statistic):
    """It is computed for each span, since a count of rain for each year would not be small."""

    version = 2
    frequencies = ("day",)

    footprint: Footprint = PLAIN

    def for_grids(self, own: Grid, other: Grid) -> Self:
        return replace(self, footprint=shared_footprint(own, other))

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return yearly_extremes(field, self.footprint)


def yearly_extremes(field: xr.DataArray, footprint: Footprint = PLAIN) -> xr.Dataset:
    """Each year's extremes on the 2.5° grid, lazily, from whole years of days in CMOR's units.

    The days are regridded first: the extreme of a cell's mean is milder than the mean of the
    extremes within it. For rain, `counts` holds each cell's days in the bins of RAIN_EDGES.
    `cover` is the share of each cell's footprint that has values in each year.
    """
    field = field.transpose("time", "lat", "lon")
    variable, clock, grid = str(field.name), field.time.dt, Grid.of(field)
    maps = dask.array.asarray(footprint.regrid(field).data).astype(np.float32)
    years, starts, lengths = np.unique(clock.year.values, return_index=True, return_counts=True)
    leads = (SPELL - 1) * np.isin(years - 1, years) * (variable == "pr")
    stretches = dask.array.concatenate(
        [
            maps[a - lead : a + n].rechunk(-1)
            for a, n, lead in zip(starts, lengths, leads, strict=True)
        ]
    )
    # Left unoptimised, the graph keeps the reads that it shares with other statistics.
    tasks = [
        dask.delayed(functools.partial(_reduce_year, variable=variable, months=months))(days)
        for days, months in zip(
            stretches.to_delayed(optimize_graph=False).ravel(),
            np.split(clock.month.values, starts[1:]),
            strict=True,
        )
    ]

    def gather(name: str, *shape: int, dtype: type = np.float32) -> dask.array.Array:
        shape = *shape, *COMMON_GRID.shape
        return dask.array.stack([dask.array.from_delayed(t[name], shape, dtype) for t in tasks])

    names = (*EXTREMES[variable], *(RAIN_SUMS if variable == "pr" else ()))
    found = {name: (("year", "lat", "lon"), gather(name)) for name in names}
    if variable == "pr":
        counts = gather("counts", RAIN_EDGES.size - 1, dtype=np.int16)
        found["counts"] = ("bin", "lat", "lon"), counts.sum(0, dtype=np.int32, split_every=4)
    covers = [
        footprint.cover(steps_present(field.data[a : a + n]), grid)
        for a, n in zip(starts, lengths, strict=True)
    ]
    found["cover"] = ("year", "lat", "lon"), dask.array.stack(covers)
    coords = {"year": years, "lat": COMMON_GRID.lat, "lon": COMMON_GRID.lon}
    return xr.Dataset(found, coords, {"footprint": width(footprint.cells or grid)})


def _reduce_year(stretch: Floats, variable: str, months: np.ndarray) -> dict[str, np.ndarray]:
    """`stretch` ends with the year, whose days are in `months`, and may begin a little before."""
    days = stretch[-len(months) :]
    whole = is_whole_year(days, months)
    if variable != "pr":
        return {
            name: np.where(whole, (np.fmax if extreme.sign > 0 else np.fmin).reduce(days), np.nan)
            for name, extreme in EXTREMES[variable].items()
        }
    stretch = stretch * np.float32(86400)
    rain = stretch[-len(months) :]
    counts, wet = count_rain(rain), rain >= WET
    present = counts.sum(0)
    maps = {
        "rx1day": np.fmax.reduce(rain),
        "rx5day": wettest_spell(stretch),
        "wet_share": ratio(wet.sum(0, np.int16), present),
        "wet_rain": ratio(np.fmax(rain * wet, 0).sum(0), present),
    }
    masked = {name: np.where(whole, x, np.nan).astype(np.float32) for name, x in maps.items()}
    return masked | {"counts": counts * whole}


def is_whole_year(days: Floats, months: np.ndarray) -> np.ndarray:
    """Whether each cell lacks few enough days, of the year and of every month, to have extremes."""
    by_month = np.split(np.isnan(days), np.flatnonzero(np.diff(months)) + 1)
    missing = np.stack([month.sum(0, np.uint8) for month in by_month])
    return (missing.sum(0) <= MAX_MISSING_IN_YEAR) & (missing.max(0) <= MAX_MISSING_IN_MONTH)


def wettest_spell(rain: Floats) -> Floats:
    """The highest total of SPELL days in a row along the first axis, of those that have no gap."""
    totals = rain[SPELL - 1 :].copy()
    for back in range(1, SPELL):
        totals += rain[SPELL - 1 - back : -back]
    return np.fmax.reduce(totals)


def count_rain(rain: Floats) -> np.ndarray:
    """The days in each bin of RAIN_EDGES, as (bin, lat, lon), of float32 (day, lat, lon) in mm."""
    size, (_, rows, columns) = RAIN_EDGES.size - 1, rain.shape
    counts = np.empty((size, rows, columns), np.int16)
    for row in range(rows):  # the counts of one row stay in the processor's cache
        bins = (rain[:, row].view(np.int32) >> _DROPPED_BITS).clip(_FIRST_BIN, _LAST_BIN)
        bins[np.isnan(rain[:, row])] = _LAST_BIN + 1
        places = (bins - _FIRST_BIN) * columns + np.arange(columns)
        tally = np.bincount(places.ravel(), minlength=(size + 1) * columns)
        counts[:, row] = tally.reshape(-1, columns)[:size]
    return counts


def percentile(counts: np.ndarray, percent: float) -> Floats:
    """The rain that `percent` of all days stay under, taking it to be even within each bin."""
    below = counts.cumsum(0)
    rank = percent / 100 * below[-1]
    bins = (below < rank).sum(0)
    up_to_end, inside = (np.take_along_axis(x, bins[None], 0)[0] for x in (below, counts))
    amount = RAIN_EDGES[bins + 1] - np.diff(RAIN_EDGES)[bins] * ratio(up_to_end - rank, inside)
    return amount * (bins > 0)  # the first bin is of dry days
