"""The mean climate: errors of the monthly climatology on the 2.5° grid (Gleckler et al. 2008)."""

import functools
from collections.abc import Iterator

import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.calendars import MONTHS, month_lengths
from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Floats
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.measures import (
    Coverage,
    area_mean,
    compare,
    coverage_notes,
    regional_coverage,
)
from earthmark.pipelines.statistics import Climatology, MonthlyMaps, meets_ground
from earthmark.regions import Box, is_land, land_fraction

SEASONS = {"djf": [11, 0, 1], "mam": [2, 3, 4], "jja": [5, 6, 7], "son": [8, 9, 10]}
MAPS = ("ann", *SEASONS)
BANDS = {"global": Box(), "NHEX": Box(30, 90), "SHEX": Box(-90, -30), "TROPICS": Box(-30, 30)}


@functools.cache
def region_weights() -> dict[str, Floats]:
    """Cell areas inside each region, and 0 outside: each band whole, over land and over ocean."""
    land = is_land(COMMON_GRID)
    return {
        (surface + band).replace("_global", ""): COMMON_GRID.areas * box.mask(COMMON_GRID) * cells
        for surface, cells in (("", True), ("land_", land), ("ocean_", ~land))
        for band, box in BANDS.items()
    }


def seasonal_maps(months: Floats, calendar: str) -> Floats:
    """The annual and the four seasonal means of a climatology (12, ...).

    As in PMP, the annual mean is the plain mean of the months present. A season weighs its
    months by their true length, and is missing if one of them is.
    """
    days = month_lengths(calendar).astype(months.dtype)
    annual = months.mean(0)
    if np.isnan(annual).any():
        annual = ratio(np.nansum(months, 0), (~np.isnan(months)).sum(0, months.dtype))
    seasons = [sum(days[n] / days[s].sum() * months[n] for n in s) for s in SEASONS.values()]
    return np.stack([annual, *seasons])


def space_time_std(months: Floats, weights: Floats) -> Floats:
    """√(mean over t of ⟨(x_t − μ)²⟩), with μ the mean over t of ⟨x_t⟩."""
    departures = months - np.nanmean(months)
    mean, square = (area_mean(departures**n, weights).mean(0) for n in (1, 2))
    return np.sqrt(np.maximum(square - mean**2, 0))


def zonal_measures(model: Floats, reference: Floats, weights: Floats) -> dict[str, Floats]:
    """Errors of the zonal mean [x] over shared cells, and of the departure from it, x − [x].

    A row of the zonal mean weighs Δsin φ, however few cells it holds.
    """
    shared = (weights > 0) & ~np.isnan(model - reference)
    m, o = (
        ratio(np.where(shared, x, 0).sum(1), shared.sum(1))[:, None] for x in (model, reference)
    )
    eddies = compare(model - m, reference - o, weights)
    return {
        "rms_y": np.sqrt(area_mean((m - o) ** 2, COMMON_GRID.areas[:, :1])),
        "rms_devzm": eddies["rms"],
        "std_xy_devzm": eddies["std"],
        "std-obs_xy_devzm": eddies["std-obs"],
    }


def has_opposite_sign(variable: str, model: Floats, reference: Floats) -> bool:
    """Whether annual maps show a wind stress that is counted the other way from the reference's.

    Its pattern must be the opposite one, and turning it over must bring it closer.
    """
    if variable not in ("tauu", "tauv"):
        return False
    is_opposite = compare(model, reference, COMMON_GRID.areas)["cor"] < -0.5
    return bool(is_opposite and area_mean(model * reference, COMMON_GRID.areas) < 0)


def annual_and_monthly_maps(model: xr.DataArray, reference: xr.DataArray) -> list[Floats]:
    """The MAPS and then the 12 months of two climatologies, as (map, lat, lon) for each.

    In each cell, both annual means are of the months that both sides have.
    """
    shared, sides = ~np.isnan(model.values - reference.values), []
    for side in (model, reference):
        maps = np.concatenate([seasonal_maps(side.values, side.calendar), side.values])
        if not shared.all():
            maps[0] = ratio(np.where(shared, side.values, 0).sum(0), shared.sum(0))
        sides.append(maps)
    return sides


