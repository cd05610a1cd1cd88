"""El Niño: the Niño 3.4 index, and how each field follows it."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Floats, Grid
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.measures import compare, coverage_notes
from earthmark.pipelines.statistics import MonthlyMaps, Statistic, regional_means
from earthmark.regions import Box

NINO34 = Box(-5, 5, 190, 240)
MIN_SPREAD = 1e-3  # K; an index that varies less is rounding error


@dataclass(frozen=True)
class Nino34(Statistic):
    version = 2
    keeps_time = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        return xr.Dataset({"sst": nino34_temperature(field)})


def nino34_temperature(sst: xr.DataArray) -> xr.DataArray:
    """The mean over the box, in which a cell on its edge counts by the part that is inside."""
    grid = Grid.of(sst)
    weights = NINO34.areas(grid) * NINO34.is_covered(grid)
    return regional_means(sst, {"Nino34": weights}).isel(region=0, drop=True)


def monthly_anomalies(months: Floats) -> Floats:
    """Subtract each calendar month's mean from whole years of months. Nothing is detrended."""
    years = months.reshape(-1, 12, *months.shape[1:])
    return (years - years.mean(0, dtype=float).astype(years.dtype)).reshape(months.shape)


def detrended_anomalies(months: Floats) -> Floats:
    """A series of whole years, less each calendar month's mean and the least-squares trend.

    The two are fitted together. One after the other, they would leave a sawtooth of a drift.
    """
    anomalies = monthly_anomalies(months.astype(float))
    time = monthly_anomalies(np.arange(months.size, dtype=float))
    return anomalies - time * ratio(time @ anomalies, time @ time)


def regression_map(maps: Floats, index: Floats) -> Floats:
    """cov(index, field) / var(index), per K.

    The index is an anomaly; a cell with a gap is missing. A detrended index is uncorrelated with
    any trend of the field, so the slope is then that of the detrended field.
    """
    return np.tensordot(index.astype(maps.dtype), monthly_anomalies(maps), 1) / (index @ index)


def enso(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """Each side holds `sst` from `nino34_temperature`, and the `maps` of `MonthlyMaps`."""
    indices = [detrended_anomalies(side.sst.values) for side in (model, reference)]
    spreads = [index.std(ddof=1) for index in indices]
    if np.isnan(spreads).any() or spreads[1] <= MIN_SPREAD:
        raise Unsuitable(
            "a side has no Niño 3.4 anomalies: the box is missing, or each year is the same but "
            "for a trend."
        )
    o = regression_map(reference.maps.values, indices[1])
    if varies := spreads[0] > MIN_SPREAD:
        m = regression_map(model.maps.values, indices[0])
        notes = coverage_notes(m - o)
    else:
        m = np.full_like(o, np.nan)
        notes = ["the model's Niño 3.4 index does not vary, so nothing can be regressed on it"]
    units = f"{reference.maps.units} K-1"
    measures = compare(m, o, COMMON_GRID.areas)
    metrics = [
        Metric("global", "monthly", "regression_rms", float(measures["rms"]), units),
        Metric("global", "monthly", "regression_cor", float(measures["cor"])),
        Metric(
            "global",
            "monthly",
            "regression_std_ratio",
            float(ratio(measures["std"], measures["std-obs"])),
        ),
    ]
    fields = xr.Dataset(
        {
            n: (("lat", "lon"), x.astype(np.float32), {"units": units})
            for n, x in (("model", m), ("reference", o))
        },
        {"lat": model.lat.variable, "lon": model.lon.variable},
    )
    if variable == "ts":
        times = [
            side.time.dt.year.values + (side.time.dt.month.values - 0.5) / 12
            for side in (model, reference)
        ]
        metrics += [
            Metric("Nino34", "monthly", "index_std", spreads[0], "K"),
            Metric("Nino34", "monthly", "index_std", spreads[1], "K", of_reference=True),
            Metric("Nino34", "monthly", "index_std_ratio", spreads[0] / spreads[1]),
        ]
        if varies and np.array_equal(*times):
            metrics.append(
                Metric("Nino34", "monthly", "index_cor", np.corrcoef(indices[0], indices[1])[0, 1])
            )
        fields["model_index"] = xr.DataArray(indices[0], {"year": times[0]})
        fields["reference_index"] = xr.DataArray(indices[1], {"reference_year": times[1]})
    return Scores(metrics, fields, notes)


DIAGNOSTIC = Diagnostic(
    name="enso",
    title="El Niño",
    stand_ins={"ts": "tos"},
    needs=lambda variable, settings: [Need(MonthlyMaps()), Need(Nino34(), ("ts", "tos"))],
    score=lambda model, reference, variable, _: enso(model, reference, variable),
    headline={
        "variable": ["ts", "pr"],
        "statistic": ["index_cor", "index_std_ratio", "regression_cor"],
    },
    min_years=5,
    unbroken=True,
    version=2,
    grade=Grade("regression_cor", "the pattern correlation of the response", ideal=1),
    method=(
        "The Niño 3.4 index is the monthly anomaly of sea surface temperature in 5°S-5°N, "
        "170-120°W, less its linear trend. Each field's detrended anomalies are regressed on the "
        "dataset's own index, on the 2.5° grid."
    ),
    citations=(
        "Trenberth (1997). The definition of El Niño. Bull. Amer. Meteor. Soc. 78, 2771-2777.",
    ),
)
