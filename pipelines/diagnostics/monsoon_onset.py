"""Monsoon onset and decay, from the accumulation of rain (Sperber and Annamalai 2014)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from earthmark.averages import MIN_COVERAGE, ratio
from earthmark.calendars import month_lengths
from earthmark.errors import Unsuitable
from earthmark.grids import (
    COMMON_GRID,
    MIN_VALID_AREA,
    Floats,
    Grid,
    overlap_weights,
    transform_maps,
)
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.masks import MAX_LACKING, lasting_gaps, without
from earthmark.pipelines.measures import SKIPPED
from earthmark.pipelines.statistics import Statistic, in_reported_units
from earthmark.regions import Box, land_fraction

ONSET = 0.2
PENTADS = 73


class Monsoon(NamedTuple):
    box: Box
    land_only: bool
    first_month: int
    decay: float = 0.8


MONSOONS = {
    "AIR": Monsoon(Box(7, 25, 65, 85), True, 1),
    "AUS": Monsoon(Box(-20, -10, 120, 150), True, 7),
    "Sahel": Monsoon(Box(13, 18, -10, 10), True, 1),
    "GoG": Monsoon(Box(0, 5, -10, 10), False, 1, decay=0.6),
    "NAmo": Monsoon(Box(20, 37, -112, -103), False, 1),
    "SAmo": Monsoon(Box(-20, 2.5, -65, -40), True, 7),
}


@dataclass(frozen=True)
class MonsoonRain(Statistic):
    version = 2
    frequencies = ("day",)
    keeps_time = True
    uses_land = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return xr.Dataset({"rain": monsoon_rain(field.drop_vars("land"), field.land.values)})


def monsoon_rain(pr: xr.DataArray, land: Floats | None = None) -> xr.DataArray:
    """Daily rain in the parts of each region, as (time, part). `land` is a fraction from 0 to 1.

    A region is a set of the dataset's own cells, as in PMP. A part is what a cell of the 2.5° grid
    holds of it, so that a side can be cut to the parts that the other has. `part` numbers those
    cells, region after region, and `weight` is each part's share of its region.
    """
    grid = Grid.of(pr)
    land = land_fraction(grid) if land is None else land
    shares = sparse.kron(
        *overlap_weights(COMMON_GRID, grid), "csr"
    ).T  # of each own cell, in 2.5° cells
    regions = []
    for box, land_only, *_ in MONSOONS.values():
        areas = grid.areas * box.mask(grid) * box.is_covered(grid) * (land if land_only else 1)
        regions.append(shares * (areas / (areas.sum() or 1)).ravel())
    weights = sparse.vstack(regions, "csr")
    weights.eliminate_zeros()
    totals = weights.sum(1)
    # A grid that reaches no region keeps one part with no weight: NetCDF 3 has no empty axis.
    parts = np.flatnonzero(totals) if totals.any() else np.array([0])
    cells = np.unique(weights.indices)
    means = functools.partial(_part_means, cells=cells, weights=weights[parts][:, cells])
    coords = xr.Coordinates({"part": parts.astype(np.int32), "weight": ("part", totals[parts])})
    return in_reported_units(transform_maps(pr, means, coords), "pr")


def _part_means(maps: Floats, cells: np.ndarray, weights: sparse.csr_array) -> Floats:
    values = maps.reshape(len(maps), -1)[:, cells]
    valid = np.isfinite(values) @ weights.T
    enough = valid >= MIN_VALID_AREA * weights.sum(1)
    return ratio(np.nan_to_num(values) @ weights.T, valid * enough).astype(maps.dtype)


def regional_rain(model: xr.DataArray, reference: xr.DataArray, name: str) -> list[xr.DataArray]:
    """Each side's daily mean over a region, from `monsoon_rain`, in the parts the reference has.

    The reference has one set of dates for all models, so it is not cut to a model's parts. A model
    that lacks over MAX_LACKING more of the region has no series.
    """
    number = list(MONSOONS).index(name)
    model, reference = (
        rain.isel(part=rain.part.values // COMMON_GRID.areas.size == number)
        for rain in (model, reference)
    )
    gaps = lasting_gaps(reference).assign_coords(part=reference.part.values)
    seen = gaps.reindex(part=model.part.values, fill_value=False)
    lacking = ((lasting_gaps(model) & ~seen) * model.weight).sum("part").max()
    ours = _mean_of_parts(without(model, seen)).where(lacking <= MAX_LACKING)
    return [ours, _mean_of_parts(without(reference, gaps))]


def _mean_of_parts(rain: xr.DataArray) -> xr.DataArray:
    """Missing on days when under MIN_COVERAGE of the region has values."""
    values, weights = rain.transpose("time", "part").values, rain.weight.values
    valid = np.isfinite(values) @ weights
    means = ratio(np.nan_to_num(values) @ weights, valid * (valid >= MIN_COVERAGE))
    return xr.DataArray(means, {"time": rain.time.variable})


def pentad_means(rain: xr.DataArray, first_month: int = 1) -> Floats:
    """Of one region's series over whole years, as (year, 73). 29 February joins its pentad.

    The 72 pentads of a 360-day year are interpolated to 73, by their dates in a real year.
    """
    dates = rain.time.dt
    is_360 = dates.calendar == "360_day"
    real_lengths = np.roll(month_lengths("noleap"), 1 - first_month).astype(int)
    lengths = np.full(12, 30) if is_360 else real_lengths
    year, month = np.divmod(12 * dates.year.values + dates.month.values - first_month, 12)
    day = (lengths.cumsum() - lengths)[month] + np.minimum(dates.day.values, lengths[month]) - 1
    count, present = lengths.sum() // 5, rain.notnull().values
    years, position = np.unique(year, return_inverse=True)
    sums: Any = (
        np.bincount(count * position + day // 5, x, count * years.size)
        for x in (np.nan_to_num(rain), present)
    )
    pentads = ratio(*sums).reshape(-1, count)[np.bincount(position) >= lengths.sum()]
    if not is_360:
        return pentads
    middles = ((real_lengths.cumsum() - real_lengths)[:, None] + np.arange(2, 30, 5)).ravel()
    evenly = np.linspace(middles[0], middles[-1], PENTADS)
    return np.reshape([np.interp(evenly, middles, one) for one in pentads], (-1, PENTADS))


def accumulation(pentads: Floats) -> Floats:
    """The share of a year's rain that has fallen by the end of each pentad."""
    total = pentads.cumsum(-1)
    return ratio(total, total[..., -1:])


