"""Where the monsoons are, and how intense (Wang et al. 2011)."""

from typing import Any

import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.calendars import month_lengths
from earthmark.grids import COMMON_GRID, Floats
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.measures import compare, regional_coverage
from earthmark.pipelines.statistics import Climatology
from earthmark.regions import Box, Mask

THRESHOLD = 2.5  # mm/day of annual range
MJJAS, NDJFM = [4, 5, 6, 7, 8], [10, 11, 0, 1, 2]
DOMAINS = {
    "AllM": Box(-45, 45),
    "NAMM": Box(0, 45, 210, 310),
    "SAMM": Box(-45, 0, 240, 330),
    "NAFM": Box(0, 45, -50, 60),
    "SAFM": Box(-45, 0, 0, 90),
    "ASM": Box(0, 45, 60, 180),
    "AUSM": Box(-45, 0, 90, 160),
}


def range_and_intensity(climatology: xr.DataArray) -> tuple[Floats, Floats]:
    """R = local summer minus winter, in mm/day, and I = R / annual mean where R is monsoonal."""
    months, days = climatology.values, month_lengths(climatology.calendar)
    north, south, annual = (np.average(months[s], 0, days[s]) for s in (MJJAS, NDJFM, slice(12)))
    annual_range = np.where(climatology.lat.values[:, None] >= 0, north - south, south - north)
    return annual_range, ratio(annual_range, annual * (annual_range > THRESHOLD))


def threat_score(model: Mask, reference: Mask) -> float:
    """hits / (hits + misses + false alarms), by counting cells."""
    return float(ratio((model & reference).sum(), (model | reference).sum()))


def monsoon_domain(model: xr.DataArray, reference: xr.DataArray) -> Scores:
    """Score one `Climatology` of rain against another. As in PMP, cells are not weighted."""
    (range_m, intensity_m), (range_o, intensity_o) = map(range_and_intensity, (model, reference))
    shared = ~np.isnan(range_m - range_o)
    metrics, partly = [], []
    for name, box in DOMAINS.items():
        cells = box.mask(COMMON_GRID) & shared
        if 0 < cells.sum() < 0.9 * box.mask(COMMON_GRID).sum():
            partly.append(name)
        both, own = (
            compare(x, intensity_o, cells.astype(float)) for x in (intensity_m, intensity_o)
        )
        scores: dict[str, Any] = {
            "cor": both["cor"],
            "rmsn": ratio(both["rms"], own["std"]),
            "threat_score": threat_score(range_m[cells] > THRESHOLD, range_o[cells] > THRESHOLD),
        }
        metrics += [Metric(name, "ann", statistic, float(x)) for statistic, x in scores.items()]
    fields = xr.Dataset(
        {
            n: (("lat", "lon"), x, {"units": "mm/day"})
            for n, x in (("model", range_m), ("reference", range_o))
        },
        {"lat": model.lat.variable, "lon": model.lon.variable},
    )
    notes = [f"{', '.join(partly)} scored only where both sides have values"] if partly else []
    boxes = {name: box.mask(COMMON_GRID).astype(float) for name, box in DOMAINS.items()}
    return Scores(metrics, fields, notes, regional_coverage(shared, ~np.isnan(range_o), boxes))


DIAGNOSTIC = Diagnostic(
    name="monsoon_domain",
    title="Monsoon domains",
    variables=("pr",),
    needs=lambda variable, settings: [Need(Climatology())],
    score=lambda model, reference, *_: monsoon_domain(model.climatology, reference.climatology),
    headline={"region": ["AllM"]},
    grade=Grade(
        "threat_score", "the threat score of the domains", ideal=1, where={"region": ["AllM"]}
    ),
    method=(
        "A cell of the 2.5° grid is monsoonal if local summer has over 2.5 mm/day more rain "
        "than winter. The threat score is hits / (hits + misses + false alarms), by counting "
        "cells."
    ),
    citations=(
        "Wang, Kim, Kikuchi and Kitoh (2011). Diagnostic metrics for evaluation of annual and "
        "diurnal cycles. Clim. Dyn. 37, 941-955. doi:10.1007/s00382-010-0877-0",
    ),
)
