"""AIMIP's E3: how each field follows the observed El Niño."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from earthmark.errors import Unsuitable
from earthmark.grids import Floats, Grid
from earthmark.pipelines import aimip
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Need, Scores
from earthmark.pipelines.diagnostics.enso import NINO34, monthly_anomalies, regression_map
from earthmark.pipelines.statistics import MonthlyMaps, Statistic, regional_means
from earthmark.regions import Box
from earthmark.study import DiagnosticSettings, Period

EQUATOR = Box(-5, 5)


class Settings(DiagnosticSettings, frozen=True):
    period: Period = aimip.TRAINING


@dataclass(frozen=True)
class RelativeNino34(Statistic):
    """Niño 3.4 less all the equatorial sea, which takes the common warming out of the index."""

    keeps_time = True
    uses_land = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        grid, sea = Grid.of(field), field.land.values < 0.5
        weights = {
            name: grid.areas * box.mask(grid) * box.is_covered(grid) * sea
            for name, box in (("nino", NINO34), ("equator", EQUATOR))
        }
        means = regional_means(field, weights)
        nino, equator = (means.sel(region=name, drop=True) for name in weights)
        return xr.Dataset({"relative_sst": nino - equator})


def quarterly_index(months: Floats) -> Floats:
    """Anomalies as means of DJF, MAM, JJA and SON, interpolated linearly back to the months."""
    number = np.arange(months.size)
    quarter = (number + 1) // 3
    centres, means = (
        np.bincount(quarter, x) / np.bincount(quarter) for x in (number, monthly_anomalies(months))
    )
    return monthly_anomalies(np.interp(number, centres, means))


def enso_response(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """cov(index, field) / var(index) of both sides' `MonthlyMaps`, on the reference's index.

    As in AIMIP, the fields are not detrended. A trend that both sides share is no error.
    """
    aimip.check_same_years(model, reference)
    index = quarterly_index(reference.relative_sst.values.astype(float))
    if not index.std() > 1e-3:
        raise Unsuitable(
            "the reference gives no Niño 3.4 index: it lacks some of the equatorial sea, or each "
            "year is the same."
        )
    m, o = (regression_map(side.maps.values, index) for side in (model, reference))
    weights, notes = aimip.scored_cells(m - o, reference, variable)
    units = f"{reference.maps.units} K-1"
    fields = aimip.map_fields(
        {"model_regression": m, "reference_regression": o},
        weights,
        long_name=f"Response of {aimip.in_words(variable)} to El Niño",
        units=units,
        caption="The change for each kelvin of the reference's Niño 3.4 index.",
        signed=1,
    )
    metrics = aimip.pattern_metrics("regression", "monthly", m, o, weights, units)
    return Scores(metrics, fields, notes)


DIAGNOSTIC = Diagnostic(
    name="aimip_enso",
    title="AIMIP E3: response to El Niño",
    unasked="never",
    unbroken=True,
    min_years=5,
    settings=Settings,
    periods=lambda settings: {"": settings.period},
    needs=lambda variable, _: [
        Need(MonthlyMaps()),
        Need(RelativeNino34(), ("ts", "tos"), reference_only=True),
        *aimip.ground(variable),
    ],
    score=lambda model, reference, variable, _: enso_response(model, reference, variable),
    headline={"statistic": ["regression_rms_error", "regression_cor"]},
    grade=Grade(
        "regression_rms_error",
        "the RMS error of the response to El Niño, over the RMS of the reference's",
        per="regression_rms-obs",
    ),
    method=(
        "The monthly anomalies of both sides are regressed on one index: the reference's Niño 3.4 "
        "temperature less that of the whole equatorial sea, in three-month means. This suits only "
        f"runs that were given the observed sea surface. {aimip.CONVENTIONS}"
    ),
    citations=(aimip.HENN,),
)
