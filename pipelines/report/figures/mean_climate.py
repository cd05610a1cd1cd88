"""Figures of the mean climate."""

from collections.abc import Iterator, Sequence

import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from earthmark.pipelines.diagnostics.mean_climate import DIAGNOSTIC
from earthmark.pipelines.report.charts import SEASONS, portrait
from earthmark.pipelines.report.figures import Plate
from earthmark.pipelines.report.maps import centred, colour_bar, draw_map, map_panels, spanning
from earthmark.pipelines.results import Results
from earthmark.variables import describe

SECTION = DIAGNOSTIC.title


def plates(results: Results) -> Iterator[Plate]:
    rows = results.select("mean_climate", region="global")
    yield _portrait(rows, "rms_xy", "RMSE")
    for fields in results.datasets("mean_climate"):
        pair = f"{fields.dataset} against {fields.attrs['reference']}"
        members = f", mean of {fields.member.size} members" if fields.member.size > 1 else ""
        about = f"{describe(fields.variable).long_name}: {pair} ({fields.years}{members})"
        caption = "Bias is model minus reference, on the 2.5° grid. Grey cells have no value."
        for name, seasons in (("annual", ["ann"]), ("seasonal", SEASONS)):
            title = f"{fields.variable}, {name} mean, {pair}"
            yield Plate(
                SECTION,
                title,
                caption,
                climatology_maps,
                (fields, seasons, about),
                f"Maps of {fields.variable}",
            )


def climatology_maps(fields: xr.Dataset, seasons: Sequence[str], title: str) -> Figure:
    fields = fields.sel(season=list(seasons))
    model, reference = fields.model.mean("member", skipna=False), fields.reference
    units, is_rain = reference.units, reference.units == "mm/day"
    scale, cmap = spanning(model, reference), "YlGnBu" if is_rain else "viridis"
    if fields.variable.startswith(("ua", "va", "tau", "wap")):
        scale, cmap = centred(model, reference), "PuOr_r"
    bias = model - reference
    bias_scale = centred(bias)
    figure, panels = map_panels(len(seasons), 3)
    for season, (left, middle, right) in zip(seasons, panels, strict=True):
        when = "" if season == "ann" else f", {season.upper()}"
        draw_map(left, model.sel(season=season), cmap, scale, fields.dataset + when)
        values = draw_map(
            middle, reference.sel(season=season), cmap, scale, fields.attrs["reference"] + when
        )
        errors = draw_map(
            right,
            bias.sel(season=season),
            "BrBG" if is_rain else "RdBu_r",
            bias_scale,
            "Bias" + when,
        )
    colour_bar(figure, values, 1 / 3, units, width=0.4)
    colour_bar(figure, errors, 5 / 6, units)
    figure.suptitle(title, y=1 - 0.08 / figure.get_figheight())
    return figure


def _portrait(rows: pd.DataFrame, statistic: str, name: str) -> Plate:
    rows = rows[rows.season.isin(SEASONS)]
    label = rows.variable + (" (" + rows.reference + ")" if rows.reference.nunique() > 1 else "")
    table = rows.assign(label=label).pivot(
        index=["label", "dataset", "season"], columns="statistic", values="value"
    )
    errors = table[statistic]
    triangles = "Each triangle is a season; grey has no value."
    if rows.dataset.nunique() == 1:
        label, norm = f"{name} / σ of the reference", Normalize(0, 1)
        caption = (
            f"With one model there is no median to compare with, so its global {name} is "
            f"divided by the reference's spatial standard deviation. Paler is better. {triangles}"
        )
        arguments = ((errors / table["std-obs_xy"]).swaplevel(0, 1), label, norm, "Oranges")
    else:
        median = errors.groupby(["label", "season"]).transform("median")
        caption = (
            f"Global {name} relative to the median of the models shown. Blue is better than "
            f"the median, and red worse. {triangles}"
        )
        relative = ((errors - median) / median).where(errors != median, 0)
        arguments = (relative, f"({name} − median) / median", Normalize(-0.5, 0.5), "RdBu_r")
    return Plate(SECTION, f"Portrait plot of {name}", caption, portrait, arguments)
