"""AIMIP's E5: the response to a warmer sea, as a perturbed run minus its own control."""

import numpy as np
import xarray as xr

from earthmark.averages import ratio
from earthmark.grids import COMMON_GRID
from earthmark.pipelines import aimip, jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Metric, Need, Scores
from earthmark.pipelines.measures import area_mean, regional_coverage
from earthmark.pipelines.statistics import MonthlyMaps
from earthmark.regions import is_land
from earthmark.variables import split_level

_WATER = ("pr", "evspsbl", "prw", "huss", "hus")  # whose change is usually given in per cent


def response(warmed: xr.Dataset, control: xr.Dataset, variable: str) -> Scores:
    """⟨w − c⟩ of the plain means of two runs' `MonthlyMaps`, and for water 100 ⟨w − c⟩ / ⟨c⟩."""
    years = [aimip.annual_maps(side) for side in (warmed, control)]
    change, units = years[0].mean(0) - years[1].mean(0), control.maps.units
    weights, notes = aimip.scored_cells(change, control, variable)
    kept = jackknife.leave_out(*(np.arange(len(maps)) for maps in years))
    land, metrics = is_land(COMMON_GRID), []
    regions = {"global": np.ones_like(land), "land": land, "ocean": ~land}
    for region, cells in regions.items():
        series = (area_mean(maps, weights * cells) for maps in years)
        w, c = (
            np.array([x.mean(), *jackknife.means(x, keep)])
            for x, keep in zip(series, kept, strict=True)
        )
        numbers = {"response": (w - c, units)}
        if split_level(variable)[0] in _WATER:
            numbers["response_percent"] = 100 * ratio(w - c, c), "%"
        metrics += [
            Metric(region, "ann", name, value, label, replicates, "signed")
            for name, ((value, *replicates), label) in numbers.items()
        ]
    fields = aimip.map_fields(
        {"model_response": change},
        weights,
        long_name=f"Response of {aimip.in_words(variable)}",
        units=units,
        caption="The perturbed run minus its control. There is no observed truth for it.",
        signed=1,
    )
    areas = {region: COMMON_GRID.areas * cells for region, cells in regions.items()}
    coverage = regional_coverage(~np.isnan(change), ~np.isnan(years[1].mean(0)), areas)
    return Scores(metrics, fields, notes, coverage)


DIAGNOSTIC = Diagnostic(
    name="aimip_response",
    title="AIMIP E5: response to a warmer sea",
    baseline="control",
    unasked="never",
    unbroken=True,
    needs=lambda variable, _: [Need(MonthlyMaps()), *aimip.ground(variable)],
    score=lambda warmed, control, variable, _: response(warmed, control, variable),
    headline={"region": ["global", "land"], "statistic": ["response"]},
    method=(
        "The time mean of a run over a warmed sea, less that of the same model's control, member "
        "by member. Nothing was observed to compare it with, so it has no grade. "
        f"{aimip.CONVENTIONS}"
    ),
    citations=(aimip.HENN,),
)
