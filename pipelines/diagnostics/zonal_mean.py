"""Latitude-pressure sections of the zonal mean, and their errors by mass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Floats, regrid, transform_maps
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.diagnostics.mean_climate import BANDS, MAPS, seasonal_maps
from earthmark.pipelines.measures import Coverage, coverage_notes, regional_coverage
from earthmark.pipelines.statistics import (
    ALWAYS_ALOFT,
    Climatology,
    LowestPressure,
    Statistic,
    ever_underground,
    in_reported_units,
)
from earthmark.variables import VARIABLES, describe

SEASONS = ("ann", "djf", "jja")
_SIGNED = ("ua", "va", "wap")


@dataclass(frozen=True)
class ZonalMeans(Statistic):
    """Every month's zonal mean, which is all that the intervals need of single years."""

    keeps_time = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        rows = xr.Coordinates({"lat": COMMON_GRID.coords["lat"].variable})
        means = transform_maps(regrid(field), along_circles, rows)
        return xr.Dataset({"zonal": in_reported_units(means, field.name)})


def along_circles(maps: Floats) -> Floats:
    """[x]: the mean over the last axis, of the cells that are present."""
    return ratio(np.nansum(maps, -1), (~np.isnan(maps)).sum(-1, maps.dtype))


def thicknesses(hpa: Floats) -> Floats:
    """Δp of ascending levels, by the trapezoid rule: no air beyond the outermost is counted."""
    return np.diff(np.concatenate([hpa[:1], (hpa[1:] + hpa[:-1]) / 2, hpa[-1:]]))


def _seasons(months: Floats, calendar: str) -> Floats:
    """The SEASONS of (12, ...). The year, like a season, is missing if one of its months is."""
    means = seasonal_maps(months, calendar)[[MAPS.index(season) for season in SEASONS]]
    means[0][np.isnan(months).any(0)] = np.nan
    return means


def sections(model: xr.Dataset, reference: xr.Dataset) -> tuple[Floats, Floats, Floats]:
    """[m], [o] and the mass Δp · area that each value stands for, all as (season, plev, lat).

    Both means are over the same cells: those that both sides have, and that are above the ground.
    """
    hpa = model.plev.values
    m, o = (
        _seasons(x.transpose("month", "plev", "lat", "lon").values, x.calendar)
        for x in (model.climatology, reference.climatology)
    )
    underground = np.stack([ever_underground(p, model, reference) for p in hpa])
    shared = ~(np.isnan(m - o) | underground)
    mass = thicknesses(hpa)[:, None] * (shared * COMMON_GRID.areas).sum(-1)
    m, o = (along_circles(np.where(shared, x, np.nan)) for x in (m, o))
    return m, o, mass


def mass_mean(values: Floats, mass: Floats, axis: int | tuple[int, int] = (-2, -1)) -> Floats:
    return ratio((np.where(mass > 0, values, 0) * mass).sum(axis), mass.sum(axis))


def resampled_shifts(model: xr.Dataset, reference: xr.Dataset) -> Floats:
    """How leaving out each year moves [m] − [o], as (replicate, season, plev, lat)."""
    none = np.zeros((0, len(SEASONS), model.plev.size, model.lat.size))
    if "zonal" not in model or "zonal" not in reference:
        return none
    sides = [side.zonal.transpose("time", "plev", "lat") for side in (model, reference)]
    by_year = [x.values.astype(float).reshape(-1, 12, *x.shape[1:]) for x in sides]
    kept = jackknife.leave_out(*(np.arange(len(years)) for years in by_year))
    if not len(kept[0]):
        return none
    shifts = []
    for years, keep, side in zip(by_year, kept, sides, strict=True):
        whole = jackknife.means(years, np.ones((1, len(years)), bool))
        months = np.nan_to_num(jackknife.means(years, keep) - whole).swapaxes(0, 1)
        shifts.append(_seasons(months, side.time.dt.calendar).swapaxes(0, 1))
    return shifts[0] - shifts[1]


