"""What one file holds, from its metadata alone."""

import functools
import itertools
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import cftime
import numpy as np
import xarray as xr

from earthmark.calendars import EPOCH, STEPS_PER_DAY
from earthmark.errors import SourceError, Unsuitable
from earthmark.folders import locate
from earthmark.recipes import sources
from earthmark.recipes.attributes import attribute, notes_on
from earthmark.recipes.axes import STANDARD_HPA, Plane, find_levels, find_members, find_plane
from earthmark.recipes.dates import VALID_TIME, add_dates, is_dated, units_per_day
from earthmark.recipes.files import File
from earthmark.recipes.formats import PACKING, open_file, reading
from earthmark.recipes.layers import Layer, find_layers, stated_layers
from earthmark.recipes.limits import MAX_CELLS, MAX_MEMBERS, MAX_PIECES, MAX_STEPS, check_count
from earthmark.recipes.meshes import MIN_CELLS
from earthmark.recipes.names import NO_MEAN, by_name, find_meanings
from earthmark.recipes.pieces import Contents, Conversion, Layout, Piece, ZarrChunks
from earthmark.recipes.selection import facets
from earthmark.recipes.sources import Meaning, Source
from earthmark.recipes.stamps import (
    FIXED_MAP,
    SUBDAILY_END,
    USABLE,
    Stamps,
    find_stamps,
    find_time_axis,
)
from earthmark.study import Input
from earthmark.units import conversion
from earthmark.variables import FIXED, VARIABLES, WATER_FLUX, WIDE, at_level, split_level

Notes = tuple[str, ...]
Position = dict[str, int]
_NOT_CELLS = re.compile("(?i)time|step|date|lev|member|realization")
# The direction in which CMOR counts a flux that files count either way.
_POSITIVE = {"hfls": "up", "hfss": "up", "evspsbl": "up", "tauu": "down", "tauv": "down"}
_OFTEN_ZERO = ("pr", "prc", "pr_large_scale", "siconc", "clt", "rsut", "rsds", "rsdt")
_MAY_BE_UNIFORM = (*FIXED, "siconc", "siconc_where_ice", "pr_accumulated", "p_minus_e_accumulated")
_DIURNAL = ("tas", "ts", "pr", "hurs", "hfls", "hfss", "rlut", "rsut", "rsds")


def scan(file: File, settings: Input, content: bytes | None = None) -> Contents:
    with open_file(file.url, content) as opened, reading(file.url):
        dataset = opened.copy()
        source = sources.named(settings.source) if settings.source else sources.recognise(dataset)
        try:
            _check_lengths(dataset)
            source.adjust(dataset)
        except SourceError as error:
            raise SourceError(f"{file.url}: {error}") from None
        maps = [name for name, values in dataset.data_vars.items() if _may_be_a_map(values)]
        dataset = _with_grid_file(dataset, file, settings)
        model, experiment, member = _identity(dataset, file, settings)
        contents = Contents(file, model, experiment, source.name, stated_layers(dataset))
        contents.names = tuple(map(str, maps))
        contents.needs_grid_file = bool(settings.grid or attribute(dataset, "grid_file_uri"))
        meanings, reasons = find_meanings([dataset[n] for n in maps], source, settings.names)
        contents.left_out = {name: f"{file.url}: {name} {why}" for name, why in reasons.items()}
        reader = _FileScan(file, dataset, source, settings, member)
        for name, meaning in meanings.items():
            try:
                contents.pieces += reader.pieces(name, meaning)
            except (Unsuitable, SourceError) as error:
                reasons = contents.left_out if isinstance(error, Unsuitable) else contents.faults
                reasons[split_level(meaning.variable)[0]] = f"{file.url}: {name}: {error}"
        return contents


