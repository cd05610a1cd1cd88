"""Figures of the fingerprint experiments."""

from collections.abc import Iterator
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from earthmark.pipelines.report.charts import COLOURS
from earthmark.pipelines.report.figures import Plate
from earthmark.pipelines.report.maps import centred, colour_bar, draw_map, map_panels
from earthmark.pipelines.results import Results

SECTION = "Fingerprint"
REMOVED = {"global_mean": "global mean removed", "seasonal_cycle": "seasonal cycle removed too"}


def plates(results: Results) -> Iterator[Plate]:
    for fields in results.datasets("fingerprint"):
        method = f"{fields.classifier}, {REMOVED[fields.preprocessing]}"
        if "probability" in fields:
            title = ", ".join(
                filter(None, ["Daily probabilities", method, fields.attrs.get("years")])
            )
            caption = (
                "The probability that the classifier gives each day of being an observation. Boxes "
                "span the middle half of the days, and whiskers the middle 90 %. A model "
                "that passes "
                "for observed lies above the dashed line."
            )
            yield Plate(SECTION, title, caption, probability_boxes, (fields, method))
        if "coefficients" in fields:
            caption = (
                "A day that is warm in red cells and cold in blue ones is called a "
                "model, so the map "
                "reads like a bias that the models share. It shows the coefficients with "
                "their sign reversed."
            )
            yield Plate(
                SECTION, f"Coefficients, {method}", caption, coefficient_map, (fields, method)
            )


def probability_boxes(fields: xr.Dataset, title: str) -> Figure:
    days = fields.to_dataframe().dropna(subset="probability")
    datasets = dict(iter(days.groupby("dataset", sort=False)))
    figure = Figure(figsize=(max(4.5, 0.3 * len(datasets) + 2.5), 3.4), layout="constrained")
    axes = figure.subplots()
    style: Any = {"whis": (5, 95), "showfliers": False, "patch_artist": True, "widths": 0.6}
    for position, own in enumerate(datasets.values()):
        colour = COLOURS[0 if own.observation.iloc[0] else 1] if "observation" in own else "0.4"
        lines = {"color": colour, "linewidth": 2}
        boxes = {"facecolor": (colour, 0.35), "edgecolor": colour}
        axes.boxplot(
            own.probability, positions=[position], boxprops=boxes, medianprops=lines, **style
        )
    if "observation" in days:
        for colour, name in zip(COLOURS, ("observations", "models"), strict=False):
            axes.plot([], [], color=colour, linewidth=3, label=name)
        figure.legend(loc="outside right upper")
    axes.axhline(0.5, color="0.5", linestyle="--", linewidth=0.8)
    axes.set_xticks(
        range(len(datasets)), list(datasets), rotation=40, ha="right", rotation_mode="anchor"
    )
    axes.set(ylim=(-0.03, 1.03), ylabel="P(observation)", title=title)
    return figure


def coefficient_map(fields: xr.Dataset, title: str) -> Figure:
    figure, panels = map_panels(1, 1, width=6.5)
    colours = centred("RdBu_r", fields.coefficients)
    draw_map(panels[0, 0], -fields.coefficients, colours, title)
    colour_bar(figure, colours, 0.5, "log-odds of “model” per K", width=0.7)
    return figure
