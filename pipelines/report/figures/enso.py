"""Figures of El Niño."""

from collections.abc import Iterator, Sequence

import xarray as xr
from matplotlib.figure import Figure

from earthmark.pipelines.diagnostics.enso import DIAGNOSTIC
from earthmark.pipelines.report.crowds import styles
from earthmark.pipelines.report.figures import Plate, by_reference, gallery, reference_spans
from earthmark.pipelines.report.maps import centred
from earthmark.pipelines.results import Results
from earthmark.variables import describe

SECTION = DIAGNOSTIC.title


def plates(results: Results) -> Iterator[Plate]:
    for (variable, reference), models in by_reference(results.datasets("enso")).items():
        if variable == "ts":
            caption = (
                "The monthly anomaly of sea surface temperature in 5°S-5°N, 170-120°W, with "
                "a line for each member."
            )
            yield Plate(
                SECTION, f"Niño 3.4 index, against {reference}", caption, index_series, (models,)
            )
        caption = (
            "How the field changes with each kelvin of the dataset's own Niño 3.4 index. An "
            "ensemble shows its mean."
        )
        title = f"{variable} regressed on Niño 3.4, against {reference}"
        yield Plate(
            SECTION,
            title,
            caption,
            regression_maps,
            (models,),
            "" if variable == "pr" else "Regression maps of other fields",
        )


def index_series(models: Sequence[xr.Dataset]) -> Figure:
    figure = Figure(figsize=(10, 1.25 * len(models) + 0.9), layout="constrained")
    looks = styles([fields.dataset for fields in models])
    for axes, fields in zip(figure.subplots(len(models), squeeze=False)[:, 0], models, strict=True):
        shift = fields.year[0] - fields.reference_year[0]
        observed = fields.attrs["reference"] + (
            f", from {int(fields.reference_year[0])}" if shift else ""
        )
        (line,) = axes.plot(
            fields.reference_year + shift, fields.reference_index, color="black", linewidth=1.8
        )
        members = axes.plot(
            fields.year,
            fields.model_index.transpose("year", ...),
            color=looks[fields.dataset]["color"],
            linewidth=0.9,
        )
        axes.legend(
            [members[0], line],
            [fields.dataset, observed],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
        )
        axes.set_ylabel("K")
        axes.locator_params("x", integer=True)
    return figure


def regression_maps(models: Sequence[xr.Dataset]) -> Figure:
    first, maps = (
        models[0],
        {name: fields.reference for name, fields in reference_spans(models).items()},
    )
    maps |= {
        f"{fields.dataset} ({fields.years})": fields.model.mean("member", skipna=False)
        for fields in models
    }
    colours = centred("BrBG" if first.variable == "pr" else "RdBu_r", *maps.values())
    return gallery(
        maps,
        colours,
        f"{describe(first.variable).long_name} regressed on Niño 3.4",
        first.reference.units,
    )