def _check_lengths(dataset: xr.Dataset) -> None:
    """Before any coordinate is read. Only the cells of a mesh may outnumber the steps."""
    for dim, length in dataset.sizes.items():
        limit = MAX_STEPS if _NOT_CELLS.search(str(dim)) else MAX_CELLS
        check_count(length or 1, limit, f"entries along {dim!r}")
    for name, variable in dataset.variables.items():
        if is_dated(variable) and (name in dataset.coords or name == VALID_TIME):
            check_count(variable.size or 1, MAX_STEPS, "time steps")


def _may_be_a_map(values: xr.DataArray) -> bool:
    if (
        re.search("bnds|bounds|vertices|valid_time", str(values.name))
        or values.dtype.kind not in "fiub"
    ):
        return False
    if values.ndim == 1:
        is_axis = re.search("lat|lon", str(values.name)) or re.search(
            "lat|lon|time|lev", str(values.dims)
        )
        return values.size >= MIN_CELLS and not is_axis
    return values.ndim >= 2


def _with_grid_file(dataset: xr.Dataset, file: File, settings: Input) -> xr.Dataset:
    """Add the coordinates of the study's `grid`, or of a named one that lies beside the file."""
    url = settings.grid
    if not url and (named := posixpath.basename(attribute(dataset, "grid_file_uri"))):
        beside = posixpath.join(posixpath.dirname(file.url), named)
        fs, path = locate(beside)
        url = beside if fs.exists(path) else None
    if not url or url == file.url:
        return dataset
    fs, path = locate(url)
    if not fs.exists(path):
        raise SourceError(f"{url}: no such file. Check `grid:`.")
    grid = _grid_file(url, fs.ukey(path))
    identities = {attribute(one, "uuidOfHGrid") for one in (dataset, grid)} - {""}
    if len(identities) > 1:
        raise SourceError(f"{file.url}: its uuidOfHGrid is not that of {url}. Give its own grid.")
    # ICON's grid calls `cell` what its output calls `ncells`.
    by_size = {size: dim for dim, size in dataset.sizes.items() if size >= MIN_CELLS}
    dims = {d: d if d in dataset.dims else by_size.get(size, d) for d, size in grid.sizes.items()}
    for name, variable in grid.variables.items():
        fits = all(dataset.sizes.get(dims[d], n) == n for d, n in variable.sizes.items())
        if fits and name not in dataset.variables and "time" not in str((name, variable.dims)):
            added = variable.copy(deep=False)
            added.dims = tuple(dims[dim] for dim in variable.dims)
            dataset[name] = added
    return dataset


@functools.lru_cache(maxsize=4)
def _grid_file(url: str, _version: str) -> xr.Dataset:
    return open_file(url)


def _identity(dataset: xr.Dataset, file: File, settings: Input) -> tuple[str, str, str]:
    """Model, experiment and member: from the attributes, else from a CMOR file name, else empty."""
    in_name = facets(file.name)
    model, experiment, member = in_name[2:5] if in_name else ("", "", "")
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