def onset_and_decay(share: Floats, decay_level: float = 0.8) -> dict[str, float]:
    """The pentads, counted from 0, by which 20 % and `decay_level` of the rain have fallen."""
    onset, decay = (int(np.argmax(share >= level)) for level in (ONSET, decay_level))
    slope = (share[decay] - share[onset]) / (decay - onset) if decay > onset else np.nan
    return {
        "onset_index": onset,
        "decay_index": decay,
        "duration": decay - onset + 1,
        "slope": slope,
    }


def monsoon_onset(model: xr.DataArray, reference: xr.DataArray) -> Scores:
    """Score one set of `monsoon_rain` series against another."""
    metrics: list[Metric] = []
    curves, skipped = {}, []
    for name, monsoon in MONSOONS.items():
        years = [
            pentad_means(rain, monsoon.first_month)
            for rain in regional_rain(model, reference, name)
        ]
        means = [accumulation(ratio(np.nansum(p, 0), np.isfinite(p).sum(0))) for p in years]
        if np.isnan(means).any():
            skipped.append(name)
            continue
        metrics += _metrics(name, *means)
        curves[name] = xr.Dataset(
            {
                "model": ("pentad", means[0]),
                "reference": ("pentad", means[1]),
                "single_years": (("year", "pentad"), accumulation(years[0])),
            },
            {"year": np.arange(len(years[0])) + model.time.dt.year.values[0]},
        )
    why = "a side lacks too many cells there, or has no rain or no whole monsoon year"
    if not curves:
        raise Unsuitable(f"in every monsoon region, {why}.")
    fields = xr.concat(curves.values(), "region", join="outer", data_vars="all").assign_coords(
        region=list(curves)
    )
    notes = [f"{', '.join(skipped)} skipped: {why}"] if skipped else []
    return Scores(metrics, fields, notes, dict.fromkeys(skipped, SKIPPED))


def _metrics(region: str, model: Floats, reference: Floats) -> Iterator[Metric]:
    for of_reference, share in ((False, model), (True, reference)):
        for name, value in onset_and_decay(share, MONSOONS[region].decay).items():
            units = "pentad-1" if name == "slope" else "pentad"
            yield Metric(region, "ann", name, value, units, of_reference=of_reference)


DIAGNOSTIC = Diagnostic(
    name="monsoon_onset",
    title="Monsoon onset and decay",
    variables=("pr",),
    needs=lambda variable, settings: [Need(MonsoonRain())],
    score=lambda model, reference, *_: monsoon_onset(model.rain, reference.rain),
    headline={"statistic": ["onset_index", "decay_index", "duration"]},
    unbroken=True,
    version=2,
    grade=Grade("onset_index", "the delay of the onset", slight=3, beside_observed=True),
    method=(
        "The mean rain of six regions is accumulated over 73 pentads. The monsoon sets in when "
        "20 % of the year's rain has fallen, and decays at 80 % (60 % in the Gulf of Guinea)."
    ),
    citations=(
        "Sperber and Annamalai (2014). The use of fractional accumulated precipitation for the "
        "evaluation of the annual cycle of monsoons. Clim. Dyn. 43, 3219-3244. "
        "doi:10.1007/s00382-014-2099-3",
    ),
)