def _metrics(m: Floats, o: Floats, mass: Floats, shifts: Floats, units: str) -> Iterator[Metric]:
    errors = np.concatenate([[m - o], m - o + shifts])  # the error itself, and then its replicates
    for region, box in BANDS.items():
        weights = mass * box.rows(COMMON_GRID)
        bias, rms = mass_mean(errors, weights), np.sqrt(mass_mean(errors**2, weights))
        # About each level's own mean, or else the change with height would dwarf every error.
        contrast = np.sqrt(mass_mean((o - mass_mean(o, weights, -1)[..., None]) ** 2, weights))
        for s, season in enumerate(SEASONS):
            yield Metric(region, season, "bias_yp", bias[0, s], units, list(bias[1:, s]), "signed")
            yield Metric(region, season, "rms_yp", rms[0, s], units, list(rms[1:, s]))
            yield Metric(region, season, "std-obs_yp", contrast[s], units)


def zonal_mean(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """Each side holds a `Climatology` on levels, and may hold `ZonalMeans` and `LowestPressure`."""
    m, o, mass = sections(model, reference)
    if not mass.any():
        raise Unsuitable("the two have no cell of the 2.5° grid in common.")
    units, hpa = model.climatology.units, model.plev.values
    metrics = [
        *_metrics(m, o, mass, resampled_shifts(model, reference), units),
        Metric("global", "ann", "levels", float(mass[0].any(-1).sum())),
    ]
    attrs = {
        "long_name": f"Zonal mean of {describe(variable).long_name.lower()}",
        "units": units,
        "caption": (
            f"On the levels that both sides have: {', '.join(f'{p:g}' for p in hpa[::-1])} hPa. "
            "Both are averaged over the same longitudes, and a gap is where none is left."
        ),
    } | ({"signed": 1} if variable in _SIGNED else {})
    fields = xr.Dataset(
        {
            f"{side}_section": (("season", "plev", "lat"), values.astype(np.float32), attrs)
            for side, values in (("model", m), ("reference", o))
        },
        {
            "season": list(SEASONS),
            "plev": ("plev", hpa, {"long_name": "Pressure", "units": "hPa"}),
            "lat": model.lat.variable,
        },
    )
    difference = (model.climatology - reference.climatology).mean("month", skipna=False)
    notes = coverage_notes(np.fmax.reduce(difference.values))
    knows_ground = "lowest_ps" in model or "lowest_ps" in reference or difference.isnull().any()
    if hpa[-1] > ALWAYS_ALOFT and not knows_ground:
        notes.append("neither side has ps or blanks, so values below the ground count")
    return Scores(metrics, fields, notes, _coverage(model, reference))


def _coverage(model: xr.Dataset, reference: xr.Dataset) -> dict[str, Coverage]:
    """Of the columns in which some level has values, in the worst month."""
    m, o = (side.climatology.transpose("month", "plev", ...).values for side in (model, reference))
    bands = {name: COMMON_GRID.areas * box.mask(COMMON_GRID) for name, box in BANDS.items()}
    return regional_coverage(~np.isnan(m - o).all(1), ~np.isnan(o).all(1), bands)


DIAGNOSTIC = Diagnostic(
    name="zonal_mean",
    title="Zonal means",
    variables=tuple(name for name, variable in VARIABLES.items() if variable.on_levels),
    min_levels=3,
    unasked="quietly",
    needs=lambda variable, settings: [
        Need(Climatology()),
        Need(ZonalMeans(), optional=True),
        Need(LowestPressure(), ("ps",), spare=True),
    ],
    score=lambda model, reference, variable, _: zonal_mean(model, reference, variable),
    headline={
        "region": ["global"],
        "season": ["ann"],
        "statistic": ["bias_yp", "rms_yp", "levels"],
    },
    grade=Grade(
        "rms_yp",
        "the RMS error of the annual section, over the reference's spread along its levels",
        per="std-obs_yp",
        where={"region": ["global"], "season": ["ann"]},
    ),
    method=(
        "The monthly climatologies of the levels that both sides have are regridded to 2.5°. A "
        "cell that either side lacks, or that either side's surface pressure ever puts below the "
        "ground, is left out of both. What remains is averaged along each circle of latitude, and "
        "errors are weighted by the mass of air that each value stands for. They can be compared "
        "only between models that have the same levels."
    ),
    citations=(
        "Gleckler, P. J., K. E. Taylor and C. Doutriaux (2008): Performance metrics for climate "
        "models. J. Geophys. Res., 113, D06104, doi:10.1029/2007JD008972.",
    ),
)