@dataclass
class _FileScan:
    """One file, whose variables mostly share their axes. Each of those is worked out once."""

    file: File
    dataset: xr.Dataset
    source: Source
    settings: Input
    member: str
    planes: dict[tuple, Plane] = field(default_factory=dict)
    runs: dict[tuple, list[tuple[Position, str, Stamps]]] = field(default_factory=dict)

    def pieces(self, name: str, meaning: Meaning) -> Iterator[Piece]:
        values = self.dataset[name]
        method = NO_MEAN.search(attribute(values, "cell_methods"))
        if (
            method
            and meaning.variable not in ("tasmax", "tasmin")
            and name not in self.settings.names
        ):
            raise Unsuitable(
                f"it is a {method[1]} and no mean. If it is wanted, give it a name under `names:`."
            )
        plane = self._plane(values)
        for other in values.sizes.keys() - set(plane.dims):
            check_count(values.sizes[other] or 1, MAX_STEPS, f"entries along {other!r}")
        runs = self._runs(values, meaning)
        levels, notes = _levels(self.dataset, values, meaning, self.file)
        check_count(len(levels) * len(runs), MAX_PIECES, "levels times members")
        stamps = runs[0][2]
        notes += _once_a_day(values, meaning.variable, stamps, self.settings)
        units, unit_notes = _units(values, meaning, stamps, self.settings)
        converted = _conversion(values, meaning, units, plane, self.settings)
        streams = self.source.streams if self.source.streams in values.dims else None
        extra = {str(dim) for dim in values.dims} - {*plane.dims, stamps.dim, streams}
        extra -= {*runs[0][0], *levels[0][0]}
        for dim in sorted(extra):
            if values.sizes[dim] > 1 and not (meaning.variable in FIXED and "time" in dim):
                raise SourceError(_unknown_dimension(dim, values.sizes[dim]))
        notes += (*plane.notes, *unit_notes, *stamps.notes, *notes_on(self.dataset, values))
        if streams:
            notes += (
                f"final data are used where they exist, and preliminary ones ({streams}) elsewhere",
            )
        chunks = values.encoding.get("preferred_chunks", {})
        zarr, grows = self._zarr(values, stamps), self.source.rollout and bool(self.file.signature)
        layouts = {
            own: Layout(self.file, name, plane, own, converted, streams, chunks, zarr, grows)
            for _, _, own in runs
        }
        for (level, variable, layer), (run, member, own) in itertools.product(levels, runs):
            if own.usable is None or own.usable.any():
                position = dict.fromkeys(extra, 0) | level | run
                yield Piece(variable, member, layouts[own], position, notes, layer, member)

    def _plane(self, values: xr.DataArray) -> Plane:
        key = values.dims, values.encoding.get("coordinates"), attribute(values, "grid_mapping")
        if key not in self.planes:
            self.planes[key] = find_plane(self.dataset, values, self.settings.healpix)
        return self.planes[key]

    def _runs(self, values: xr.DataArray, meaning: Meaning) -> list[tuple[Position, str, Stamps]]:
        """Where each member lies in the variable, its name, and its dates."""
        if meaning.variable in FIXED:
            member_dim, _ = find_members(values, self.settings.member_dimension)
            position = {member_dim: 0} if member_dim else {}
            if USABLE in values.coords and values[USABLE].ndim == 1:
                position[str(values[USABLE].dims[0])] = int(values[USABLE].values.argmax())
            return [(position, self.member, FIXED_MAP)]
        convention = SUBDAILY_END if meaning.ends_step else self.source.stamps
        convention = self.settings.stamps or convention
        if meaning.variable.endswith("_accumulated"):  # a running total is one of its instant
            convention = "start"
        key = values.dims, convention, attribute(values, "cell_methods")
        if key not in self.runs:
            add_dates(self.dataset, self.settings)
            self.runs[key] = list(self._find_runs(self.dataset[values.name], convention))
        return self.runs[key]

    def _find_runs(
        self, values: xr.DataArray, convention: str | None
    ) -> Iterator[tuple[Position, str, Stamps]]:
        member_dim, members = find_members(values, self.settings.member_dimension)
        if len(members) <= 1:
            members = [self.member or "".join(members)]
        axis = find_time_axis(self.dataset, values)
        start_dim = _start_dimension(self.dataset, axis, member_dim)
        starts = [axis]
        if axis is not None and start_dim:
            each = 1 if start_dim == member_dim else len(members)
            check_count(axis.sizes[start_dim] * each, MAX_MEMBERS, "members and start dates")
            starts = [axis.isel({start_dim: n}) for n in range(axis.sizes[start_dim])]
        dated: dict[bytes, Stamps] = {}
        for number, start in enumerate(starts):
            stamps = find_stamps(self.dataset, values, start, self.file.url, self.settings)
            same = stamps.days.tobytes() + np.asarray(stamps.usable, bool).tobytes()
            stamps = dated.setdefault(same, replace(stamps, convention=convention))
            for index, member in enumerate(members):
                if start_dim is None or start_dim != member_dim or index == number:
                    if start_dim != member_dim and len(starts) > 1:
                        member = "-".join(filter(None, [_start_label(stamps), member]))
                    position = {start_dim: number, member_dim: index}
                    yield {dim: n for dim, n in position.items() if dim}, member, stamps

    def _zarr(self, values: xr.DataArray, stamps: Stamps) -> ZarrChunks | None:
        if self.file.signature or sources.is_published(self.file.url):
            return None
        axis = values.dims.index(stamps.dim) if stamps.dim else None
        shape = values.encoding.get("shards") or values.encoding["chunks"]
        packing = str([values.encoding.get(name) for name in ("dtype", *PACKING)])
        url = f"{self.file.url}/{values.name}"
        return ZarrChunks(url, axis, 1 if axis is None else shape[axis], packing)


