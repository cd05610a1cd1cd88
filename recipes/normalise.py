"""Reading steps of a record in normal form: (time, lat, lon) ascending, CMOR units, float32."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from earthmark.calendars import Timeline, month_lengths
from earthmark.errors import SourceError
from earthmark.grids import Floats
from earthmark.recipes.axes import Indices
from earthmark.recipes.formats import USUAL_FILLS, open_file, reading
from earthmark.recipes.hdf5 import as_slice
from earthmark.recipes.records import Part, Record
from earthmark.recipes.scan import Layout

SLAB_BYTES = 8 * 2**20  # small enough to stay in the processor's cache between passes
MAX_SLAB_BYTES = 256 * 2**20


def read_slabs(dataset: xr.Dataset, parts: Sequence[Part]) -> Iterator[tuple[Part, Part, Floats]]:
    """Read parts of one open file, a few steps at a time. Yields a part, a slab of it, its maps.

    The levels and members of a variable are read together, since they often share chunks.
    """
    by_layout = defaultdict(list)
    for part in parts:
        by_layout[part.piece.layout].append(part)
    for layout, together in by_layout.items():
        dims = together[0].piece.position
        entries = {dim: np.unique([part.piece.position[dim] for part in together]) for dim in dims}
        for steps in _slabs(dataset[layout.name], layout, together, entries):
            slab = _read(dataset, layout, steps, entries)
            for part in together:
                some = part.where(np.isin(part.steps, steps))
                if some.steps.size:
                    where = tuple(np.searchsorted(entries[d], part.piece.position[d]) for d in dims)
                    maps = slab[where][as_slice(np.searchsorted(steps, some.steps))]
                    yield part, some, _per_true_month(maps, some) if layout.monthly_totals else maps


def _slabs(
    values: xr.DataArray, layout: Layout, parts: Sequence[Part], entries: dict[str, Indices]
) -> list[Indices]:
    """Split the wanted steps along the file's own chunks, as far as memory allows."""
    steps = np.unique(np.concatenate([part.steps for part in parts]))
    step_bytes = 4 * math.prod((*layout.plane.grid.shape, *map(len, entries.values())))
    chunk = values.encoding.get("preferred_chunks", {}).get(layout.stamps.dim, 1)
    length = chunk * max(1, SLAB_BYTES // (chunk * step_bytes))
    length = min(length, max(1, MAX_SLAB_BYTES // step_bytes))
    return np.split(steps, np.flatnonzero(np.diff(steps // length)) + 1)


def _read(
    dataset: xr.Dataset, layout: Layout, steps: Indices, entries: dict[str, Indices]
) -> Floats:
    """Maps of shape (*entries, step, lat, lon)."""
    time = layout.stamps.dim
    selection = entries | ({time: steps} if time else {})
    with reading(layout.file.url):
        values = dataset.variables[layout.name].isel({d: as_slice(i) for d, i in selection.items()})
        values = values.load()
    streams = [layout.streams] if layout.streams else []
    maps = values.set_dims([*streams, *entries, time or "step", *layout.plane.dims]).values
    maps = maps[..., as_slice(layout.plane.rows), :][..., as_slice(layout.plane.columns)]
    with np.errstate(over="ignore"):  # a run that blew up is found later, by its infinities
        maps = np.require(maps, np.float32, ["C", "W"])
        if max(np.fmax.reduce(maps, None), -np.fmin.reduce(maps, None)) >= USUAL_FILLS[0]:
            maps[np.isin(maps, USUAL_FILLS)] = np.nan
        if layout.missing is not None:
            maps[np.isclose(maps, layout.missing, 1e-6, 0)] = np.nan
        if streams:
            maps, *preliminary = maps[np.argsort(dataset[layout.streams].values)]
            for stream in preliminary:
                maps = np.where(np.isnan(maps), stream, maps)
        if (layout.scale, layout.offset) != (1, 0):
            maps = (maps * np.float64(layout.scale) + layout.offset).astype(np.float32)
    return maps


def _per_true_month(maps: Floats, part: Part) -> Floats:
    """A total "per month" was converted by Pint's month of 30.4375 days."""
    stamps = part.piece.layout.stamps
    days = np.diff(Timeline(stamps.calendar, "mon").bounds(part.slots))[:, 0]
    if stamps.frequency == "clim":
        days = month_lengths(stamps.calendar)[part.slots]
    return maps * (30.4375 / days[:, None, None]).astype(np.float32)


def read_steps(record: Record, start: int, stop: int) -> Floats:
    """The maps of the slots from `start` up to `stop`. Steps that no file holds are missing."""
    maps = np.full((stop - start, *record.grid.shape), np.nan, np.float32)
    for part in record.between(start, stop).parts:
        with open_file(part.url) as dataset:
            for _, slab, values in read_slabs(dataset, [part]):
                maps[slab.slots - start] = values
    return maps


def check_repeats(record: Record) -> None:
    """Refuse steps that are given twice and differ by more than packing would explain."""
    for repeat in record.repeats:
        with open_file(repeat.url) as dataset:
            for _, slab, copies in read_slabs(dataset, [repeat]):
                kept = read_steps(record, slab.slots[0], slab.slots[-1] + 1)
                for slot, copy in zip(slab.slots, copies, strict=True):
                    if not _equal(copy, kept[slot - slab.slots[0]]):
                        raise SourceError(
                            f"{record.part_at(slot).url} and {repeat.url} both hold "
                            f"{record.variable} for {record.timeline.label(slot)}, with different "
                            "values. Give a path that selects one of them."
                        )


def _equal(one: Floats, other: Floats) -> bool:
    spread = np.nan_to_num(np.fmax.reduce(one, None) - np.fmin.reduce(one, None))
    return np.allclose(one, other, rtol=1e-6, atol=1e-4 * spread, equal_nan=True)
