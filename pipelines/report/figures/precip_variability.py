"""Figures of the variability of rain."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from earthmark.averages import ratio
from earthmark.pipelines.diagnostics.precip_variability import DIAGNOSTIC, GRID, POWER
from earthmark.pipelines.measures import compare
from earthmark.pipelines.report.crowds import styles
from earthmark.pipelines.report.figures import Plate, by_reference, gallery, reference_spans
from earthmark.pipelines.results import Results

SECTION = DIAGNOSTIC.title
DOMAINS = {"Total_90S90N": "Globe", "Total_50S50N": "50°S-50°N", "Total_30S30N": "Tropics"}
SERIES = {"forced": "all variability", "unforced": "seasonal cycle removed"}


def plates(results: Results) -> Iterator[Plate]:
    for (_, reference), models in by_reference(results.datasets("precip_variability")).items():
        caption = (
            "The mean of the spectra of all cells. Periods under 100 days are averaged "
            "in bands. The "
            "reference is black, with a line for each span and segment length that it "
            "was compared over."
        )
        yield Plate(
            SECTION,
            f"Power spectra of rain, against {reference}",
            caption,
            spectra_panels,
            (models,),
        )
        for band in models[0].band.values:
            name = band.partition("_")[2]
            caption = (
                "Titles give the pattern correlation r, and the spatial standard deviation "
                "over the reference's, for the mean of the members."
            )
            maps = [fields[["model_power", "reference_power"]].sel(band=band) for fields in models]
            yield Plate(
                SECTION,
                f"Maps of {name} power, against {reference}",
                caption,
                power_maps,
                (maps, name),
                "Maps",
            )


def _smoothed(spectrum: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    period = 1 / spectrum.frequency.values[1:]
    _, band = np.unique(
        np.where(period > 100, period, np.floor(12 * np.log(period))), return_inverse=True
    )
    periods, powers = (
        np.bincount(band, x) / np.bincount(band) for x in (period, spectrum.values[1:])
    )
    return periods, powers


def spectra_panels(models: Sequence[xr.Dataset]) -> Figure:
    scored = [
        d
        for d in DOMAINS
        if any(
            fields.model_spectrum.sel(domain=d).notnull().any()
            and fields.reference_spectrum.sel(domain=d).notnull().any()
            for fields in models
        )
    ]
    domains = scored[:1] + scored[1:][-1:] or list(DOMAINS)[-1:]  # the widest, and the tropics
    figure = Figure(figsize=(10, 2.9 * len(domains) + 0.5), layout="constrained")
    panels, looks = (
        figure.subplots(len(domains), 2, squeeze=False),
        styles([fields.dataset for fields in models]),
    )
    for (row, column), axes in np.ndenumerate(panels):
        where, lines = {"domain": domains[row], "series": list(SERIES)[column]}, {}
        for fields in models:
            (lines[fields.attrs["reference"]],) = axes.loglog(
                *_smoothed(fields.reference_spectrum.sel(where)), color="black", linewidth=1.6
            )
            (lines[fields.dataset],) = axes.loglog(
                *_smoothed(fields.model_spectrum.sel(where).mean("member")),
                color=looks[fields.dataset]["color"],
                linewidth=1,
                zorder=3,
            )
        axes.invert_xaxis()
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
        axes.set(
            title=f"{DOMAINS[domains[row]]}, {SERIES[where['series']]}",
            xlabel="period, days",
            ylabel=f"{POWER} per bin",
        )
    figure.legend(
        list(lines.values()), list(lines), loc="outside lower center", ncols=min(6, len(lines))
    )
    return figure


def power_maps(models: Sequence[xr.Dataset], name: str) -> Figure:
    maps = {label: fields.reference_power for label, fields in reference_spans(models).items()}
    for fields in models:
        power = fields.model_power.mean("member", skipna=False)
        found = compare(power.values, fields.reference_power.values, GRID.areas)
        maps[
            f"{fields.dataset}: r = {found['cor']:.2f} "
            f"({ratio(found['std'], found['std-obs']):.2f})"
        ] = power
    colours = ScalarMappable(
        PowerNorm(0.5, 0, np.nanpercentile(list(maps.values()), 99.8)), "YlGnBu"
    )
    return gallery(maps, colours, f"{name.capitalize()} power of rain", POWER)
