"""Figures of the modes of variability."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from earthmark.grids import Grid
from earthmark.pipelines.diagnostics.modes import MODES
from earthmark.pipelines.report.charts import SEASONS, portrait, side_by_side
from earthmark.pipelines.report.colours import (
    COLOURS,
    DIVERGING,
    Scale,
    centred,
)
from earthmark.pipelines.report.crowds import model_means, parallel_coordinates
from earthmark.pipelines.report.figures import (
    backdrop,
    by_reference,
    pair,
    rows_in_groups,
    with_labels,
)
from earthmark.pipelines.report.maps import Panel
from earthmark.pipelines.report.plates import Plate, basis_of, basis_of_rows
from earthmark.pipelines.report.projections import WORLD, Polar
from earthmark.pipelines.results import Results


def plates(results: Results) -> Iterator[Plate]:
    for models in by_reference(results.datasets("modes")).values():
        for fields in models:
            yield from _patterns(fields)
    ours, crowd = with_labels(results.rows("modes"), results.crowd("modes"), "region")
    crowd = crowd.merge(ours[["label", "season"]].drop_duplicates())
    ratios = [_by_season(rows[rows.statistic == "stdv_pc_ratio_to_obs"]) for rows in (ours, crowd)]
    values, columns, divide = side_by_side(*ratios)
    caption = (
        "The standard deviation of the model's series on the reference's pattern, over the "
        "reference's own. Red is too strong and blue too weak. Each triangle is a season, and grey "
        "has no value." + backdrop(crowd, "Before the line")
    )
    scale = Scale(DIVERGING, -1, 1, "log₂ of the amplitude ratio")
    chart = partial(portrait, np.log2(values.where(values > 0)), scale, columns, divide)
    yield Plate("Amplitude of the modes", caption, basis_of_rows(ours), chart)
    for variable, units in ours[ours.statistic == "rms"].groupby("variable").units.first().items():
        errors = [r[(r.statistic == "rms") & (r.variable == variable)] for r in (ours, crowd)]
        errors = [r.assign(label=r.label + " " + r.season.str.upper()) for r in errors]
        errors = [rows.sort_values("region", kind="stable") for rows in errors]
        caption = "The RMS error of each mode's pattern inside its box. Lower is better."
        for some, others, looks in rows_in_groups(results, *errors):
            chart = partial(parallel_coordinates, some, others, looks, f"RMSE, {units}")
            about = caption + backdrop(errors[1]), basis_of_rows(some)
            yield Plate("Pattern errors", *about, chart, dataset=looks, variable=variable)


def _patterns(fields: xr.Dataset) -> Iterator[Plate]:
    names = {"model": fields.dataset, "reference": fields.attrs["reference"]}
    one, basis, grid = fields.isel(member=0), basis_of(fields), Grid.of(fields)
    shown = f" Of the model, member {fields.member.values[0]} is shown." * (fields.member.size > 1)
    caption = (
        "The pattern in the mode's box and its teleconnection, per standard deviation of the "
        f"series, by common basis function.{shown}"
    )
    for mode in map(str, fields.mode.values):
        own = one[list(names)].sel(mode=mode)
        scale = centred(DIVERGING, [own.reference], f"{fields.model.units} per standard deviation")
        for n, season in enumerate(map(str, fields.season.values)):
            panels = [
                Panel(name, own[side].values[n], grid, scale, projection)
                for projection in (Polar(MODES[mode].box), WORLD)
                for side, name in names.items()
            ]
            choices = pair(fields) | {"region": mode, "season": season}
            if np.isfinite(panels[0].values).any():
                yield Plate("Pattern", caption, basis, panels, **choices)
    caption = (
        "Each mode's series: the model in red, the reference in black, with their standard "
        f"deviations. A free-running model should match in size, and not in time.{shown}"
    )
    chart = partial(series_panels, one[["model_pc", "reference_pc"]], fields.model.units)
    yield Plate("Series", caption, basis, chart, **pair(fields))


def _by_season(rows: pd.DataFrame) -> pd.Series:
    """Any other season than the usual four fills a whole cell, in a row of its own."""
    other = rows[~rows.season.isin(SEASONS)]
    filled = [
        other.assign(label=other.label + " " + other.season, season=season) for season in SEASONS
    ]
    return model_means(
        pd.concat([rows[rows.season.isin(SEASONS)], *filled]), "label", "season"
    ).swaplevel(1, 2)


def series_panels(fields: xr.Dataset, units: str) -> Figure:
    """All on one pair of axes, moved apart, since sixteen would take a second to draw."""
    modes, seasons = fields.mode.values, fields.season.values
    figure = Figure(figsize=(2.5 * max(len(seasons), 2) + 0.8, 1.1 * len(modes) + 0.7))
    wide, high = figure.get_size_inches()
    axes = figure.add_axes((0.8 / wide, 0.45 / high, 1 - 0.9 / wide, 1 - 0.7 / high))
    sides = [(fields.reference_pc, fields.reference_year), (fields.model_pc, fields.year)]
    length = max(np.ptp(years.values) for _, years in sides) or 1
    reach = 2.7 * max(np.nanmax(abs(series.values)) for series, _ in sides)
    for (series, years), colour in zip(sides, ("black", COLOURS[1]), strict=True):
        for row, column in np.ndindex(len(modes), len(seasons)):
            present = np.isfinite(values := series.values[row, column])
            x = column + 0.05 + 0.9 * (years.values - years.values[0]) / length
            axes.plot(x[present], values[present] / reach - row, color=colour, linewidth=1)
            if present.any():
                place = column + (0.05 if colour != "black" else 0.5), 0.38 - row
                spread = values[present].std(ddof=1)
                axes.text(*place, f"σ = {spread:.2f} {units}", color=colour, size=7.5)
    axes.hlines(-np.arange(len(modes)), 0, len(seasons), "0.85", linewidth=0.6, zorder=0)
    axes.set_xticks(np.arange(len(seasons)) + 0.5, [season.upper() for season in seasons])
    axes.set_yticks(-np.arange(len(modes)), modes)
    axes.set(xlim=(0, len(seasons)), ylim=(0.55 - len(modes), 0.55))
    axes.set_xlabel(f"each spans {length + 1:.0f} years, from the start of its record", size=8)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure
