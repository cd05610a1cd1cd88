"""Figures. The module named after a diagnostic has `plates(results)`, which lists its figures."""

import functools
import importlib
import math
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import matplotlib as mpl
import pandas as pd
import xarray as xr
from dask.base import tokenize
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

import earthmark
from earthmark.pipelines.report.maps import colour_bar, draw_map, map_panels
from earthmark.pipelines.results import Results
from earthmark.variables import describe

_STYLE: Any = {
    "figure.dpi": 110,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a dataset's name may hold dollar signs
}


@dataclass(frozen=True)
class Plate:
    """A figure that is not drawn yet. Those with a `group` are folded away together."""

    section: str
    title: str
    caption: str
    function: Callable[..., Figure]
    arguments: tuple[Any, ...]
    group: str = ""

    FILE_NAME: ClassVar = re.compile(r"\w+-[0-9a-f]{16}\.png")

    def draw(self) -> Figure:
        with mpl.rc_context(_STYLE):
            return self.function(*self.arguments)

    @functools.cached_property
    def file_name(self) -> str:
        name = self.function.__name__.strip("_")
        return f"{name}-{tokenize(earthmark.__version__, name, self.arguments)[:16]}.png"


def plates(results: Results) -> Iterator[Plate]:
    drawn = {module.name for module in pkgutil.iter_modules(__path__)}
    for diagnostic in results.metrics.diagnostic.unique():
        if diagnostic in drawn:
            yield from importlib.import_module(f"{__name__}.{diagnostic}").plates(results)


def pair(fields: xr.Dataset) -> str:
    return f"{fields.dataset} against {fields.attrs['reference']}"


def about(fields: xr.Dataset) -> str:
    members = f", mean of {fields.member.size} members" if fields.member.size > 1 else ""
    return f"{describe(fields.variable).long_name}: {pair(fields)} ({fields.years}{members})"


def by_reference(datasets: Iterable[xr.Dataset]) -> dict[tuple[str, str], list[xr.Dataset]]:
    """The fields of all models, for each variable and reference."""
    groups = defaultdict(list)
    for fields in datasets:
        groups[fields.variable, fields.attrs["reference"]].append(fields)
    return groups


def reference_spans(models: Iterable[xr.Dataset]) -> dict[str, xr.Dataset]:
    """For each span of the reference that some model was compared with, that model's fields."""
    return {f"{fields.attrs['reference']} ({fields.reference_years})": fields for fields in models}


def with_labels(
    ours: pd.DataFrame, crowd: pd.DataFrame, column: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Label the models' rows by a column, and by the reference where that has several.

    The crowd is kept only under labels that our rows have.
    """
    ours = ours[ours.dataset != ours.reference]
    ambiguous = ours.groupby(column).reference.transform("nunique") > 1
    ours = ours.assign(
        label=ours[column].where(~ambiguous, ours[column] + " (" + ours.reference + ")")
    )
    return ours, crowd.merge(ours[[column, "label"]].drop_duplicates())


def backdrop(crowd: pd.DataFrame, where: str = "In grey") -> str:
    """A sentence for a caption, on whom the crowd was scored against."""
    if crowd.empty:
        return ""
    references = ", ".join(sorted(set(crowd.reference + " " + crowd.reference_years)))
    return f" {where}: {crowd.archive.iloc[0]}, as PMP scored it against {references}."


def gallery(
    maps: Mapping[str, xr.DataArray], colours: ScalarMappable, title: str, units: str
) -> Figure:
    """World maps with one colour scale, each under its name."""
    columns = 2 if len(maps) in (2, 4) else min(len(maps), 3)
    figure, panels = map_panels(math.ceil(len(maps) / columns), columns, title)
    for axes, (name, field) in zip(panels.flat, maps.items(), strict=False):
        draw_map(axes, field, colours, name)
    for axes in panels.flat[len(maps) :]:
        axes.remove()
    colour_bar(figure, colours, 0.5, units, width=0.4)
    return figure
