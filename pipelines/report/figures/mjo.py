"""Figures of the Madden-Julian oscillation."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from earthmark.pipelines.diagnostics.mjo import (
    BAND_CYCLES,
    BAND_WAVENUMBERS,
    DIAGNOSTIC,
    POWER,
    SEGMENT,
    band_powers,
)
from earthmark.pipelines.report.crowds import member_bars
from earthmark.pipelines.report.figures import Plate, backdrop, by_reference, reference_spans
from earthmark.pipelines.results import Results

SECTION = DIAGNOSTIC.title
MONTHS = {"ndjfma": "November to April", "mjjaso": "May to October"}


def plates(results: Results) -> Iterator[Plate]:
    metrics, crowd = results.metrics, results.crowd("mjo")
    ratios = metrics[(metrics.diagnostic == "mjo") & (metrics.statistic == "east_west_power_ratio")]
    for (season, reference), rows in ratios.groupby(["season", "reference"], sort=False):
        theirs = crowd[crowd.season == season]
        observed = {
            f"{row.dataset} ({row.start}-{row.end})": row.value
            for row in rows[rows.dataset == reference].itertuples()
        }
        observed |= {
            f"{row.dataset} ({row.years})": row.value
            for row in theirs[theirs.dataset == theirs.reference].itertuples()
        }
        theirs = theirs[theirs.dataset != theirs.reference]
        caption = (
            "Bars are the means of the members, whose number is in brackets; dots are "
            "members; lines are observed." + backdrop(theirs)
        )
        arguments = (
            rows[rows.dataset != reference],
            theirs,
            pd.Series(observed),
            "east/west power ratio",
        )
        group = "" if season == "ndjfma" else MONTHS[season]
        yield Plate(
            SECTION,
            f"East/west power ratio, {MONTHS[season]}, against {reference}",
            caption,
            member_bars,
            arguments,
            group,
        )
        models = by_reference(results.datasets("mjo")).get(("pr", reference), [])
        if spectra := [fields.sel(season=season) for fields in models if season in fields.season]:
            caption = (
                "The power of rain from 10°S to 10°N. The ratio is that of the right box, "
                "which moves eastward, to the left one."
            )
            yield Plate(
                SECTION,
                f"Wavenumber-frequency spectra, {MONTHS[season]}, against {reference}",
                caption,
                spectra_panels,
                (spectra,),
                group,
            )


def spectra_panels(models: Sequence[xr.Dataset]) -> Figure:
    spectra = {name: fields.reference for name, fields in reference_spans(models).items()}
    spectra |= {
        f"{fields.dataset} ({fields.years})": fields.model.mean("member") for fields in models
    }
    columns = min(len(spectra), 3)
    rows = math.ceil(len(spectra) / columns)
    figure = Figure(figsize=(3.4 * columns + 1, 2.7 * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    highest = max(float(spectrum[:, 1:].max()) for spectrum in spectra.values())
    for axes, (name, spectrum) in zip(panels, spectra.items(), strict=False):
        mesh = axes.pcolormesh(
            spectrum.frequency, spectrum.wavenumber, spectrum.T, cmap="YlOrRd", vmin=0, vmax=highest
        )
        for first in (BAND_CYCLES[0], -BAND_CYCLES[-1]):
            corner, size = (
                ((first - 0.5) / SEGMENT, BAND_WAVENUMBERS[0] - 0.5),
                (len(BAND_CYCLES) / SEGMENT, len(BAND_WAVENUMBERS)),
            )
            axes.add_patch(Rectangle(corner, *size, fill=False, linestyle="--"))
        axes.axvline(0, color="0.4", linewidth=0.6)
        axes.set(
            title=f"{name}\nratio {np.divide(*band_powers(spectrum.values)):.2f}",
            xlabel="← west    cycles per day    east →",
            ylabel="zonal wavenumber",
        )
    for axes in panels[len(spectra) :]:
        axes.remove()
    figure.colorbar(mesh, ax=panels[: len(spectra)], label=POWER, extend="max", shrink=0.8)
    return figure
