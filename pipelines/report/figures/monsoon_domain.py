"""Figures of the monsoon domains."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from earthmark.grids import COMMON_GRID
from earthmark.pipelines.diagnostics.monsoon_domain import DIAGNOSTIC, DOMAINS, THRESHOLD
from earthmark.pipelines.report.charts import COLOURS
from earthmark.pipelines.report.figures import Plate, pair
from earthmark.pipelines.report.maps import EqualEarth, colour_bar, draw_map
from earthmark.pipelines.results import Results


def plates(results: Results) -> Iterator[Plate]:
    for fields in results.datasets("monsoon_domain"):
        caption = (
            f"Local summer minus winter rain. A cell is monsoonal above {THRESHOLD} "
            "mm/day: on both sides "
            "(a hit), only in the reference (a miss), or only in the model (a false "
            "alarm). An ensemble shows its mean."
        )
        yield Plate(
            DIAGNOSTIC.title,
            f"Annual range, {pair(fields)}",
            caption,
            annual_range_maps,
            (fields,),
            pair(fields),
        )


def annual_range_maps(fields: xr.Dataset) -> Figure:
    model, box = fields.model.mean("member", skipna=False), DOMAINS["AllM"]
    colours, belt = ScalarMappable(Normalize(0, 12), "Blues"), EqualEarth(box)
    figure = Figure(figsize=(10, 7.9))
    top, bottom = figure.subplots(
        2, gridspec_kw={"left": 0.01, "right": 0.99, "top": 0.96, "bottom": 0.1, "hspace": 0.1}
    )
    draw_map(
        top,
        fields.reference,
        colours,
        f"{fields.attrs['reference']} ({fields.reference_years})",
        belt,
    )
    draw_map(bottom, model, colours, fields.dataset, belt)
    x, y = belt.forward(*np.meshgrid(COMMON_GRID.lon, COMMON_GRID.lat))
    scored = box.mask(COMMON_GRID) & (model + fields.reference).notnull().values
    m, o = model.values > THRESHOLD, fields.reference.values > THRESHOLD
    for name, cells, marker, colour in (
        ("hit", m & o, ".", "black"),
        ("miss", ~m & o, "o", COLOURS[1]),
        ("false alarm", m & ~o, "^", COLOURS[2]),
    ):
        shown = cells & scored
        bottom.plot(
            x[shown],
            y[shown],
            marker,
            color=colour,
            markersize=2.8,
            label=f"{name} ({shown.sum()})",
        )
    figure.legend(loc="center", bbox_to_anchor=(0.73, 0.06), ncols=3, markerscale=2)
    colour_bar(figure, colours, 0.26, "mm/day", width=0.4)
    return figure
