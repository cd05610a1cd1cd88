"""The conventions that AIMIP's five criteria share: periods, cells and means."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pydantic
import xarray as xr

from earthmark.errors import Unsuitable
from earthmark.grids import COMMON_GRID, Floats
from earthmark.periods import Years, common, parse_period, spell
from earthmark.pipelines.diagnostics import Metric, Need
from earthmark.pipelines.measures import area_mean, compare, coverage_notes
from earthmark.pipelines.statistics import LowestPressure, ever_underground, meets_ground
from earthmark.regions import Box
from earthmark.study import DiagnosticSettings, Period
from earthmark.variables import describe, split_level

TRAINING, TEST = parse_period("1979-2014"), parse_period("2015-2024")
LATITUDES = Box(-87.5, 87.5)
HENN = (
    "Henn, B., C. S. Bretherton, N. Koldunov, et al. (2026): AIMIP Phase 1: systematic "
    "evaluations of AI weather and climate models. arXiv:2605.06944."
)
CONVENTIONS = (
    "As in AIMIP, maps are cut to 87.5°S-87.5°N and months are not weighted by their length. The "
    "grid is 2.5°, where AIMIP's is 1°."
)


class TwoPeriods(DiagnosticSettings, frozen=True):
    training: Period = TRAINING
    test: Period = TEST

    def periods(self) -> dict[str, Years]:
        return {"training": self.training, "test": self.test}

    @pydantic.model_validator(mode="after")
    def _apart(self) -> Self:
        if self.period:
            raise ValueError("it has two periods. Set `training` and `test` in place of `period`.")
        if shared := common(self.training, self.test):
            raise ValueError(f"`training` and `test` share {spell(shared)}. Keep them apart.")
        return self


def ground(variable: str) -> list[Need]:
    """The baseline's surface pressure, for a level that can lie below the ground.

    The model's is not used, so that all models lose the same cells.
    """
    if not meets_ground(variable):
        return []
    return [Need(LowestPressure(), ("ps",), spare=True, reference_only=True)]


def scored_cells(
    difference: Floats, baseline: xr.Dataset, variable: str
) -> tuple[Floats, list[str]]:
    """The areas of the cells that count, which are 0 for the others, and notes on them.

    `difference` is a map that is missing wherever either side ever is.
    """
    counts = LATITUDES.mask(COMMON_GRID) & ~np.isnan(difference)
    notes = coverage_notes(difference)
    if ground(variable):
        counts &= ~ever_underground(split_level(variable)[1] or 0, baseline)
        if "lowest_ps" not in baseline:
            notes.append("with no ps, cells below the ground count unless a side leaves them out")
    if not counts.any():
        raise Unsuitable("the two have no cell of the 2.5° grid in common.")
    return COMMON_GRID.areas * counts, notes


def annual_maps(side: xr.Dataset) -> Floats:
    """The plain mean of each year of `MonthlyMaps`. A cell that lacks a month is missing."""
    return side.maps.values.reshape(-1, 12, *COMMON_GRID.shape).mean(1, dtype=float)


def check_same_years(model: xr.Dataset, reference: xr.Dataset) -> None:
    if not np.array_equal(model.time.dt.year, reference.time.dt.year):
        raise Unsuitable("it needs the same years of both sides. Select those that they share.")


def pattern_metrics(
    name: str, season: str, model: Floats, reference: Floats, weights: Floats, units: str
) -> list[Metric]:
    """The RMS error and correlation of a map, and the RMS of the reference's to judge them by."""
    measures = compare(model, reference, weights)
    size = np.sqrt(area_mean(reference**2, weights))
    return [
        Metric("global", season, f"{name}_rms_error", float(measures["rms"]), units),
        Metric("global", season, f"{name}_rms-obs", float(size), units),
        Metric("global", season, f"{name}_cor", float(measures["cor"])),
    ]


def map_fields(maps: Mapping[str, Floats], weights: Floats, **attrs: str | int) -> xr.Dataset:
    """Maps for the report, with the cells that do not count left blank."""
    return xr.Dataset(
        {
            name: (("lat", "lon"), np.where(weights > 0, values, np.nan).astype(np.float32), attrs)
            for name, values in maps.items()
        },
        {axis: COMMON_GRID.coords[axis].variable for axis in ("lat", "lon")},
    )


def in_words(variable: str) -> str:
    """A variable's long name, to fit into a sentence."""
    name = describe(variable).long_name
    return name[0].lower() + name[1:]
