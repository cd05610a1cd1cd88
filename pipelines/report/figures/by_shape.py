"""Figures of any fields, chosen by their axes: maps, sections or curves.

A field is a variable `model` or `model_NAME`, with its twin `reference` or `reference_NAME` if
there is one. Its attributes `long_name`, `units` and `caption` describe it. `signed` centres its
colours on 0, and `scale: log` gives it, or a coordinate, a logarithmic axis.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from earthmark.grids import Floats, Grid
from earthmark.pipelines.diagnostics import diagnostics
from earthmark.pipelines.report import colours
from earthmark.pipelines.report.colours import Looks, Scale, centred, spanning
from earthmark.pipelines.report.crowds import member_bars
from earthmark.pipelines.report.figures import by_reference, fields_in_groups, pair
from earthmark.pipelines.report.maps import Panel, colour_bar
from earthmark.pipelines.report.plates import Plate, basis_of, basis_of_rows
from earthmark.pipelines.report.words import typeset
from earthmark.pipelines.results import Results

Line = tuple[str, xr.DataArray, dict[str, Any]]  # its name, its values and its look

SELECTORS = ("season", "region")
_MAPS = (
    "The bias is the model minus the reference. Grey has no value, and the end colours hold "
    "all beyond them."
)


@dataclass(frozen=True)
class Field:
    """One of a model's fields, as the mean of its members, beside the reference's."""

    owner: xr.Dataset
    model: xr.DataArray
    reference: xr.DataArray | None

    @classmethod
    def of(cls, fields: xr.Dataset, name: str = "model") -> "Field":
        members = fields[name]
        mean = members.isel(member=0, drop=True).copy(data=members.values.mean(0))
        reference = fields.get("reference" + name.removeprefix("model"))
        if years := mean.attrs.get("years") or (
            reference is not None and reference.attrs.get("years")
        ):
            fields = fields.assign_attrs(years=years, reference_years=years)
        return cls(fields, mean, reference)

    @property
    def attrs(self) -> dict[str, Any]:
        return self.model.attrs | ({} if self.reference is None else self.reference.attrs)

    def places(self) -> Iterator[dict[str, str]]:
        """Each choice of the selectors for which there are values."""
        dims = [dim for dim in self.model.dims if dim in SELECTORS]
        for labels in itertools.product(*(self.model[dim].values for dim in dims)):
            place = {str(dim): str(label) for dim, label in zip(dims, labels, strict=True)}
            if np.isfinite(self.at(place)[0]).any():
                yield place

    def at(self, place: dict[str, str]) -> list[Floats]:
        """The values of the model, and of the reference if there is one."""
        index = {dim: self.model.get_index(dim).get_loc(label) for dim, label in place.items()}
        sides = (side for side in (self.model, self.reference) if side is not None)
        return [side.variable.isel(index, missing_dims="ignore").values for side in sides]


def plates(results: Results, diagnostic: str) -> Iterator[Plate]:
    drawn = False
    for models in by_reference(results.datasets(diagnostic)).values():
        names = (str(name) for fields in models for name in fields.data_vars)
        for name in dict.fromkeys(name for name in names if name.split("_")[0] == "model"):
            own = [Field.of(fields, name) for fields in models if name in fields]
            title = own[0].attrs.get("long_name", name.removeprefix("model_").replace("_", " "))
            axes = [dim for dim in own[0].model.dims if dim not in SELECTORS]
            caption = own[0].attrs.get("caption", "")
            if axes in (["lat", "lon"], ["plev", "lat"]):
                yield from compared(own, title, caption)
            elif len(axes) == 1:
                yield from _curves(results, own, title, caption)
            drawn = True
    if not drawn:
        yield from _bars(results, diagnostic)


def compared(models: Sequence[Field], title: str, caption: str, **look: Any) -> Iterator[Plate]:
    """Each model beside the reference, and its bias. All models have the same colour scales.

    `look` overrides attributes of the field.
    """
    values, errors = _scales(models, models[0].attrs | look)
    for field in models:
        names = [field.owner.dataset, field.owner.attrs.get("reference", ""), "Bias"]
        basis, is_map = basis_of(field.owner), "lon" in field.model.dims
        grid = Grid.of(field.model) if is_map else None
        for place in field.places():
            sides = field.at(place)
            shown = [*sides, sides[0] - sides[1]] if sides[1:] else sides
            parts = list(zip(names, shown, (values, values, errors), strict=False))
            content: Any = (
                [Panel(name, x, grid, scale) for name, x, scale in parts]
                if grid
                else partial(sections, field.model.plev.values, field.model.lat.values, parts)
            )
            reading = f"{caption} {_MAPS if sides[1:] else 'Grey has no value.'}".strip()
            yield Plate(title, reading, basis, content, **pair(field.owner), **place)


def _scales(models: Sequence[Field], attrs: dict[str, Any]) -> tuple[Scale, Scale]:
    """Of the values, and of the biases."""
    units = attrs.get("units", "1")
    units = "no units" if units == "1" else units
    is_wet = models[0].owner.variable.startswith(("pr", "hus", "evspsbl"))
    diverging = colours.WET_OR_DRY if is_wet else colours.DIVERGING
    truths = [field.reference for field in models if field.reference is not None]
    leading = truths[:1] or [field.model for field in models]
    if attrs.get("signed"):
        values = centred(diverging, leading, units)
    else:
        gamma = 0.5 if attrs.get("scale") == "log" else 1
        values = spanning(colours.WET if is_wet else colours.SEQUENTIAL, leading[0], units, gamma)
    biases = (f.model.values - f.reference.values for f in models if f.reference is not None)
    return values, centred(diverging, biases, units) if truths else values


def sections(plev: Floats, lat: Floats, parts: Sequence[tuple[str, Floats, Scale]]) -> Figure:
    """Each level is a band of one colour, so that nothing is shown between those that exist."""
    figure = Figure(figsize=(3.5 * len(parts) + 0.6, 3.7))
    margins = {"left": 0.65 / figure.get_figwidth(), "right": 0.98, "top": 0.92, "bottom": 0.27}
    panels = figure.subplots(1, len(parts), squeeze=False, gridspec_kw=margins | {"wspace": 0.1})[0]
    order = np.argsort(plev)
    height = np.log(plev[order])
    labelled = np.unique(np.abs(height[:, None] - np.linspace(height[0], height[-1], 9)).argmin(0))
    for axes, (name, values, scale) in zip(panels, parts, strict=True):
        look = scale.mappable
        axes.pcolormesh(lat, height, values[order], norm=look.norm, cmap=look.cmap, rasterized=True)
        axes.invert_yaxis()
        axes.set_title(name, y=1)
        axes.set_xticks([-60, 0, 60], ["60°S", "0°", "60°N"])
        axes.set_yticks([])
    panels[0].set_yticks(height[labelled], [f"{level:g}" for level in plev[order][labelled]])
    panels[0].set_ylabel("pressure, hPa")
    places = [axes.get_position() for axes in panels]
    colour_bar(figure, parts[0][2], (places[0].x0 + places[:2][-1].x1) / 2, places[0].width)
    if parts[2:]:
        colour_bar(figure, parts[2][2], places[2].intervalx.mean(), 0.9 * places[2].width)
    return figure


def _curves(results: Results, models: list[Field], title: str, caption: str) -> Iterator[Plate]:
    by_name = {field.owner.dataset: field for field in models}
    for some, looks in fields_in_groups(results, [field.owner for field in models]):
        fields = [by_name[name] for name in looks]
        for place in {tuple(p.items()): p for field in fields for p in field.places()}.values():
            shown = [field for field in fields if place in field.places()]
            lines = [
                (f.owner.dataset, _curve(f.model, place), looks[f.owner.dataset]) for f in shown
            ]
            lines = [*_reference_lines(shown, place, looks), *lines]
            choices = pair(some[0]) | {"dataset": list(looks)} | place
            chart = partial(curves, lines, fields[0].attrs)
            yield Plate(title, caption, basis_of(*some), chart, **choices)


def _reference_lines(fields: Sequence[Field], place: dict[str, str], looks: Looks) -> list[Line]:
    """In black; or dashed in each model's colour, if they met it in other years or cells."""
    own = {f.owner.dataset: _curve(f.reference, place) for f in fields if f.reference is not None}
    name = fields[0].owner.attrs.get("reference", "")
    shared = xr.align(*own.values())
    if all(np.allclose(curve, shared[0], 0.02, equal_nan=True) for curve in shared):
        return [(name, curve, {"color": "black", "lw": 2.2}) for curve in own.values()]
    return [
        (f"{name}, as for {model}", curve, {"color": looks[model]["color"], "ls": "--"})
        for model, curve in own.items()
    ]


