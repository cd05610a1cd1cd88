"""Figures of El Niño."""

from collections.abc import Iterator, Sequence
from functools import partial

import xarray as xr
from matplotlib.figure import Figure

from earthmark.pipelines.report.colours import Looks
from earthmark.pipelines.report.figures import by_reference, fields_in_groups
from earthmark.pipelines.report.figures.by_shape import Field, compared
from earthmark.pipelines.report.plates import Plate, basis_of
from earthmark.pipelines.results import Results
from earthmark.variables import describe


def plates(results: Results) -> Iterator[Plate]:
    groups = by_reference(results.datasets("enso"))
    for (variable, _), models in groups.items():
        title = f"{describe(variable).long_name} regressed on Niño 3.4"
        caption = "How the field changes with each kelvin of the dataset's own Niño 3.4 index."
        yield from compared(list(map(Field.of, models)), title, caption, signed=True)
    caption = (
        "The monthly anomaly of sea surface temperature in 5°S-5°N, 170-120°W, less its linear "
        "trend, with a line for each member. Only with prescribed temperatures should the events "
        "fall in the observed years."
    )
    for (variable, reference), models in groups.items():
        for some, looks in fields_in_groups(results, models) if variable == "ts" else ():
            series = [fields[["model_index", "reference_index"]] for fields in some]
            chart, basis = partial(index_series, series, looks), basis_of(*some)
            choices = {"dataset": looks, "variable": variable, "reference": reference}
            yield Plate("Niño 3.4 index", caption, basis, chart, **choices)


def index_series(models: Sequence[xr.Dataset], looks: Looks) -> Figure:
    figure = Figure(figsize=(10, 1.1 * len(models) + 0.7), layout="constrained")
    for axes, fields in zip(figure.subplots(len(models), squeeze=False)[:, 0], models, strict=True):
        shift, observed = fields.year[0] - fields.reference_year[0], fields.attrs["reference"]
        observed += f", from {int(fields.reference_year[0])}" if shift else ""
        (line,) = axes.plot(fields.reference_year + shift, fields.reference_index, "k", lw=1.8)
        colour = looks[fields.dataset]["color"]
        members = axes.plot(fields.year, fields.model_index.T, color=colour, linewidth=0.9)
        names = [fields.dataset, observed]
        axes.legend([members[0], line], names, loc="center left", bbox_to_anchor=(1, 0.5))
        axes.set_ylabel("K")
        axes.locator_params("x", integer=True)
    axes.set_xlabel("year")
    return figure
