"""Figures of the modes of variability."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from earthmark.pipelines.diagnostics.modes import DIAGNOSTIC, MODES
from earthmark.pipelines.report.charts import COLOURS, SEASONS, portrait, side_by_side
from earthmark.pipelines.report.crowds import model_means, parallel_coordinates
from earthmark.pipelines.report.figures import Plate, backdrop, pair, with_labels
from earthmark.pipelines.report.maps import Polar, centred, colour_bar, draw_map
from earthmark.pipelines.results import Results

SECTION = DIAGNOSTIC.title


def plates(results: Results) -> Iterator[Plate]:
    ours, crowd = with_labels(results.select("modes"), results.crowd("modes"), "region")
    crowd = crowd.merge(ours[["label", "season"]].drop_duplicates())
    amplitudes = [
        _by_season(rows[rows.statistic == "stdv_pc_ratio_to_obs"]) for rows in (ours, crowd)
    ]
    values, models, divide = side_by_side(*amplitudes)
    caption = (
        "The standard deviation of the model's series on the reference's pattern, over "
        "the reference's own. "
        "Red is too strong and blue too weak. Each triangle is a season, and grey has no value."
    )
    arguments = values, "amplitude ratio", LogNorm(0.5, 2), "RdBu_r", models, divide
    yield Plate(
        SECTION,
        "Amplitude of the modes",
        caption + backdrop(crowd, "Left of the line"),
        portrait,
        arguments,
    )
    for variable, units in ours[ours.statistic == "rms"].groupby("variable").units.first().items():
        errors = [
            rows[(rows.statistic == "rms") & (rows.variable == variable)] for rows in (ours, crowd)
        ]
        errors = [
            rows.assign(label=rows.label + " " + rows.season.str.upper()).sort_values(
                "region", kind="stable"
            )
            for rows in errors
        ]
        caption = (
            "The RMS error of each mode's pattern inside its box. Lower is better."
            + backdrop(errors[1])
        )
        yield Plate(
            SECTION,
            f"Pattern errors of the {variable} modes",
            caption,
            parallel_coordinates,
            (*errors, f"RMSE, {units}"),
        )
    for fields in results.datasets("modes"):
        for mode in fields.mode.values:
            caption = (
                "The pattern in the mode's box and its teleconnection, per standard "
                "deviation of the series, by common "
                f"basis function. Of the model, member {fields.member.values[0]} is shown."
            )
            one = fields.sel(mode=mode).isel(member=0)
            yield Plate(
                SECTION,
                f"{mode}, {pair(fields)}",
                caption,
                mode_panels,
                (one,),
                f"Patterns and series of {mode}",
            )


def _by_season(rows: pd.DataFrame) -> pd.Series:
    """Any other season than the usual four fills a whole cell, in a row of its own."""
    other = rows[~rows.season.isin(SEASONS)]
    filled = [
        other.assign(label=other.label + " " + other.season, season=season) for season in SEASONS
    ]
    return model_means(
        pd.concat([rows[rows.season.isin(SEASONS)], *filled]), "label", "season"
    ).swaplevel(1, 2)


def mode_panels(fields: xr.Dataset) -> Figure:
    mode, seasons = str(fields.mode.values), fields.season.values
    names = {"model": fields.dataset, "reference": fields.attrs["reference"]}
    height = 1.65 * len(seasons) + 1.3
    figure = Figure(figsize=(12, height))
    figure.suptitle(f"{mode}: {pair(fields)} ({fields.years})", y=1 - 0.08 / height)
    spacing = {
        "left": 0.02,
        "right": 0.99,
        "top": 1 - 0.6 / height,
        "bottom": 0.85 / height,
        "wspace": 0.06,
        "hspace": 0.3,
    }
    panels = figure.subplots(
        len(seasons), 6, squeeze=False, width_ratios=[1.2, 1.2, 2, 2, 0.2, 2], gridspec_kw=spacing
    )
    colours = centred("RdBu_r", fields.model, fields.reference)
    for season, row in zip(seasons, panels, strict=True):
        one = fields.sel(season=season)
        row[4].remove()
        for column, (side, name) in enumerate(names.items()):
            draw_map(row[column], one[side], colours, name[:18], Polar(MODES[mode].box))
            draw_map(row[2 + column], one[side], colours, f"{name}, {season.upper()}")
            series = one[f"{side}_pc"].dropna(one[f"{side}_pc"].dims[0])
            years = series[series.dims[0]].values
            # A free-running model's years are not the reference's, so both are counted from the
            # start.
            years = (
                years if fields.year[0] == fields.reference_year[0] else years - np.floor(years[0])
            )
            label = f"σ = {series.std(ddof=1):.2f}"
            row[5].plot(
                years, series, color=(COLOURS[1], "black")[column], linewidth=1, label=label
            )
        row[5].legend(
            ncols=2, fontsize=7, loc="lower center", bbox_to_anchor=(0.5, 0.93), handlelength=1.2
        )
        row[5].tick_params(labelsize=7)
        row[5].locator_params(integer=True, nbins=4)
    figure.text(
        0.87,
        0.35 / height,
        f"series in {fields.model.units}; the reference is black",
        ha="center",
        size=8,
    )
    colour_bar(figure, colours, 0.37, f"{fields.model.units} per standard deviation", width=0.4)
    return figure
