"""Figures of the mean climate."""

from collections.abc import Iterator, Sequence

import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from earthmark.pipelines.diagnostics.mean_climate import DIAGNOSTIC
from earthmark.pipelines.report.charts import SEASONS, portrait, side_by_side
from earthmark.pipelines.report.crowds import model_means, parallel_coordinates, taylor_diagrams
from earthmark.pipelines.report.figures import Plate, about, backdrop, pair, with_labels
from earthmark.pipelines.report.maps import centred, colour_bar, draw_map, map_panels, spanning
from earthmark.pipelines.results import Results

SECTION = DIAGNOSTIC.title


def plates(results: Results) -> Iterator[Plate]:
    ours, crowd = with_labels(
        results.select("mean_climate", region="global"), results.crowd("mean_climate"), "variable"
    )
    crowd = crowd[crowd.region == "global"]
    for statistic, name in (("rms_xy", "RMSE"), ("mae_xy", "MAE")):
        if ours.season.isin(SEASONS).any():
            yield _portrait(ours, crowd, statistic, name)
    errors = tuple(rows[rows.statistic == "rms_xyt"] for rows in (ours, crowd))
    if len(errors[0]):
        caption = (
            "The global error over space and the 12 months. Each axis is centred on its "
            "median, and lower is better."
        )
        yield Plate(
            SECTION, "Space-time RMSE", caption + backdrop(errors[1]), parallel_coordinates, errors
        )
    for season in ("ann", *SEASONS):
        points = tuple(
            r[(r.season == season) & r.statistic.isin(["std_xy", "std-obs_xy", "cor_xy"])]
            for r in (ours, crowd)
        )
        caption = (
            "The angle gives the global pattern correlation, and the radius the spatial "
            "standard deviation "
            "over the reference's. The star is perfect, and dotted arcs join equal centred errors."
        )
        if (points[0].statistic == "cor_xy").any():
            group = "" if season == "ann" else "Taylor diagrams by season"
            yield Plate(
                SECTION,
                f"Taylor diagrams, {season.upper()}",
                caption + backdrop(points[1]),
                taylor_diagrams,
                points,
                group,
            )
    for fields in results.datasets("mean_climate"):
        caption = "Bias is model minus reference, on the 2.5° grid. Grey cells have no value."
        for name, seasons in (("annual", ["ann"]), ("seasonal", SEASONS)):
            title = f"{fields.variable}, {name} mean, {pair(fields)}"
            yield Plate(
                SECTION,
                title,
                caption,
                climatology_maps,
                (fields, seasons),
                f"Maps of {fields.variable}",
            )


def climatology_maps(fields: xr.Dataset, seasons: Sequence[str]) -> Figure:
    fields = fields.sel(season=list(seasons))
    model, reference = fields.model.mean("member", skipna=False), fields.reference
    units, is_rain = reference.units, reference.units == "mm/day"
    colours = spanning("YlGnBu" if is_rain else "viridis", model, reference)
    if fields.variable.startswith(("ua", "va", "tau", "wap")):
        colours = centred("PuOr_r", model, reference)
    bias = model - reference
    errors = centred("BrBG" if is_rain else "RdBu_r", bias)
    figure, panels = map_panels(len(seasons), 3, about(fields))
    for season, (left, middle, right) in zip(seasons, panels, strict=True):
        when = "" if season == "ann" else f", {season.upper()}"
        draw_map(left, model.sel(season=season), colours, fields.dataset + when)
        draw_map(middle, reference.sel(season=season), colours, fields.attrs["reference"] + when)
        draw_map(right, bias.sel(season=season), errors, "Bias" + when)
    colour_bar(figure, colours, 1 / 3, units, width=0.4)
    colour_bar(figure, errors, 5 / 6, units)
    return figure


def _portrait(ours: pd.DataFrame, crowd: pd.DataFrame, statistic: str, name: str) -> Plate:
    def cells(rows: pd.DataFrame, statistic: str) -> pd.Series:
        rows = rows[rows.season.isin(SEASONS) & (rows.statistic == statistic)]
        return model_means(rows, "label", "season").swaplevel(1, 2)

    errors, models, divide = side_by_side(cells(ours, statistic), cells(crowd, statistic))
    triangles = "Each triangle is a season, and grey has no value."
    if len(models) == 1:
        caption = (
            f"With one model there is no median, so its global {name} is divided by the "
            "reference's "
            f"spatial standard deviation. Paler is better. {triangles}"
        )
        relative = (errors / cells(ours, "std-obs_xy").where(lambda spread: spread > 0)).swaplevel(
            0, 1
        )
        return Plate(
            SECTION,
            f"Portrait plot of {name}",
            caption,
            portrait,
            (relative, f"{name} / σ of the reference", Normalize(0, 1), "Oranges"),
        )
    median = errors.groupby(["label", "season"]).transform("median")
    relative = ((errors - median) / median).where(errors != median, 0)
    caption = (
        f"Global {name} against the median of the models shown. Blue is better than the "
        f"median, and red worse. {triangles}"
    )
    if divide:
        caption += (
            backdrop(crowd, "Left of the line")
            + " PMP weighs a season's months otherwise, which moves its errors by up to 2 %."
        )
    arguments = (
        relative,
        f"({name} − median) / median",
        Normalize(-0.5, 0.5),
        "RdBu_r",
        models,
        divide,
    )
    return Plate(SECTION, f"Portrait plot of {name}", caption, portrait, arguments)