def in_shared_years(model: xr.Dataset, reference: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    """Both sides without the months that either lacks in a cell, where that differs by year.

    An observed record that grows from year to year would otherwise meet a trend as a bias.
    """
    sides = model, reference
    if not all("maps" in side for side in sides):
        return sides
    if not np.array_equal(model.time.dt.year, reference.time.dt.year):
        return sides
    absent = [np.isnan(side.maps.values).reshape(-1, 12, *COMMON_GRID.shape) for side in sides]
    shared = ~(absent[0] | absent[1])
    unlike = (absent[0] != absent[1]).any(0) & shared.any(0)
    if not unlike.any():
        return sides

    def cut(side: xr.Dataset) -> xr.Dataset:
        maps = np.where(shared, side.maps.values.reshape(shared.shape), np.nan)
        months = np.where(unlike, ratio(np.nansum(maps, 0, float), shared.sum(0)), side.climatology)
        return side.assign(
            maps=side.maps.copy(data=maps.reshape(side.maps.shape)),
            climatology=side.climatology.copy(data=months),
        )

    return cut(model), cut(reference)


def _coverage(model: xr.Dataset, reference: xr.Dataset, variable: str) -> dict[str, Coverage]:
    """Of each region by the climatologies, and of the reference in the model's worst month.

    A field that may be absent from the land is expected only on the open sea.
    """
    is_marine = variable in ("tos", "siconc") or meets_ground(variable)
    expected = land_fraction(COMMON_GRID) < 0.01 if is_marine else True
    ours, theirs = (side.climatology.notnull().values for side in (model, reference))
    usual = regional_coverage(ours & theirs, theirs, region_weights(), expected)
    if "maps" not in model or (ours := model.maps.notnull().values).all():
        return usual
    if "maps" in reference and np.array_equal(model.time.dt.year, reference.time.dt.year):
        theirs = reference.maps.notnull().values
    # Months with no values at all are a matter of time, and not of area.
    theirs = np.resize(theirs, ours.shape) & ours.any((1, 2), keepdims=True)
    worst = regional_coverage(ours & theirs, theirs, region_weights())
    return {
        region: own._replace(of_reference=worst.get(region, own).of_reference)
        for region, own in usual.items()
    }


def resampled_errors(
    error: Floats, model: xr.DataArray, reference: xr.DataArray, sign: int = 1
) -> dict[str, Floats]:
    """The jackknife's replicates of the errors, each as (replicate, map, region).

    `error` is the climatology's, (12, lat, lon). The `MonthlyMaps` give how leaving out a year
    moves it.
    """
    sides = [maps.values.reshape(-1, 12, *COMMON_GRID.shape) for maps in (model, reference)]
    kept = jackknife.leave_out(*(np.arange(len(years)) for years in sides))
    if not len(kept[0]):
        return {}
    errors = error.astype(np.float32)
    for years, keep, factor in zip(sides, kept, (sign, -1), strict=True):
        anomalies = years - jackknife.means(years, np.ones((1, len(years)), bool))
        shifts = jackknife.means(anomalies, keep)
        errors = errors + factor * np.where(np.isnan(shifts), 0, shifts)
    weights = np.stack(list(region_weights().values()), dtype=np.float32)
    maps = seasonal_maps(errors.swapaxes(0, 1), model.time.dt.calendar).swapaxes(0, 1)
    return {
        "bias_xy": area_mean(maps, weights),
        "mae_xy": area_mean(abs(maps), weights),
        "rms_xy": np.sqrt(area_mean(maps**2, weights)),
        "rms_xyt": np.sqrt(area_mean(errors**2, weights).mean(1, keepdims=True)),
    }


def mean_climate(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """Score one `Climatology` against another. If both have `MonthlyMaps`, errors get intervals."""
    coverage = _coverage(model, reference, variable)
    if not meets_ground(variable):  # whose gaps PMP leaves as they are
        model, reference = in_shared_years(model, reference)
    notes, units, sides = [], model.climatology.units, (model.climatology, reference.climatology)
    m, o = annual_and_monthly_maps(*sides)
    if np.isnan(m[0] - o[0]).all():
        raise Unsuitable("the two have no cell of the 2.5° grid in common.")
    notes += coverage_notes(m[0] - o[0])
    if (spacing := max(side.attrs.get("spacing", 0) for side in sides)) > 3:
        notes.append(
            f"a side's grid is as coarse as {spacing:.3g}°, and on the 2.5° grid its "
            "steps can count as error"
        )
    months = slice(len(MAPS), None)
    if (sign := -1 if has_opposite_sign(variable, m[0], o[0]) else 1) < 0:
        m = -m
        notes.append("the model's sign is flipped, since it opposes the reference's")
    fields = xr.Dataset(
        {
            name: (
                ("season", "lat", "lon"),
                maps[: len(MAPS)].astype(np.float32),
                {"units": units},
            )
            for name, maps in (("model", m), ("reference", o))
        },
        {"season": list(MAPS), "lat": model.lat.variable, "lon": model.lon.variable},
    )
    metrics = {metric[:3]: metric for metric in _metrics(m, o, units)}
    if "maps" in model and "maps" in reference:
        for name, replicates in resampled_errors(
            (m - o)[months], model.maps, reference.maps, sign
        ).items():
            for season, by_region in zip(MAPS, replicates.transpose(1, 2, 0), strict=False):
                for region, values in zip(region_weights(), by_region, strict=True):
                    place = region, season, name
                    metrics[place] = metrics[place]._replace(
                        replicates=values, scale="signed" if name == "bias_xy" else "positive"
                    )
    return Scores(list(metrics.values()), fields, notes, coverage)


def _metrics(m: Floats, o: Floats, units: str) -> Iterator[Metric]:
    weights = np.stack(list(region_weights().values()))
    measures = compare(m, o, weights)
    months = slice(len(MAPS), None)
    whole_year = {
        "rms_xyt": np.sqrt(np.mean(measures["rms"][months] ** 2, 0)),
        "std_xyt": space_time_std(m[months], weights),
        "std-obs_xyt": space_time_std(o[months], weights),
    }
    for r, region in enumerate(region_weights()):
        for name, values in measures.items():
            for season, value in zip((*MAPS, *MONTHS), values[:, r], strict=True):
                yield Metric(region, season, f"{name}_xy", value, "1" if name == "cor" else units)
        annual = {name: values[r] for name, values in whole_year.items()}
        for name, value in (annual | zonal_measures(m[0], o[0], weights[r])).items():
            yield Metric(region, "ann", name, float(value), units)


DIAGNOSTIC = Diagnostic(
    name="mean_climate",
    title="Mean climate",
    version=2,
    needs=lambda variable, settings: [Need(Climatology()), Need(MonthlyMaps(), optional=True)],
    score=lambda model, reference, variable, _: mean_climate(model, reference, variable),
    headline={
        "region": ["global"],
        "season": ["ann"],
        "statistic": ["bias_xy", "rms_xy", "cor_xy"],
    },
    grade=Grade(
        "rms_xy",
        "the RMS error over the reference's spatial σ",
        per="std-obs_xy",
        where={"region": ["global"], "season": ["ann"]},
    ),
    method=(
        "Each side's monthly climatology is formed on its own grid and regridded conservatively "
        "to 2.5°. Errors are weighted by area, over the cells and months that both sides have."
    ),
    citations=(
        "Gleckler, Taylor and Doutriaux (2008). Performance metrics for climate models. J. "
        "Geophys. Res. 113, D06104. doi:10.1029/2007JD008972",
        "Taylor (2001). Summarizing multiple aspects of model performance in a single diagram. "
        "J. Geophys. Res. 106, 7183-7192. doi:10.1029/2000JD900719",
    ),
)
