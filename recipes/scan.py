"""What one file holds, from its metadata alone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import xarray as xr

from earthmark.errors import SourceError, Unsuitable
from earthmark.recipes import sources
from earthmark.recipes.axes import Plane, attribute, find_levels, find_members, find_plane
from earthmark.recipes.files import File
from earthmark.recipes.formats import open_file, reading
from earthmark.recipes.stamps import Stamps, find_stamps
from earthmark.study import Input
from earthmark.units import conversion
from earthmark.variables import VARIABLES, at_level, split_level

_CMOR_FILE = re.compile(
    r"[^_/]+_[^_/]+_([^_/]+)_([^_/]+)_((?:s\d+-)?r\d+i\d+p\d+(?:f\d+)?)[_.][^/]*$"
)
_NO_MEAN = re.compile(r"time: *(minimum|maximum|variance|standard_deviation)")
_BY_LOWER_CASE = {name.lower(): name for name in VARIABLES}
_BY_STANDARD_NAME = {v.standard_name: name for name, v in VARIABLES.items() if v.standard_name} | {
    "air_pressure_at_sea_level": "psl",
    "geopotential": "zg",
    "lwe_precipitation_rate": "pr",
}


@dataclass(frozen=True, eq=False)
class Layout:
    """How one variable of one file becomes maps in CMOR units."""

    file: File
    name: str
    plane: Plane
    stamps: Stamps
    units: str
    scale: float
    offset: float
    streams: str | None
    missing: float | None  # a fill value that only the study declares

    @property
    def monthly_totals(self) -> bool:
        return "month" in self.units and self.stamps.frequency in ("mon", "clim", None)


@dataclass(frozen=True, eq=False)
class Piece:
    """One member of one variable on one level, as far as one file holds it."""

    variable: str
    member: str
    layout: Layout
    position: Mapping[str, int]  # along the dimensions of level and member, and any of length one
    notes: tuple[str, ...]


@dataclass
class Contents:
    """What a file holds. `faults` and `left_out` give a reason for each variable they name."""

    model: str
    experiment: str
    source: str
    pieces: list[Piece] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


def scan(file: File, settings: Input) -> Contents:
    with open_file(file.url) as dataset, reading(file.url):
        source = sources.named(settings.source) if settings.source else sources.recognise(dataset)
        model, experiment, member = _identity(dataset, file.url)
        contents = Contents(model, experiment, source.name)
        maps = [v for v in dataset.data_vars.values() if _may_be_a_map(v)]
        by_name = [_by_name(str(v.name), {**source.names, **settings.names}) for v in maps]
        for values, variable in zip(maps, by_name, strict=True):
            # Standard errors and climatologies borrow the standard name of the variable itself.
            if not variable and (variable := _by_standard_name(values)) in by_name:
                variable = None
            if not variable:
                contents.left_out[str(values.name)] = (
                    f"{file.url}: {values.name} is not a variable that earthmark knows. If it is "
                    f"one, set `names: {{{values.name}: CMOR_NAME}}` for the dataset."
                )
                continue
            try:
                contents.pieces += _pieces(
                    dataset, values, variable, member, file, source, settings
                )
            except (Unsuitable, SourceError) as error:
                reasons = contents.left_out if isinstance(error, Unsuitable) else contents.faults
                reasons[split_level(variable)[0]] = f"{file.url}: {values.name}: {error}"
        return contents


def _may_be_a_map(values: xr.DataArray) -> bool:
    is_bounds = re.search("bnds|bounds|vertices", str(values.name))
    return values.ndim >= 2 and values.dtype.kind in "fiu" and not is_bounds


def _identity(dataset: xr.Dataset, url: str) -> tuple[str, str, str]:
    """Model, experiment and member: from the attributes, else from a CMOR file name, else empty."""
    in_name = _CMOR_FILE.search(url)
    model, experiment, member = in_name.groups() if in_name else ("", "", "")
    numbers = [
        attribute(dataset, n) for n in ("realization", "initialization_method", "physics_version")
    ]
    if variant := attribute(dataset, "variant_label"):
        start = attribute(dataset, "sub_experiment_id")
        member = variant if start in ("", "none") else f"{start}-{variant}"
    elif all(numbers):
        member = "r{}i{}p{}".format(*numbers)
    model = attribute(dataset, "source_id") or attribute(dataset, "model_id") or model
    return model, attribute(dataset, "experiment_id") or experiment, member


def _by_name(name: str, names: Mapping[str, str]) -> str | None:
    if name in names:
        return names[name]
    # PMP adds `_ac` to an annual cycle, and many tools write a level as in `zg500`.
    match = re.fullmatch(r"([a-z]+)(?:_ac)?(?:[-_]?(\d{2,4}(?:\.\d+)?))?", name.lower())
    base = _BY_LOWER_CASE.get(match[1]) if match else None
    if match and base and match[2]:
        is_level = VARIABLES[base].on_levels and ("-" in name or float(match[2]) >= 200)
        return at_level(base, float(match[2])) if is_level else None  # `ua100` may be at 100 m
    return base


def _by_standard_name(values: xr.DataArray) -> str | None:
    variable = _BY_STANDARD_NAME.get(attribute(values, "standard_name"))
    if _NO_MEAN.search(attribute(values, "cell_methods")):
        return None
    heights = [c for c in values.coords.values() if attribute(c, "standard_name") == "height"]
    if variable in ("ta", "ua", "va") and heights and heights[0].size == 1:
        return f"{variable}s" if heights[0].item() <= 10 else None
    return variable


def _pieces(
    dataset: xr.Dataset,
    values: xr.DataArray,
    variable: str,
    member: str,
    file: File,
    source: sources.Source,
    settings: Input,
) -> Iterator[Piece]:
    method = _NO_MEAN.search(attribute(values, "cell_methods"))
    if method and variable not in ("tasmax", "tasmin") and values.name not in settings.names:
        raise Unsuitable(
            f"it is a {method[1]} and no mean. If it is wanted, give it a name under `names:`."
        )
    plane = find_plane(dataset, values)
    stamps = find_stamps(dataset, values, file.url, settings)
    level_dim, variables, level_notes = _levels(values, variable)
    member_dim, members = find_members(values)
    if len(members) <= 1:
        members = [member or "".join(members)]
    units, (scale, offset), unit_notes = _units(values, variable, settings)
    streams = source.streams if source.streams in values.dims else None
    extra = set(values.dims) - {*plane.dims, stamps.dim, level_dim, member_dim, streams}
    for dim in extra:
        if values.sizes[dim] > 1:
            remedy = "Give it CF dates" if "time" in str(dim).lower() else "Select one entry of it"
            raise SourceError(
                f"its dimension {dim!r}, of length {values.sizes[dim]}, is not dates, pressure, "
                f"latitude, longitude or members. {remedy}."
            )
    layout = Layout(
        file, str(values.name), plane, stamps, units, scale, offset, streams, settings.missing_value
    )
    notes = (*plane.notes, *level_notes, *unit_notes)
    if streams:
        notes += (
            f"final data are used where they exist, and preliminary ones ({streams}) elsewhere",
        )
    for level, name in enumerate(variables):
        for number, label in enumerate(members):
            position = dict.fromkeys(extra, 0) | {level_dim: level, member_dim: number}
            yield Piece(name, label, layout, {str(d): i for d, i in position.items() if d}, notes)


def _levels(values: xr.DataArray, variable: str) -> tuple[str | None, list[str], tuple[str, ...]]:
    base, level = split_level(variable)
    if not VARIABLES[base].on_levels:
        return None, [variable], ()
    dim, hpa, notes = find_levels(values)
    if level and hpa.size and [at_level(base, p) for p in hpa] != [variable]:
        raise SourceError(
            f"it is named {variable}, but lies at {hpa[0]:g} hPa. Set `names: "
            f"{{{values.name}: {base}}}`."
        )
    if level:
        return None, [variable], ()
    if not hpa.size:
        raise Unsuitable(
            f"it has no pressure level. Give it in hPa: `names: {{{values.name}: {base}-LEVEL}}`."
        )
    return dim, [at_level(base, level) for level in hpa], notes


def _units(
    values: xr.DataArray, variable: str, settings: Input
) -> tuple[str, tuple[float, float], tuple[str, ...]]:
    base = split_level(variable)[0]
    target, stated = VARIABLES[base].units, attribute(values, "units")
    remedy = f"Set `units: {{{base}: UNITS}}` for the dataset."
    notes: tuple[str, ...] = ()
    if units := settings.units.get(variable) or settings.units.get(base):
        notes = (f"units are {units}, as the study says; the file says {stated or 'nothing'}",)
    elif not (units := stated):
        if not _by_name(str(values.name), {}):
            raise SourceError(f"it has no units. {remedy}")
        units = target
        notes = (
            f"no units attribute; CMOR's units ({target}) are assumed, provided the values fit",
        )
    factors = conversion(units, target)
    if factors is None:
        raise SourceError(f"its units {units!r} cannot be converted to {target}. {remedy}")
    return units, factors, notes
