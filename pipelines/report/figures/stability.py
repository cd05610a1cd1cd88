"""Figures of stability."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from earthmark.pipelines.report.colours import (
    Looks,
)
from earthmark.pipelines.report.figures import (
    fields_in_groups,
)
from earthmark.pipelines.report.plates import Plate
from earthmark.pipelines.report.words import typeset
from earthmark.pipelines.results import Results

_SPAN = ("start", "end", "stable")


def plates(results: Results) -> Iterator[Plate]:
    models = results.datasets("stability")
    caption = (
        "How many members of each model are running and still sound. A cross marks a member whose "
        "values go missing, leave the physical range, drift away, fill with noise, or lose their "
        "weather or seasons. The notes give the cause."
    )
    for some, looks in fields_in_groups(results, models):
        chart = partial(survival, [fields[list(_SPAN)] for fields in some], looks)
        yield Plate("Members surviving", caption, _basis(*some), chart, dataset=looks)
    caption = (
        "The mean over the globe and the last twelve months, with a line for each member while it "
        "is stable. A slope is a drift, or else a response to the forcing."
    )
    for fields in models:
        if fields.sizes["year"] > 12:
            chart = partial(global_means, fields)
            yield Plate("Global means", caption, _basis(fields), chart, dataset=fields.dataset)


def _basis(*models: xr.Dataset) -> str:
    years = np.concatenate([fields.year.values for fields in models])
    names = ", ".join(fields.dataset for fields in models)
    return f"{names} in {int(years.min())}-{int(years.max())}, with no reference"


def survival(models: Sequence[xr.Dataset], looks: Looks) -> Figure:
    """A row for each model, since whole numbers would hide each other's lines."""
    high, left = 0.5 * len(models) + 0.9, 0.6 + 0.075 * max(map(len, looks))
    figure = Figure(figsize=(8 + left, high))
    margins = {
        "left": left / (8 + left),
        "right": 0.98,
        "top": 1 - 0.4 / high,
        "bottom": 0.5 / high,
    }
    panels = figure.subplots(len(models), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for axes, fields in zip(panels, models, strict=True):
        start, end, stable = (fields[name].values for name in _SPAN)
        times = np.unique([start, end])
        alive = ((start <= times[:, None]) & (times[:, None] < end)).sum(1)
        colour = looks[fields.dataset]["color"]
        axes.fill_between(times, alive, step="post", color=colour, alpha=0.55, linewidth=0)
        lost = end[stable == 0]
        before = ((start <= lost[:, None]) & (lost[:, None] <= end)).sum(1)
        axes.plot(lost, before, "x", color="black", clip_on=False)
        axes.set(ylim=(0, start.size), yticks=[start.size])
        axes.set_ylabel(fields.dataset, rotation=0, ha="right", va="center")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[-1].set_xlabel("year")
    panels[0].set_title("Members surviving")
    return figure


def global_means(fields: xr.Dataset) -> Figure:
    names = [name for name in fields.data_vars if name not in _SPAN]
    columns = min(3, len(names))
    rows = -(-len(names) // columns)
    named = 1 < fields.member.size <= 10
    figure = Figure(figsize=(3.5 * columns + 0.4 + named, 1.9 * rows + 0.5))
    wide, high = figure.get_size_inches()
    margins = {"left": 0.85 / wide, "right": 1 - (0.2 + named) / wide, "wspace": 0.38}
    margins |= {"top": 1 - 0.6 / high, "bottom": 0.3 / high, "hspace": 0.45}
    panels = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins).ravel()
    for axes, name in zip(panels, names, strict=False):
        running = fields[name].rolling(year=12).mean().transpose("year", ...)
        axes.plot(fields.year, running, linewidth=1)
        axes.set(title=name, ylabel=typeset(fields[name].units), xlim=fields.year[[0, -1]])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.ticklabel_format(useOffset=False)
    for axes in panels[len(names) :]:
        axes.remove()
    if named:
        figure.legend(panels[0].lines, list(fields.member.values), loc="upper right", fontsize=8)
    figure.suptitle(f"Global means of {fields.dataset}")
    return figure
