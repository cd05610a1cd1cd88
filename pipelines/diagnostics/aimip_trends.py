"""AIMIP's E2: linear trends, in the training and in the test period."""

import numpy as np
import xarray as xr

from earthmark.grids import Floats
from earthmark.pipelines import aimip
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Need, Scores
from earthmark.pipelines.measures import area_mean
from earthmark.pipelines.statistics import MonthlyMaps
from earthmark.pipelines.trends import SANTER, curve, trend_metric, years_of


def trend_map(years: Floats, maps: Floats) -> Floats:
    """The least-squares slope of annual maps, per decade. A cell with a gap is missing."""
    time = years - years.mean()
    return 10 * (time[:, None, None] * (maps - maps.mean(0))).sum(0) / (time @ time)


def trends(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """Each side holds `MonthlyMaps` of the same years."""
    aimip.check_same_years(model, reference)
    years, units = years_of(model), reference.maps.units
    annual = [aimip.annual_maps(side) for side in (model, reference)]
    m, o = (trend_map(years, maps) for maps in annual)
    weights, notes = aimip.scored_cells(m - o, reference, variable)
    ours, theirs = (area_mean(maps, weights) for maps in annual)
    metrics = [
        trend_metric("trend", years, ours, units),
        trend_metric("trend-obs", years, theirs, units),
        # The trend of the difference is free of the El Niños that both sides were given.
        trend_metric("trend_error", years, ours - theirs, units),
        *aimip.pattern_metrics("trend", "ann", m, o, weights, f"{units}/decade"),
    ]
    words = aimip.in_words(variable)
    fields = aimip.map_fields(
        {"model_trend": m, "reference_trend": o},
        weights,
        long_name=f"Trend of {words}",
        units=f"{units}/decade",
        caption="The slope of annual means. Over ten years, much of a local trend is weather.",
        signed=1,
    )
    caption = "Global annual means, each less its own mean over the period."
    for side, means in (("model", ours), ("reference", theirs)):
        anomalies = means - np.mean(means)
        fields[f"{side}_anomaly"] = curve(years, anomalies, f"Global {words}", units, caption)
    return Scores(metrics, fields, notes)


DIAGNOSTIC = Diagnostic(
    name="aimip_trends",
    title="AIMIP E2: trends",
    unasked="never",
    unbroken=True,
    min_years=3,
    version=2,
    settings=aimip.TwoPeriods,
    periods=aimip.TwoPeriods.periods,
    needs=lambda variable, _: [Need(MonthlyMaps()), *aimip.ground(variable)],
    score=lambda model, reference, variable, _: trends(model, reference, variable),
    headline={"statistic": ["trend", "trend-obs", "trend_cor"]},
    grade=Grade(
        "trend_rms_error",
        "the RMS error of the training period's trends, over the RMS of the reference's",
        per="trend_rms-obs",
        where={"case": ["training"]},
    ),
    method=(
        "The least-squares trend of annual means, in each cell and of the global mean, for the "
        "training and for the test period. Intervals allow for the likeness of neighbouring "
        f"years. {aimip.CONVENTIONS}"
    ),
    citations=(aimip.HENN, SANTER),
)
