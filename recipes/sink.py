"""Writing a block to the store, from maps that arrive in any order."""

from collections import Counter

import numpy as np
import xarray as xr

from earthmark.averages import MIN_COVERAGE, add_step, ratio
from earthmark.calendars import EPOCH, Slots
from earthmark.folders import Uploads
from earthmark.grids import Floats, regrid_values
from earthmark.recipes.blocks import Block
from earthmark.recipes.growth import note_lineage
from earthmark.recipes.survey import Surveyor
from earthmark.store import Store
from earthmark.variables import describe


class BlockWriter:
    """Averages steps to the block's frequency, and writes each chunk as soon as it is full."""

    def __init__(self, store: Store, block: Block, uploads: Uploads) -> None:
        self.store, self.block, self.uploads = store, block, uploads
        self.shape = block.grid.shape
        self.array = block.maps_in(store)
        own = block.record.timeline
        every_step = own.span(block.first, block.last)
        self.first_step = every_step[0]
        self.averages = own != block.timeline
        # The row of the block that each of the record's steps goes into.
        self.row = block.timeline.slots(own.centres(every_step)) - block.slots[0]
        self.steps_in_row = np.bincount(self.row)
        self.steps_due = Counter(self.row[block.record.slots - self.first_step].tolist())
        self.rows_due = Counter(row // block.chunk_steps for row in self.steps_due)
        self.sums: dict[int, Floats] = {}
        self.chunks: dict[int, Floats] = {}
        self.surveyor = Surveyor(block)

    def add(self, slots: Slots, maps: Floats) -> None:
        self.surveyor.add(slots, maps)
        maps = regrid_values(maps, self.block.record.grid, self.block.grid)
        for row, values in zip(self.row[slots - self.first_step].tolist(), maps, strict=True):
            self.steps_due[row] -= 1
            if self.averages:
                self._average(row, values)
            else:
                self._place(row, values)

    def _average(self, row: int, values: Floats) -> None:
        if row not in self.sums:
            self.sums[row] = np.zeros((2, *self.shape))
        with np.errstate(invalid="ignore"):  # infinities of both signs, in a run that blew up
            add_step(self.sums[row], values)
        if not self.steps_due[row]:
            total, count = self.sums.pop(row)
            self._place(row, ratio(total, count * (count >= MIN_COVERAGE * self.steps_in_row[row])))

    def _place(self, row: int, values: Floats) -> None:
        length = self.block.chunk_steps
        chunk = row // length
        if chunk not in self.chunks:
            self.chunks[chunk] = np.empty((length, *self.shape), np.float32)
            if self.rows_due[chunk] < length:
                self.chunks[chunk][:] = np.nan
        self.chunks[chunk][row % length] = values
        self.rows_due[chunk] -= 1
        if not self.rows_due[chunk]:
            self.array.write(chunk * length, self.chunks.pop(chunk), self.uploads)

    def finish(self) -> None:
        """Write the empty chunks, the metadata and then the mark. Uploads must have ended."""
        if any(self.steps_due.values()):
            raise RuntimeError(f"{self.block.key} did not receive each of its steps once")
        for start in range(0, self.block.slots.size, self.block.chunk_steps):
            if start // self.block.chunk_steps not in self.rows_due:
                self.array.write(start, np.full((1, *self.shape), np.nan))
        self.array.describe(variable_attributes(self.block.record.variable), _axes(self.block))
        self.store.finish(self.block.key, **self.surveyor.notes())
        note_lineage(self.store, self.block, self.surveyor.checksums)


def variable_attributes(name: str) -> dict[str, str]:
    variable = describe(name)
    return {"long_name": variable.long_name, "units": variable.units}


def _axes(block: Block) -> dict[str, xr.Variable]:
    """CF coordinates, so that a block opens in xarray as it is."""
    days, grid = block.timeline.bounds(block.slots), block.grid
    axes = {}
    for name, centres, bounds, attrs in (
        ("time", days.mean(1), days, {"units": EPOCH, "calendar": block.timeline.calendar}),
        ("lat", grid.lat, grid.lat_bounds, {"units": "degrees_north"}),
        ("lon", grid.lon, grid.lon_bounds, {"units": "degrees_east"}),
    ):
        axes[name] = xr.Variable(name, centres, attrs | {"bounds": f"{name}_bnds"})
        axes[f"{name}_bnds"] = xr.Variable((name, "bnds"), bounds)
    return axes
