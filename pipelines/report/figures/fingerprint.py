"""Figures of the fingerprint experiments."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earthmark.grids import Grid
from earthmark.pipelines.fingerprint.verdicts import BINS, SURE
from earthmark.pipelines.report.colours import (
    COLOURS,
    DIVERGING,
    WET,
    centred,
    colour_map,
    in_groups,
    styles,
)
from earthmark.pipelines.report.maps import Panel
from earthmark.pipelines.report.plates import Drawing, Plate
from earthmark.pipelines.results import Results

REMOVED = {"global_mean": "global mean removed", "seasonal_cycle": "seasonal cycle removed too"}

ByClassifier = Mapping[str, xr.Dataset]


def plates(results: Results) -> Iterator[Plate]:
    experiments: dict[tuple[str, str, str], dict[str, xr.Dataset]] = defaultdict(dict)
    reasons: dict[str, dict[str, xr.Dataset]] = defaultdict(dict)
    confusions = []
    for fields in results.datasets("fingerprint"):
        if "probability" in fields:
            case, years = (fields.attrs.get(name, "") for name in ("case", "years"))
            experiments[case, fields.preprocessing, years][fields.classifier] = fields
        elif "confusion" in fields:
            confusions.append(fields)
        else:
            reasons[fields.preprocessing][fields.classifier] = fields
    for key in sorted(experiments, key=lambda key: key[0] != "later_years"):
        yield from _probabilities(experiments[key], *key)
    for fields in confusions:
        caption = (
            "The share of each dataset's days (rows) that is taken for each dataset (columns)."
        )
        title = f"Which dataset, by {fields.classifier}, {fields.years}"
        chart = partial(confusion_matrix, fields, title)
        choices = {"case": fields.attrs.get("case", ""), "preprocessing": fields.preprocessing}
        yield Plate(title, caption, f"Days of {fields.years}", chart, **choices)
    study = results.run["settings"].get("fingerprint", {})
    basis = f"Trained on {study.get('train')}, tested on {study.get('test', [''])[0]}"
    for preprocessing, classifiers in reasons.items():
        yield from _reasons(classifiers, basis, case="later_years", preprocessing=preprocessing)
    yield from _from_rows(results.rows("fingerprint"), basis)


def _probabilities(
    classifiers: ByClassifier, case: str, preprocessing: str, years: str
) -> Iterator[Plate]:
    about = ", ".join(filter(None, [case.replace("_", " "), REMOVED[preprocessing], years]))
    datasets = pd.DataFrame(
        next(iter(classifiers.values())).attrs.get("datasets", []),
        columns=["name", "observation", "trained", "family", "spacing"],
    ).astype({"observation": bool, "trained": bool})
    observations = ", ".join(datasets.name[datasets.observation])
    basis = f"Days of {years or 'all years'}" + f", against {observations}" * bool(observations)

    def plate(title: str, caption: str, draw: Drawing) -> Plate:
        title, chart = f"{title} in {years or 'all years'}", partial(draw, classifiers, about)
        return Plate(title, caption, basis, chart, case=case, preprocessing=preprocessing)

    caption = (
        "The probability that each day is an observation. Boxes span the middle half of the days, "
        "and whiskers the middle 90 %. A model that passes for observed lies above the dashed line."
    )
    yield plate("Daily probabilities", caption, probability_boxes)
    if datasets[datasets.trained].observation.nunique() == 2:
        caption = (
            "How often a day is an observation, against how probable that was said to be, with the "
            "classes weighted equally. The diagonal is perfect."
        )
        yield plate("Reliability", caption, reliability_diagram)
    if datasets[~datasets.observation].family.duplicated().any():
        caption = (
            "The models of each family, from the coarsest grid to the finest. Points are medians, "
            "and bars the middle half of the days."
        )
        yield plate("Resolution", caption, resolution_panels)


def _reasons(classifiers: ByClassifier, basis: str, **choices: str) -> Iterator[Plate]:
    caption = (
        "Each cell's mean share in the log-odds of “model”, against observed days of the same "
        "season, for each classifier. Red gives a dataset away."
    )
    maps = defaultdict(list)
    for name, fields in classifiers.items():
        grid, values = Grid.of(fields), fields.attribution.values
        scale = centred(DIVERGING, values, "log-odds per cell")
        for dataset, own in zip(fields["dataset"].values, values, strict=True):
            maps[str(dataset)].append(Panel(name, own, grid, scale))
    for dataset, panels in maps.items():
        yield Plate(
            "Attribution", caption, f"{dataset}. {basis}", panels, dataset=dataset, **choices
        )
    for name, fields in classifiers.items():
        if "coefficients" in fields and fields.preprocessing == "global_mean":
            caption = (
                "A day that is warm in red cells and cold in blue ones is called a model. The "
                "coefficients are shown with their sign reversed, to read like the bias "
                "beside them."
            )
            panels = [
                Panel(title, x.values, Grid.of(x), centred(DIVERGING, [x], units))
                for title, x, units in (
                    ("Coefficients, reversed", -fields.coefficients, "log-odds of “model” per K"),
                    ("Models minus observations", fields.bias, "K"),
                )
            ]
            yield Plate(f"Coefficients of {name}", caption, basis, panels, **choices)
        if "training_loss" in fields:
            caption = (
                "The cross-entropy in each epoch. With validation years, the epoch with the lowest "
                "validation loss is kept."
            )
            chart = partial(training_curves, fields[["training_loss", "validation_loss"]], name)
            yield Plate(f"Training of {name}", caption, basis, chart, **choices)


def _from_rows(rows: pd.DataFrame, basis: str) -> Iterator[Plate]:
    parts = r"(?P<classifier>\w+)\.(?P<preprocessing>\w+)\.(?P<measure>\w+)"
    rows = rows.join(rows.statistic.str.extract(parts)).dropna(subset="measure")
    starts = rows.groupby(["case", "dataset", "statistic", "region"]).start
    for preprocessing, own in rows[rows.start == starts.transform("min")].groupby("preprocessing"):
        choices = {"case": "later_years", "preprocessing": preprocessing}
        pooled = own[(own.case == "later_years") & own.measure.str.startswith("accuracy_over")]
        caption = (
            "The accuracy when the log-odds of consecutive days are averaged. The dashed line is "
            f"{SURE:.0%}."
        )
        for looks in in_groups(list(pooled.dataset.unique())):
            some = pooled[pooled.dataset.isin(list(looks))]
            chart = partial(verdict_curves, some, REMOVED[preprocessing])
            yield Plate("Days to a verdict", caption, basis, chart, dataset=looks, **choices)
        skill = own[(own.dataset == "all") & (own.measure == "balanced_accuracy")]
        if skill.case.str.startswith("region").any():
            caption = (
                "The balanced accuracy when trained on one region alone, and on all but it, with "
                "95 % intervals. The solid line has all cells."
            )
            chart = partial(region_skill, skill, REMOVED[preprocessing])
            yield Plate("Skill by region", caption, basis, chart, **choices)


def _panels(names: Any, width: float, height: float, title: str) -> tuple[Figure, dict[str, Axes]]:
    """One panel for each classifier, side by side if they are narrow."""
    names = list(names)
    rows, columns = (len(names), 1) if width * len(names) > 13 else (1, len(names))
    figure = Figure(
        figsize=(max(5, width * columns + 0.6), height * rows + 0.5), layout="constrained"
    )
    figure.suptitle(title, size=10)
    panels = dict(
        zip(names, figure.subplots(rows, columns, squeeze=False, sharey=True).flat, strict=True)
    )
    for name, axes in panels.items():
        axes.set_title(name)
    return figure, panels


def _by_dataset(fields: xr.Dataset) -> dict[str, np.ndarray]:
    names = fields.dataset.values
    return {name: fields.probability.values[names == name] for name in pd.unique(names)}


def probability_boxes(classifiers: ByClassifier, title: str) -> Figure:
    count = max(len(_by_dataset(fields)) for fields in classifiers.values())
    figure, panels = _panels(classifiers, 0.26 * count + 1, 3, title)
    for name, axes in panels.items():
        datasets = _by_dataset(classifiers[name])
        kinds = {
            about["name"]: about["observation"]
            for about in classifiers[name].attrs.get("datasets", [])
        }
        colours = [
            {True: COLOURS[0], False: COLOURS[1], None: "0.4"}[kinds.get(dataset)]
            for dataset in datasets
        ]
        low, q1, median, q3, high = np.transpose(
            [np.percentile(p, [5, 25, 50, 75, 95]) for p in datasets.values()]
        )
        x = np.arange(len(datasets))
        axes.vlines(x, low, high, colours, linewidth=1)
        axes.bar(x, q3 - q1, 0.6, q1, color=colours, alpha=0.45)
        axes.hlines(median, x - 0.3, x + 0.3, colours, linewidth=2)
        axes.axhline(0.5, color="0.5", linestyle="--", linewidth=0.8)
        axes.set_xticks(x, list(datasets), rotation=50, ha="right", rotation_mode="anchor")
        axes.set(ylim=(-0.03, 1.03), xlim=(-0.8, len(x) - 0.2))
    figure.supylabel("P(observation)", size=9)
    if kinds:
        lines = [axes.plot([], [], color=colour, linewidth=3)[0] for colour in COLOURS[:2]]
        figure.legend(lines, ["observations", "models"], loc="outside lower center", ncols=2)
    return figure


def reliability_diagram(classifiers: ByClassifier, title: str) -> Figure:
    figure, panels = _panels([""], 4.6, 3.6, title)
    axes = panels[""]
    axes.plot([0, 1], [0, 1], color="0.5", linestyle="--", linewidth=0.8)
    for (name, fields), look in zip(
        classifiers.items(), styles(list(classifiers)).values(), strict=True
    ):
        about = pd.DataFrame(fields.attrs["datasets"]).set_index("name").query("trained")
        days = fields.to_dataframe().join(about.observation, on="dataset", how="inner")
        weight = (
            1
            / days.groupby("dataset").probability.transform("size")
            / days.observation.map(about.observation.value_counts())
        )
        bins = np.minimum(days.probability * BINS, BINS - 1).astype(int)
        sums = (
            days[["probability", "observation"]]
            .mul(weight, axis=0)
            .assign(weight=weight, days=1)
            .groupby(bins)
            .sum()
            .query("days >= 10")
        )
        axes.plot(
            sums.probability / sums.weight,
            sums.observation / sums.weight,
            label=name,
            markersize=4,
            **look,
        )
    axes.set(xlabel="P(observation)", ylabel="share that are observations", aspect="equal")
    figure.legend(loc="outside right center")
    return figure


def resolution_panels(classifiers: ByClassifier, title: str) -> Figure:
    figure, panels = _panels(classifiers, 3, 3.2, title)
    for name, axes in panels.items():
        about, days = (
            pd.DataFrame(classifiers[name].attrs["datasets"]),
            _by_dataset(classifiers[name]),
        )
        about = about[~about.observation & about.family.duplicated(keep=False)]
        about = about.sort_values(["family", "spacing"], ascending=[True, False], ignore_index=True)
        for (_, kin), look in zip(
            about.groupby("family"), styles(about.family.unique()).values(), strict=True
        ):
            q1, median, q3 = np.transpose(
                [np.percentile(days[model], [25, 50, 75]) for model in kin.name]
            )
            axes.errorbar(kin.index, median, [median - q1, q3 - median], **look)
        labels = [f"{row.name} ({row.spacing:.2g}°)" for row in about.itertuples()]
        axes.set_xticks(about.index, labels, rotation=50, ha="right", rotation_mode="anchor")
        axes.set(ylim=(-0.03, 1.03), xlim=(-0.5, len(about) - 0.5))
    figure.supylabel("P(observation)", size=9)
    return figure


def confusion_matrix(fields: xr.Dataset, title: str) -> Figure:
    side = max(4.5, 0.2 * fields.called.size + 2.5)
    figure = Figure(figsize=(side + 1.5, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(fields.confusion, cmap=colour_map(WET), vmin=0, vmax=1)
    if fields.called.size <= 12:
        for (row, column), share in np.ndenumerate(fields.confusion.values):
            axes.text(
                column,
                row,
                f"{share:.2f}",
                ha="center",
                va="center",
                size=8,
                color="white" if share > 0.6 else "black",
            )
    axes.set_xticks(
        range(fields.called.size),
        fields.called.values,
        rotation=50,
        ha="right",
        rotation_mode="anchor",
    )
    axes.set_yticks(range(fields.truth.size), fields.truth.values)
    axes.set(xlabel="taken for", ylabel="dataset")
    figure.suptitle(title, size=10)
    figure.colorbar(image, label="share of days", shrink=0.7)
    return figure


def training_curves(fields: xr.Dataset, title: str) -> Figure:
    figure, panels = _panels([""], 4.5, 2.8, title)
    for (name, loss), look in zip(
        fields.data_vars.items(), styles(["a", "b"]).values(), strict=True
    ):
        if loss.notnull().any():
            panels[""].plot(
                np.arange(1, loss.size + 1),
                loss,
                label=str(name).removesuffix("_loss"),
                markersize=4,
                **look,
            )
    panels[""].set(xlabel="epoch", ylabel="cross-entropy")
    panels[""].locator_params("x", integer=True)
    panels[""].legend()
    return figure


def verdict_curves(rows: pd.DataFrame, title: str) -> Figure:
    figure, panels = _panels(rows.classifier.unique(), 2.8, 3.2, title)
    looks, rows = (
        styles(rows.dataset.unique()),
        rows.assign(days=rows.measure.str.split("_").str[2].astype(int)),
    )
    lines = {}
    for (classifier, dataset), curve in rows.groupby(["classifier", "dataset"], sort=False):
        (lines[dataset],) = panels[classifier].semilogx(
            curve.days, curve.value, markersize=3.5, linewidth=1, **looks[dataset]
        )
    for axes in panels.values():
        axes.axhline(SURE, color="0.5", linestyle="--", linewidth=0.8)
        axes.set(xlabel="consecutive days pooled", ylim=(-0.03, 1.03))
        axes.xaxis.set_major_formatter("{x:g}")
    figure.supylabel("accuracy", size=9)
    figure.legend(
        list(lines.values()),
        list(lines),
        loc="outside lower center",
        ncols=min(len(lines), 2 * len(panels) + 1),
    )
    return figure


def region_skill(rows: pd.DataFrame, title: str) -> Figure:
    regional = rows[rows.case.str.startswith("region")]
    regions = list(regional.region.unique())
    figure, panels = _panels(regional.classifier.unique(), 4, 0.35 * len(regions) + 1.6, title)
    for classifier, axes in panels.items():
        own = rows[rows.classifier == classifier]
        for (case, label), look in zip(
            {"region_alone": "alone", "region_withheld": "without it"}.items(),
            styles(["a", "b"]).values(),
            strict=True,
        ):
            some = own[own.case == case]
            y = np.array(list(map(regions.index, some.region))) + (
                0.1 if label != "alone" else -0.1
            )
            axes.errorbar(
                some.value,
                y,
                xerr=[some.value - some.low, some.high - some.value],
                linestyle="",
                label=label,
                **look,
            )
        for value in own[own.case == "later_years"].value:
            axes.axvline(value, color="0.2", linewidth=0.8)
        axes.axvline(0.5, color="0.5", linestyle="--", linewidth=0.8)
        axes.set_yticks(range(len(regions)), regions)
        axes.set(xlabel="balanced accuracy", ylim=(len(regions) - 0.5, -0.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
