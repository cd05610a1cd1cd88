"""Conservation: whether a model keeps its dry air, and rains the water that it evaporates."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from earthmark.errors import Unsuitable
from earthmark.grids import Floats, Grid, transform_maps
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.statistics import Statistic
from earthmark.pipelines.trends import SANTER, curve, trend_metric, years_of
from earthmark.units import GRAVITY
from earthmark.variables import MM_PER_DAY

LATENT_HEAT = 2.501e6  # J kg-1, of vaporisation at 0 °C
MIN_YEARS = 3  # for a drift
_CURVES = {
    "total_air": (
        "Surface pressure of air and vapour",
        "Global ps, from its first year. Each kg m-2 more of vapour rightly adds 9.8 Pa.",
    ),
    "dry_air": (
        "Surface pressure of dry air",
        "Global ps − g·prw, from its first year. A model that keeps its air stays at 0.",
    ),
}


@dataclass(frozen=True)
class GlobalMeans(Statistic):
    """Each month's global mean, in CMOR units and under the variable's own name.

    A budget is a small difference of large numbers, so it is summed in double precision on the
    stored grid, and a map with any gap has no mean.
    """

    keeps_time = True

    def reduce(self, field: xr.DataArray) -> xr.Dataset:
        grid = Grid.of(field)
        # A Gaussian grid without bounds stops just short of the poles.
        weights = grid.areas / (grid.coverage if grid.coverage > 0.99 else np.nan)

        def means(maps: Floats) -> Floats:
            return (maps * weights).sum((-2, -1))[..., None]

        series = transform_maps(field.astype(float), means, xr.Coordinates({"region": ["global"]}))
        return xr.Dataset({field.name: series.isel(region=0, drop=True).drop_attrs(deep=False)})


def annual_means(months: xr.DataArray) -> Floats:
    """Of whole years of months, each weighted by its length."""
    days = months.time.dt.days_in_month.values.reshape(-1, 12)
    means = np.average(months.values.reshape(-1, 12), 1, days)
    if np.isnan(means).any():
        raise Unsuitable("a budget needs values over the whole globe, and these have gaps.")
    return means


def air_mass(model: xr.Dataset) -> Scores:
    """The drift of ⟨ps⟩ − g⟨prw⟩, the weight of dry air (Trenberth and Smith 2005), in Pa.

    Without `prw` it is the drift of ⟨ps⟩, under another name.
    """
    years, total = years_of(model), annual_means(model.ps)
    if years.size < MIN_YEARS:
        raise Unsuitable(f"the drift of the air's mass needs {MIN_YEARS} whole years in a row.")
    series = {"total_air": total}
    if "prw" in model:
        series["dry_air"] = total - GRAVITY * annual_means(model.prw)
    metrics, fields = [], xr.Dataset()
    for name, pascals in series.items():
        metrics += [
            Metric("global", "ann", f"{name}_pressure", pascals.mean() / 100, "hPa"),
            trend_metric(f"{name}_drift", years, pascals, "Pa"),
        ]
        title, caption = _CURVES[name]
        fields[f"model_{name}"] = curve(years, pascals - pascals[0], title, "Pa", caption)
    note = "with no prw for these years, the drift is of all the air, its vapour included"
    return Scores(metrics, fields, [] if "prw" in model else [note])


def water(model: xr.Dataset) -> Scores:
    """⟨P⟩ − ⟨E⟩, in mm/day, with E = evspsbl or else hfls / L.

    The air holds some 25 mm of water, so a tenth more of it in a decade is under 0.001 mm/day.
    """
    years, notes = years_of(model), []
    if "evspsbl" in model:
        flux = model.evspsbl
    else:
        flux = model.hfls / LATENT_HEAT
        notes.append(
            "evaporation is hfls / (2.501 MJ/kg), which is some 2.5 % low if the model's latent "
            "heat falls with temperature"
        )
    p, e = (annual_means(months) / MM_PER_DAY for months in (model.pr, flux))
    (kept,) = jackknife.leave_out(years)
    rain, evaporation = (np.array([x.mean(), *jackknife.means(x, kept)]) for x in (p, e))
    numbers = {
        "precipitation": (rain, "mm/day"),
        "evaporation": (evaporation, "mm/day"),
        "p_minus_e": (rain - evaporation, "mm/day"),
        "water_imbalance": ((rain - evaporation) / rain, "1"),
    }
    metrics = [
        Metric("global", "ann", name, value, units, replicates, "signed")
        for name, ((value, *replicates), units) in numbers.items()
    ]
    caption = "Global annual means. Above 0 the model makes water, and below 0 it loses some."
    imbalance = curve(years, p - e, "Precipitation minus evaporation", "mm/day", caption)
    return Scores(metrics, xr.Dataset({"model_p_minus_e": imbalance}), notes)


def _needs(variable: str, _: object) -> list[Need]:
    if variable == "ps":
        return [Need(GlobalMeans()), Need(GlobalMeans(), ("prw",), spare=True)]
    return [Need(GlobalMeans()), Need(GlobalMeans(), ("evspsbl", "hfls"))]


DIAGNOSTIC = Diagnostic(
    name="budgets",
    title="Budgets of air and water",
    variables=("ps", "pr"),
    baseline="none",
    unasked="quietly",
    unbroken=True,
    version=2,
    needs=_needs,
    score=lambda model, _, variable, __: air_mass(model) if variable == "ps" else water(model),
    headline={"statistic": ["dry_air_drift", "total_air_drift", "p_minus_e", "water_imbalance"]},
    grade=Grade("water_imbalance", "global precipitation minus evaporation, over precipitation"),
    method=(
        "The weight of dry air is the global mean of surface pressure less that of water vapour, "
        "ps − g·prw, and should not change. Its drift is the least-squares slope of annual means. "
        "A model without prw gets only the drift of all its air, in which moistening counts too. "
        "Over years, global precipitation should equal evaporation, which is taken from the latent "
        "heat flux where it is not given. No reference is used."
    ),
    citations=(
        "Trenberth, K. E. and L. Smith (2005): The mass of the atmosphere: a constraint on global "
        "analyses. J. Climate, 18, 864-875, doi:10.1175/JCLI-3299.1.",
        SANTER,
    ),
)