def _start_dimension(
    dataset: xr.Dataset, axis: xr.DataArray | None, member_dim: str | None
) -> str | None:
    """Of the two dimensions of a forecast's dates, the one along which the runs lie."""
    if axis is None or axis.ndim < 2:
        return None
    if member_dim in axis.dims:
        return member_dim
    starts, leads = sorted(map(str, axis.dims), key=lambda dim: bool(units_per_day(dataset[dim])))
    return leads if axis.sizes[leads] == 1 else starts


def _start_label(stamps: Stamps) -> str:
    date = cftime.num2date(stamps.days[0], EPOCH, stamps.calendar)
    return date.strftime("s%Y%m%dT%H").removesuffix("T00")


def _once_a_day(values: xr.DataArray, variable: str, stamps: Stamps, settings: Input) -> Notes:
    """One instant a day is no daily mean of anything that follows the sun."""
    point = "time: point" in attribute(values, "cell_methods")
    instant = point or attribute(values, "GRIB_stepType") == "instant"
    if stamps.frequency != "day" or not instant or variable not in _DIURNAL or settings.step:
        return ()
    if point or stamps.days[0] % 1:
        raise Unsuitable(
            "it is one instant of each day, so the daily cycle would count as an error. Give all "
            "hours, or daily means. To take it as a daily mean, set `step: day` for the dataset."
        )
    return (
        "values are labelled as instants, as ERA5's daily means are too, and are read as those",
    )


def _unknown_dimension(dim: str, length: int) -> str:
    if re.search("time|step", dim.lower()):
        return (
            f"its dimension {dim!r} has no dates. Set `start:` for the dataset, "
            "as in `start: 1979-01-01`."
        )
    return (
        f"its dimension {dim!r}, of length {length}, is not dates, pressure, latitude, longitude "
        f"or members. Select one entry of it, or if it is members set `member_dimension: {dim}`."
    )


def _levels(
    dataset: xr.Dataset, values: xr.DataArray, meaning: Meaning, file: File
) -> tuple[list[tuple[Position, str, Layer | int | None]], Notes]:
    """Where each level lies in the variable, the name that it gets, and its layer if it is one."""
    variable = meaning.variable
    base, level = split_level(variable)
    if not VARIABLES[base].on_levels or meaning.layer is not None:
        return [({}, variable, meaning.layer)], ()
    dim, layers = (None, ()) if level else find_layers(dataset, values)
    if layers:
        return [({dim: n} if dim else {}, base, layer) for n, layer in enumerate(layers)], ()
    dim, hpa, notes = find_levels(values)
    if level and hpa.size and [at_level(base, p) for p in hpa] != [variable]:
        raise SourceError(
            f"it is named {variable}, but lies at {hpa[0]:g} hPa. Set `names: "
            f"{{{values.name}: {base}}}`."
        )
    if level:
        return [({}, variable, None)], ()
    if hpa.size:
        return [
            ({dim: n} if dim else {}, at_level(base, p), None) for n, p in enumerate(hpa)
        ], notes
    said = " ".join([f"{attribute(values, 'lev')}hPa", file.name])
    told = {float(n) for n in re.findall(r"(?<![\d.])(\d+(?:\.0)?) ?(?:hPa|mb)(?![a-z])", said)}
    if len(told) == 1 and told <= set(STANDARD_HPA):
        note = (
            f"{values.name} has no level coordinate; its level is read from its name or attributes"
        )
        return [({}, at_level(base, *told), None)], (note,)
    raise Unsuitable(
        f"it has no pressure level. Give it in hPa: `names: {{{values.name}: {base}-LEVEL}}`."
    )