def _curve(side: xr.DataArray, place: dict[str, str]) -> xr.DataArray:
    return side.sel({dim: label for dim, label in place.items() if dim in side.dims}, drop=True)


def curves(lines: Sequence[Line], attrs: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 3.9), layout="constrained")
    axes, handles = figure.subplots(), {}
    for name, curve, look in lines:
        x = curve[curve.dims[0]]
        style: Any = {"markersize": 4, "markevery": 0.15, "lw": 1.2} | look
        (handles[name],) = axes.plot(x, curve, **style)
    axes.set(xscale=x.attrs.get("scale", "linear"), yscale=attrs.get("scale", "linear"))
    _label(axes.xaxis, x.attrs.get("long_name", x.name), x.attrs.get("units", "1"))
    _label(axes.yaxis, "", attrs.get("units", "1"))
    if str(x.name).endswith("year"):
        axes.locator_params("x", integer=True)
    axes.set_title(attrs.get("long_name", ""))
    figure.legend(list(handles.values()), list(handles), loc="outside right upper")
    return figure


def _label(axis: Any, name: str, units: str) -> None:
    axis.set_label_text(", ".join(filter(None, [name, typeset(units) * (units != "1")])))
    if axis.get_scale() == "log":  # its usual labels need mathtext, which names must not get
        axis.set_major_formatter("{x:g}")
        low, high = axis.get_view_interval()
        if high < 3 * low:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        elif high < 100 * low:
            axis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7))
            )
        axis.set_minor_formatter("")
    else:
        axis.get_major_formatter().set_useOffset(False)


def _bars(results: Results, name: str) -> Iterator[Plate]:
    """For a diagnostic with no fields: its headline numbers."""
    rows = results.metrics[results.metrics.diagnostic == name]
    for column, allowed in (diagnostics()[name].headline if name in diagnostics() else {}).items():
        rows = rows[rows[column].isin(allowed)]
    keys = ["statistic", "variable", "reference", "region", "season"]
    for (statistic, *labels), own in rows.groupby(keys, sort=False):
        is_model = own.dataset != own.reference
        observed = own[~is_model].set_index("dataset").value
        label = ", ".join([statistic, *set(own.units) - {"1"}])
        chart = partial(member_bars, own[is_model], own[:0], observed, label)
        caption = (
            "Bars are the means of the members, whose number is in brackets; dots are members."
        )
        choices = dict(zip(keys[1:], labels, strict=True))
        if is_model.any():
            yield Plate(statistic, caption, basis_of_rows(own), chart, **choices)
