"""Extremes of daily rain and temperature (Zhang et al. 2011; Kharin et al. 2007)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from earthmark.averages import MIN_COVERAGE, ratio
from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Floats
from earthmark.pipelines import jackknife
from earthmark.pipelines.diagnostics import Diagnostic, Grade, Metric, Need, Scores
from earthmark.pipelines.diagnostics.mean_climate import region_weights
from earthmark.pipelines.footprints import covered_alike
from earthmark.pipelines.measures import area_mean, compare, coverage_notes, regional_coverage
from earthmark.pipelines.return_values import RETURN_PERIOD, return_value
from earthmark.pipelines.yearly_extremes import (
    EXTREMES,
    MAX_MISSING_IN_MONTH,
    MAX_MISSING_IN_YEAR,
    RAIN_EDGES,
    RAIN_SUMS,
    YearlyExtremes,
    percentile,
)

DRAWN = ("rx1day", "rx1day_rv20", "wet_days", "txx", "tnn", "tgx", "tgn")
WIDE = 3  # degrees; a footprint that earns a note


class Index(NamedTuple):
    """The maps of one side: that of all its years, then any replicates of the jackknife."""

    words: str
    units: str
    maps: Floats


def _indices(side: xr.Dataset, kept: jackknife.Kept, variable: str, rare: bool) -> dict[str, Index]:
    kept = np.vstack([np.ones(side.year.size, bool), kept])
    found = {}
    for name, (words, units, sign) in EXTREMES[variable].items():
        yearly = side[name].values
        found[name] = Index(f"Mean of each year's {words}", units, _means(yearly, kept))
        if rare:
            values = np.stack([sign * return_value(sign * yearly[keep]) for keep in kept])
            found[f"{name}_rv20"] = Index(f"20-year return value of the {words}", units, values)
    if variable == "pr":
        share, rain = (_means(side[name].values, kept) for name in RAIN_SUMS)
        found["wet_days"] = Index("Days with at least 1 mm of rain", "%", 100 * share)
        found["sdii"] = Index("Mean rain of wet days", "mm/day", ratio(rain, share))
        for percent in (95, 99, 99.9) if rare else (95, 99):
            amounts = percentile(side.counts.values, percent)[None]
            found[f"p{percent}"] = Index(f"{percent}th percentile of all days", "mm/day", amounts)
    return found


def _means(yearly: Floats, kept: jackknife.Kept) -> Floats:
    """In double precision, since leaving out a year moves 300 K by only a few thousandths."""
    return jackknife.means(yearly.astype(float), kept)


def _shared_record(
    model: xr.Dataset, reference: xr.Dataset, name: str
) -> tuple[list[xr.Dataset], list[str]]:
    """Both sides in the cells where both have enough whole years, and notes on what that left out.

    Over the same years, one that a side lacks is taken from both, so that a trend is no bias. So is
    one in which the sides cover unlike parts of the cell. The counts of rain are summed over the
    years, and so are kept only where that takes no year from either side.
    """
    sides = model, reference
    whole = [side[name].notnull().values for side in sides]
    overlap = whole[0].any(0) & whole[1].any(0)
    if np.array_equal(model.year, reference.year):
        alike = covered_alike(model.cover.values, reference.cover.values)
        kept = [whole[0] & whole[1] & alike] * 2
    else:
        alike = covered_alike(*(side.cover.values.max(0) for side in sides))
        kept = [years & alike for years in whole]
    share = np.minimum(kept[0].mean(0), kept[1].mean(0))
    shared = share >= MIN_COVERAGE
    if not shared.any():
        raise Unsuitable(
            f"no cell of the 2.5° grid has {MIN_COVERAGE:.0%} of its years whole on both sides, "
            f"over the same part of the cell. A year may lack {MAX_MISSING_IN_YEAR} days, and a "
            f"month {MAX_MISSING_IN_MONTH}."
        )
    counted = shared & (kept[0] == whole[0]).all(0) & (kept[1] == whole[1]).all(0)
    unlike = overlap & ~alike.reshape(-1, *overlap.shape).any(0)
    left_out = {
        "cells of which the two sides cover unlike parts": unlike,
        "years that lack too many days": overlap & ~unlike & (share < 1),
    }
    if "counts" in model:
        left_out["percentiles of cells where only one side lacks a year"] = shared & ~counted
    notes = coverage_notes(np.where(shared, 0, np.nan)) + [
        f"{what} are left out, over {COMMON_GRID.areas[cells].sum():.1%} of the globe"
        for what, cells in left_out.items()
        if cells.any()
    ]
    cut = [
        side.assign(
            {
                n: x.where(years & shared) if "year" in x.dims else x * counted
                for n, x in side.items()
            }
        )
        for side, years in zip(sides, kept, strict=True)
    ]
    return cut, notes


def extremes(model: xr.Dataset, reference: xr.Dataset, variable: str) -> Scores:
    """Score one result of `yearly_extremes` against another."""
    sides, notes = _shared_record(model, reference, next(iter(EXTREMES[variable])))
    if (width := max(model.footprint, reference.footprint)) >= WIDE:
        notes.append(
            f"to match the two grids, the days of both sides are means over about {width:.1f}°, "
            "which have milder extremes and more wet days than means over 2.5°"
        )
    if not (rare := min(model.year.size, reference.year.size) >= RETURN_PERIOD):
        notes.append(f"return values are left out, since they need {RETURN_PERIOD} years")
    kept = jackknife.leave_out(model.year.values, reference.year.values)
    m, o = (_indices(side, keep, variable, rare) for side, keep in zip(sides, kept, strict=True))
    fields = xr.Dataset(coords={"lat": model.lat.variable, "lon": model.lon.variable})
    for name in (name for name in DRAWN if name in m):
        caption = "Of daily means over 2.5° or more, which are milder than those at a station."
        attrs = {"long_name": o[name].words, "units": o[name].units, "caption": caption}
        for side, index in (("model", m[name]), ("reference", o[name])):
            fields[f"{side}_{name}"] = ("lat", "lon"), index.maps[0].astype(np.float32), attrs
    if variable == "pr":
        fields["model_exceedance"], fields["reference_exceedance"] = (
            exceedance(side.counts.values) for side in sides
        )
    first = next(iter(EXTREMES[variable]))
    ours, theirs = (
        side[first].notnull().values.mean(0) >= MIN_COVERAGE for side in (model, reference)
    )
    coverage = regional_coverage(ours & theirs, theirs, region_weights())
    return Scores(list(_metrics(m, o, variable)), fields, notes, coverage)


def exceedance(counts: np.ndarray) -> xr.DataArray:
    """The area mean of the share of days that reach each amount, missing where none does."""
    at_least = counts[::-1].cumsum(0)[::-1]
    edges = slice(16, -16, 4)  # 0.125 to 1024 mm
    share = 100 * area_mean(ratio(at_least[edges], at_least[0]), COMMON_GRID.areas)
    axis = {"long_name": "Daily rain", "units": "mm/day", "scale": "log"}
    attrs = {
        "long_name": "Days with at least this much rain",
        "units": "%",
        "scale": "log",
        "caption": "Over the 2.5° cells that both sides have. A model above the reference on the "
        "left drizzles too often, and one below it on the right lacks heavy rain.",
    }
    values = np.where(share > 0, share, np.nan).astype(np.float32)
    return xr.DataArray(
        values, {"rain": ("rain", RAIN_EDGES[:-1][edges], axis)}, "rain", None, attrs
    )


def _metrics(m: dict[str, Index], o: dict[str, Index], variable: str) -> Iterator[Metric]:
    weights = np.stack(list(region_weights().values()))
    relative = []
    for name, (_, units, maps) in m.items():
        found = compare(maps, o[name].maps, weights)
        yield from _rows(f"{name}_mean", found["mean"], units, "signed")
        yield from _rows(f"{name}_mean-obs", found["mean-obs"], units, "signed")
        yield from _rows(f"{name}_bias", found["bias"], units, "signed")
        yield from _rows(f"{name}_rms", found["rms"], units, "positive")
        yield from _rows(f"{name}_cor", found["cor"][:1], "1", "signed")
        if name in EXTREMES[variable]:
            varies = found["std-obs"] > 1e-6 * abs(found["mean-obs"])
            relative.append(ratio(found["rms"], found["std-obs"] * varies))
    yield from _rows("extremes_nrms", np.mean(relative, 0), "1", "positive")


def _rows(name: str, values: Floats, units: str, scale: jackknife.Scale) -> Iterator[Metric]:
    """From (1 + replicate, region)."""
    for region, (value, *replicates) in zip(region_weights(), values.T.tolist(), strict=True):
        yield Metric(region, "ann", name, value, units, replicates, scale)


DIAGNOSTIC = Diagnostic(
    name="extremes",
    title="Extremes",
    variables=tuple(EXTREMES),
    needs=lambda variable, settings: [Need(YearlyExtremes())],
    score=lambda model, reference, variable, _: extremes(model, reference, variable),
    headline={
        "region": ["global"],
        "statistic": [
            f"{name}_bias"
            for name in ("rx1day", "rx1day_rv20", "wet_days", "txx", "tnn", "tgx", "tgn")
        ],
    },
    grade=Grade(
        "extremes_nrms",
        "the RMS error of the mean yearly extremes, over their spatial spread in the reference",
        where={"region": ["global"]},
    ),
    method=(
        "Daily fields are regridded conservatively to 2.5°, by way of the coarser side's cells, so "
        "that both sides are means over the same area. Each cell's extremes are then taken for "
        "each calendar year that lacks at most 15 days, and at most 3 of any month. With 20 years, "
        "return values come from a generalised extreme value distribution fitted by L-moments, "
        "with no trend. A wet day has at least 1 mm, and percentiles are of all days."
    ),
    citations=(
        "Zhang, X., et al. (2011). Indices for monitoring changes in extremes based on daily "
        "temperature and precipitation data. WIREs Climate Change, 2, 851-870. "
        "doi:10.1002/wcc.147",
        "Kharin, V. V., Zwiers, F. W., Zhang, X., and Hegerl, G. C. (2007). Changes in temperature "
        "and precipitation extremes in the IPCC ensemble of global coupled model simulations. "
        "Journal of Climate, 20, 1419-1444. doi:10.1175/JCLI4066.1",
        "Hosking, J. R. M., Wallis, J. R., and Wood, E. F. (1985). Estimation of the generalized "
        "extreme-value distribution by the method of probability-weighted moments. Technometrics, "
        "27, 251-261. doi:10.1080/00401706.1985.10488049",
        "Schär, C., et al. (2016). Percentile indices for assessing changes in heavy precipitation "
        "events. Climatic Change, 137, 201-216. doi:10.1007/s10584-016-1669-2",
    ),
    min_years=5,
    version=2,
)