def _units(
    values: xr.DataArray, meaning: Meaning, stamps: Stamps, settings: Input
) -> tuple[str, Notes]:
    """The units that a variable is read in."""
    base = split_level(meaning.variable)[0]
    target, stated = VARIABLES[base].units, attribute(values, "units")
    notes: Notes = ()
    if units := settings.units.get(meaning.variable) or settings.units.get(base):
        notes = (f"units are {units}, as the study says; the file says {stated or 'nothing'}",)
    elif not (units := stated or meaning.units):
        if not (meaning.in_cmor_units or by_name(str(values.name))):
            raise SourceError(f"it has no units. Set `units: {{{base}: UNITS}}` for the dataset.")
        units = target
        notes = (
            f"no units attribute; CMOR's units ({target}) are assumed, provided the values fit",
        )
    if target == WATER_FLUX and not conversion(units, target) and conversion(units, "kg m-2"):
        if not _sums_its_step(values) or not stamps.frequency:
            raise SourceError(
                f"it is an amount in {units}, and the file does not say over how long. Set "
                f"`units: {{{base}: {units}/day}}` for the dataset, or {units}/hr, {units}/6hr and "
                f"so on. If it adds up since the start, set `names: {{{values.name}: "
                "pr_accumulated}`."
            )
        hours = 24 / STEPS_PER_DAY.get(stamps.frequency, np.inf)
        units += f"/{hours:g}hr" if hours else "/month"
    return units, notes


def _sums_its_step(values: xr.DataArray) -> bool:
    """A monthly mean of daily sums does not, though it says `time: sum` too."""
    methods = re.findall(r"time: *(\w+)( +over +years)?", attribute(values, "cell_methods"))
    return {method for method, over_years in methods if not over_years} == {"sum"}


def _conversion(
    values: xr.DataArray, meaning: Meaning, units: str, plane: Plane, settings: Input
) -> Conversion:
    base = split_level(meaning.variable)[0]
    target = VARIABLES[base].units
    if (factors := conversion(units, target)) is None:
        raise SourceError(
            f"its units {units!r} cannot be converted to {target}. Set `units: {{{base}: UNITS}}` "
            "for the dataset."
        )
    sign, direction = meaning.sign, attribute(values, "positive").lower()
    if base in _POSITIVE and direction in ("up", "down"):
        sign = 1 if direction == _POSITIVE[base] else -1

    def unpacked(stored: float) -> float:
        encoding = values.encoding
        return float(stored * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0))

    missing = meaning.fills
    if (fill := settings.missing_value) is not None:  # as it is stored, or as it is unpacked
        missing += tuple(sorted({fill, unpacked(fill)}))
    declared = np.hstack([values.encoding.get(n, []) for n in ("_FillValue", "missing_value")])
    if base in _OFTEN_ZERO and 0 not in missing and (declared == 0).any() and unpacked(0) == 0:
        raise SourceError(
            "its fill value is 0, so true zeros would count as missing. Write it with another, "
            "such as NaN. If it has no true zeros, set `missing_value: 0` for the dataset."
        )
    blank = unpacked(_unwritten(values))
    is_told = np.isfinite(blank) and plane.coverage > WIDE and base not in _MAY_BE_UNIFORM
    return Conversion(
        units, sign * factors[0], factors[1], missing, meaning.clip, blank if is_told else None
    )


def _unwritten(values: xr.DataArray) -> float:
    """What is stored, as it seems, in a Zarr chunk that is absent. NaN if that reads as missing.

    Zarr 3 has a fill value beside CF's, which xarray leaves at 0 for packed values. Zarr 2 has
    only one, and gives zeros if that is null.
    """
    is_null = "chunks" in values.encoding and "_FillValue" not in values.encoding
    return values.encoding.get("fill_value", 0 if is_null else np.nan)
