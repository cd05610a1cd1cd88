"""Figures of the mean climate."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from earthmark.pipelines.report.charts import SEASONS, portrait, side_by_side
from earthmark.pipelines.report.colours import DIVERGING, HOT, Scale
from earthmark.pipelines.report.crowds import model_means, parallel_coordinates, taylor_diagrams
from earthmark.pipelines.report.figures import backdrop, by_reference, rows_in_groups, with_labels
from earthmark.pipelines.report.figures.by_shape import Field, compared
from earthmark.pipelines.report.plates import Plate, basis_of_rows
from earthmark.pipelines.results import Results
from earthmark.variables import describe

REGIONS = ("global", "NHEX", "TROPICS", "SHEX", "land", "ocean")
_TAYLOR = ("std_xy", "std-obs_xy", "cor_xy")
_TRIANGLES = "Each triangle is a season, and grey has no value."


def plates(results: Results) -> Iterator[Plate]:
    for (variable, _), models in by_reference(results.datasets("mean_climate")).items():
        yield from compared(
            list(map(Field.of, models)),
            describe(variable).long_name,
            "The mean over the years and the members, on the 2.5° grid.",
            signed=variable.startswith(("ua", "va", "tau", "wap")),
        )
    rows = results.rows("mean_climate", region=REGIONS, season=["ann", *SEASONS])
    ours, crowd = with_labels(rows, results.crowd("mean_climate"), "variable")
    for statistic, name in (("rms_xy", "RMSE"), ("mae_xy", "MAE")):
        yield from _portraits(ours, crowd, statistic, name)
    ours, crowd = (rows[rows.region == "global"] for rows in (ours, crowd))
    errors = [rows[rows.statistic == "rms_xyt"] for rows in (ours, crowd)]
    caption = (
        "The error over the globe and the 12 months. Each axis is centred on its median, and lower "
        "is better." + backdrop(errors[1])
    )
    for some, others, looks in rows_in_groups(results, *errors):
        chart = partial(parallel_coordinates, some, others, looks)
        yield Plate("Space-time RMSE", caption, basis_of_rows(some), chart, dataset=looks)
    for season in ("ann", *SEASONS):
        points = [r[(r.season == season) & r.statistic.isin(_TAYLOR)] for r in (ours, crowd)]
        caption = (
            "The angle gives the global pattern correlation, and the radius the spatial standard "
            "deviation over the reference's. The star is perfect, and dotted arcs join equal "
            "centred errors." + backdrop(points[1])
        )
        for some, others, looks in rows_in_groups(results, *points):
            if (some.statistic == "cor_xy").any():
                chart, basis = partial(taylor_diagrams, some, others, looks), basis_of_rows(some)
                yield Plate("Taylor diagrams", caption, basis, chart, dataset=looks, season=season)


def _cells(rows: pd.DataFrame, statistic: str, by: str = "label") -> pd.Series:
    rows = rows[rows.season.isin(SEASONS) & (rows.statistic == statistic)]
    return model_means(rows, by, "season").swaplevel(1, 2)


def _portraits(
    ours: pd.DataFrame, crowd: pd.DataFrame, statistic: str, name: str
) -> Iterator[Plate]:
    title = f"Portrait plot of {name}"
    if not ours.season.isin(SEASONS).any():
        return
    if ours.dataset.nunique() == 1 and crowd.empty:
        by_region = ours.assign(dataset=ours.region)
        errors, spread = (_cells(by_region, s) for s in (statistic, "std-obs_xy"))
        caption = (
            f"With one model there is no median, so its {name} in each region is divided by the "
            f"reference's spatial standard deviation there. Paler is better. {_TRIANGLES}"
        )
        scale = Scale(HOT, 0, 1, f"{name} / σ of the reference")
        chart = partial(portrait, (errors / spread.where(spread > 0)).swaplevel(0, 1), scale)
        yield Plate(title, caption, basis_of_rows(ours), chart)
        return
    for region in REGIONS:
        own, theirs = (rows[rows.region == region] for rows in (ours, crowd))
        errors, models, divide = side_by_side(_cells(own, statistic), _cells(theirs, statistic))
        if len(models) < 2 or len(models) == divide:
            continue
        median = errors.groupby(["label", "season"]).transform("median")
        relative = ((errors - median) / median).where(errors != median, 0)
        caption = (
            f"The {name} against the median of the models shown. Blue is better than the median, "
            f"and red worse. {_TRIANGLES}{backdrop(theirs, 'Before the line')}"
        )
        if divide:
            caption += (
                " PMP weighs a season's months otherwise, which moves its errors by up to 2 %."
            )
        scale = Scale(DIVERGING, -0.5, 0.5, f"({name} − median) / median, {region}")
        chart = partial(portrait, relative, scale, models, divide)
        yield Plate(title, caption, basis_of_rows(own), chart, region=region)
