"""Figures of monsoon onset and decay."""

import math
from collections.abc import Iterator

import xarray as xr
from matplotlib.figure import Figure

from earthmark.calendars import MONTHS
from earthmark.pipelines.diagnostics.monsoon_onset import DIAGNOSTIC, MONSOONS, onset_and_decay
from earthmark.pipelines.report.charts import COLOURS
from earthmark.pipelines.report.figures import Plate, pair
from earthmark.pipelines.results import Results


def plates(results: Results) -> Iterator[Plate]:
    for fields in results.datasets("monsoon_onset"):
        caption = (
            "The share of the year's rain that has fallen. Thin lines are the model's "
            "single years, and "
            "dashed lines mark onset and decay. A steeper curve is a sharper monsoon."
        )
        yield Plate(
            DIAGNOSTIC.title,
            f"Accumulated rain, {pair(fields)}",
            caption,
            accumulation_curves,
            (fields,),
            pair(fields),
        )


def accumulation_curves(fields: xr.Dataset) -> Figure:
    rows = math.ceil(fields.region.size / 3)
    figure = Figure(figsize=(10, 2.5 * rows + 0.7), layout="constrained")
    panels = figure.subplots(rows, 3, squeeze=False, sharey=True)
    for axes, region in zip(panels.flat, fields.region.values, strict=False):
        one, monsoon = fields.sel(region=region), MONSOONS[region]
        axes.plot(
            one.single_years.values.reshape(-1, one.sizes["pentad"]).T,
            color=COLOURS[1],
            linewidth=0.5,
            alpha=0.35,
        )
        lines = []
        for share, colour in (
            (one.model.mean("member").values, COLOURS[1]),
            (one.reference.values, "black"),
        ):
            lines += axes.plot(share, color=colour, linewidth=1.8)
            dates = onset_and_decay(share, monsoon.decay)
            for pentad in (int(dates["onset_index"]), int(dates["decay_index"])):
                axes.plot(
                    [pentad, pentad], [0, share[pentad]], color=colour, linestyle="--", linewidth=1
                )
        axes.set(
            title=region,
            xlim=(0, 72),
            ylim=(0, 1),
            xlabel=f"pentads from 1 {MONTHS[monsoon.first_month - 1].title()}",
        )
    for axes in panels.flat[fields.region.size :]:
        axes.remove()
    figure.supylabel("share of the year's rain", size=9)
    figure.legend(
        lines,
        [f"{fields.dataset} ({fields.years})", fields.attrs["reference"]],
        loc="outside upper center",
        ncols=2,
    )
    return figure
