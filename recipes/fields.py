"""Records and blocks as lazy xarray fields."""

import functools
import itertools
import math
import warnings
from collections.abc import Sequence

import dask.array
import numpy as np
import xarray as xr

from earthmark.calendars import Slots, Timeline
from earthmark.errors import PartialResults
from earthmark.grids import Floats, Grid
from earthmark.periods import Years, runs
from earthmark.recipes.blocks import Block
from earthmark.recipes.moments import Moments
from earthmark.recipes.reader import check_repeats, read_steps
from earthmark.recipes.records import Record
from earthmark.recipes.screen import WILD, check_sound_steps, is_lost, screen
from earthmark.recipes.sink import variable_attributes
from earthmark.store import TASK_BYTES, Store


def _field(
    maps: dask.array.Array, record: Record, timeline: Timeline, slots: Slots, grid: Grid
) -> xr.DataArray:
    attrs: dict[str, object] = {
        **variable_attributes(record.variable),
        "frequency": timeline.frequency,
    }
    if mesh := next((part.piece.layout.plane.mesh for part in record.parts), None):
        attrs["mesh_spacing"] = mesh.spacing
    if (source := record.grid) != grid:
        # Each cell's centre and its two bounds in turn, since NetCDF's attributes have one axis.
        attrs["source_rows"] = np.column_stack([source.lat, source.lat_bounds]).ravel()
        attrs["source_columns"] = np.column_stack([source.lon, source.lon_bounds]).ravel()
    field = xr.DataArray(maps, dims=("time", "lat", "lon"), name=record.variable, attrs=attrs)
    field = field.assign_coords(grid.coords)
    if timeline.frequency == "fx":
        return field.isel(time=0)
    return field.assign_coords(_time_axis(timeline, tuple(slots.tolist())))


@functools.lru_cache(maxsize=32)
def _time_axis(timeline: Timeline, slots: tuple[int, ...]) -> xr.Coordinates:
    """Dates are slow to make, and most arrays of a study share theirs."""
    return xr.Coordinates({"time": timeline.dates(timeline.centres(np.array(slots)))})


def stored_field(store: Store, blocks: Sequence[Block], years: Years) -> xr.DataArray:
    """The given years of an ingested array."""
    first = blocks[0]
    pieces, slots = [], []
    for block in blocks:
        inside = [year for year in years if block.first <= year <= block.last]
        for run in runs(inside) if first.timeline.dated else [(0,)]:
            slots.append(block.timeline.span(run[0], run[-1]))
            start, last = slots[-1][[0, -1]] - block.slots[0]
            pieces.append(block.maps_in(store).lazy()[start : last + 1])
    maps = dask.array.concatenate(pieces)
    return _field(maps, first.record, first.timeline, np.concatenate(slots), first.grid)


def source_field(
    record: Record, check_values: bool = True, mask_blow_up: bool = True
) -> xr.DataArray:
    """A record read straight from its files, with missing values in its gaps."""
    start, stop = record.slots[0], record.slots[-1] + 1
    length = max(1, TASK_BYTES // (4 * math.prod(record.grid.shape) * len(record.originals)))
    opening = record.between(start, start + 1)
    read = functools.partial(_read_checked, opening, check_values, mask_blow_up)
    pieces = [
        dask.array.from_delayed(
            dask.delayed(functools.partial(read, record.between(a, b), a, b))(),
            shape=(b - a, *record.grid.shape),
            dtype=np.float32,
        )
        for a, b in itertools.pairwise([*range(start, stop, length), stop])
    ]
    maps = dask.array.concatenate(pieces)
    return _field(maps, record, record.timeline, np.arange(start, stop), record.grid)


def _read_checked(
    opening: Record, check_values: bool, mask_blow_up: bool, record: Record, start: int, stop: int
) -> Floats:
    """Some steps. If all are impossible, only the record's `opening` step tells a blow-up."""
    check_repeats(record)
    maps = read_steps(record, start, stop)
    moments = Moments.of(maps, record.grid).where(record.slots - start)
    if not moments.coverage.any():
        return maps
    if check_values and is_lost(record, moments) and _is_sound(opening):
        ends, cause = record.slots[0], WILD
    else:
        sound, ends, _, cause = screen(record, record.slots, moments, check_values)
        if check_values:
            check_sound_steps(record, sound, moments.where(np.isin(record.slots, sound)))
    if mask_blow_up and ends is not None and cause == WILD:
        maps[ends - start :] = np.nan
        warnings.warn(
            f"{record.part_at(ends).url}: values of {record.variable} {cause}, so its steps from "
            f"{record.timeline.label(ends)} to {record.timeline.label(stop - 1)} are read as "
            "missing. To see them, set `check_values=False`.",
            PartialResults,
            stacklevel=1,
        )
    return maps


def _is_sound(step: Record) -> bool:
    (slot,) = step.slots
    return not is_lost(step, Moments.of(read_steps(step, slot, slot + 1), step.grid))
