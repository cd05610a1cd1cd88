"""Linear trends of annual means, with their intervals."""

import numpy as np
import xarray as xr

from earthmark.grids import Floats
from earthmark.pipelines.diagnostics import Metric
from earthmark.pipelines.jackknife import MAX_GROUPS
from earthmark.pipelines.memory import half_width

SANTER = (
    "Santer, B. D., et al. (2000): Statistical significance of trends and trend differences in "
    "layer-average atmospheric temperature time series. J. Geophys. Res., 105, 7337-7356, "
    "doi:10.1029/1999JD901105."
)


def years_of(side: xr.Dataset) -> Floats:
    """The years of a statistic that keeps its months."""
    return side.time.dt.year.values[::12].astype(float)


def curve(years: Floats, means: Floats, long_name: str, units: str, caption: str) -> xr.DataArray:
    """Annual means as a field for the report."""
    axis = "year", years.astype(np.int32), {"long_name": "Year", "units": ""}
    attrs = {"long_name": long_name, "units": units, "caption": caption}
    return xr.DataArray(means, {"year": axis}, "year", attrs=attrs)


def drift(years: Floats, means: Floats) -> tuple[float, float]:
    """The least-squares slope of annual means, per decade, and the half-width of its 95 % interval.

    It takes three years. The interval allows for the residuals' lag-1 correlation, as in Santer et
    al. (2000), and for the bias and the uncertainty of its estimate.
    """
    slope, residuals = _fit(years, means)
    return slope, half_width(residuals, of_slope=True)


def trend_metric(statistic: str, years: Floats, means: Floats, units: str) -> Metric:
    """The `drift` of global annual means that are in `units`.

    Its replicates are its residuals. Those are linear in the means, so that their mean over an
    ensemble's members gives the interval of the ensemble's drift.
    """
    slope, residuals = _fit(years, means)
    return Metric("global", "ann", statistic, slope, f"{units}/decade", residuals.tolist(), "slope")


def _fit(years: Floats, means: Floats) -> tuple[float, Floats]:
    """The slope per decade, and the residuals over the years' standard deviation in decades.

    Those of a long record are averaged over runs of neighbouring years, as in the jackknife.
    """
    decades, anomalies = (years - years.mean()) / 10, means - means.mean(dtype=float)
    slope = decades @ anomalies / (decades @ decades)
    runs = np.arange(years.size) * min(years.size, MAX_GROUPS) // years.size
    residuals = np.bincount(runs, anomalies - slope * decades) / np.bincount(runs)
    return float(slope), residuals / decades.std()
