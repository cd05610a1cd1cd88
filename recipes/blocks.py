"""Blocks: the stretches of years in which a record is ingested, keyed and kept."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from earthmark.calendars import STEPS_PER_DAY, Slots, Timeline
from earthmark.folders import concurrently
from earthmark.grids import Grid
from earthmark.periods import Years
from earthmark.recipes.records import Part, Record
from earthmark.store import Store, StoredMaps, make_key

VERSION = 2  # of all that lies between a file and a block; raise it when stored values change
CHUNK_BYTES = 7 * 2**20
FINEST = 0.5  # degrees
IDENTICAL = "identical_to"  # in a mark: another key, under which the store has the block


@dataclass(frozen=True, eq=False)
class Block:
    """A record's years from `first` to `last`, at the frequency of `timeline`.

    A block holds every step of its years. Those that the record lacks are missing values.
    """

    record: Record
    timeline: Timeline
    first: int
    last: int
    kept_as: str | None = None  # another key than its own, under which the store has it

    @functools.cached_property
    def slots(self) -> Slots:
        return self.timeline.span(self.first, self.last)

    @functools.cached_property
    def grid(self) -> Grid:
        return stored_grid(self.record.grid)

    @property
    def window(self) -> int:
        """Which of the fixed stretches of years the block lies in."""
        return self.first // _block_years(self.record)

    @property
    def chunk_steps(self) -> int:
        """An even split of the block, since a short last chunk is stored padded."""
        most = max(1, CHUNK_BYTES // (4 * math.prod(self.grid.shape)))
        return math.ceil(self.slots.size / math.ceil(self.slots.size / most))

    @property
    def source_bytes(self) -> int:
        return sum(4 * part.slots.size * part.piece.layout.plane.cells for part in self.parts)

    @property
    def parts(self) -> list[Part]:
        """All that is read for the block."""
        return [part for record in self.record.originals for part in record.parts]

    def maps_in(self, store: Store) -> StoredMaps:
        shape = self.slots.size, *self.grid.shape
        return StoredMaps(store, self.key, self.record.variable, shape, self.chunk_steps)

    @functools.cached_property
    def key(self) -> str:
        return self.kept_as or self._key("blocks", signed=True)

    @functools.cached_property
    def lineage(self) -> str | None:
        """A key that stays the same when the block's files grow, if they may."""
        grows = any(part.piece.layout.grows for part in self.parts)
        return self._key("lineages", signed=False) if grows else None

    def _key(self, folder: str, signed: bool) -> str:
        record = self.record
        years = f"_{self.first}-{self.last}" if self.timeline.dated else ""
        name = f"{folder}/{record.variable}_{self.timeline.frequency}{years}"
        return make_key(
            name, VERSION, self.chunk_steps, record.timeline, record.grid, _recipe(record, signed)
        )


def _block_years(record: Record) -> int:
    return {"mon": 20, "day": 5}.get(record.timeline.frequency, 1)


def _recipe(record: Record, signed: bool) -> list:
    """All that decides a record's values, with or without what tells that its files changed."""
    if record.formula:
        return [record.formula, *(_recipe(one, signed) for one in record.inputs)]

    def source(part: Part) -> tuple:
        layout = part.piece.layout
        place = layout.file.url, layout.name, part.piece.position, part.steps, part.slots
        reading = layout.streams, layout.conversion, layout.monthly_totals
        cells = layout.plane.dims, layout.plane.mesh, layout.plane.order
        return *place, *reading, *cells, signed and layout.signature(part.steps)

    return [list(map(source, parts)) for parts in (record.parts, record.repeats)]


def withdraw_incomplete(store: Store, blocks: Iterable[Block]) -> None:
    """Withdraw the marks of blocks that have lost chunks, so that they are ingested again.

    A run would find that out by itself, but perhaps where the sources cannot be reached.
    """

    def check(block: Block) -> None:
        if mark := store.mark(block.key):
            kept = replace(block, kept_as=mark.get(IDENTICAL))
            if not kept.maps_in(store).is_whole():
                store.remove(f"{kept.key}.json")

    list(concurrently(store.url, check, blocks))


def bytes_to_read(blocks: Iterable[Block]) -> int:
    """Uncompressed, as float32.

    A chunk is read whole, with levels and members that are not wanted.
    """
    wanted = defaultdict(list)
    for part in (part for block in blocks for part in block.parts):
        layout = part.piece.layout
        place = tuple(i // layout.chunks.get(d, 1) for d, i in part.piece.position.items())
        wanted[layout.file, layout.name, place].append(part)
    total = 0
    for first, *others in wanted.values():
        layout, steps = first.piece.layout, np.concatenate([p.steps for p in (first, *others)])
        length = min(layout.chunks.get(layout.stamps.dim or "", 1), layout.stamps.days.size)
        count = min(np.unique(steps // length).size * length, layout.stamps.days.size)
        depth = math.prod(layout.chunks.get(dim, 1) for dim in first.piece.position)
        total += 4 * layout.plane.cells * depth * count
    return total


def stored_grid(grid: Grid) -> Grid:
    return Grid.regular(FINEST) if min(grid.spacing) < 0.99 * FINEST else grid


def can_give(record: Record, frequency: str) -> bool:
    """Whether a record is at a frequency, or can be averaged to it."""
    own = record.timeline.frequency
    is_extreme = record.variable in ("tasmax", "tasmin") and own != "day"  # which no mean gives
    if own not in STEPS_PER_DAY or is_extreme:
        return own == frequency
    return frequency == "mon" or STEPS_PER_DAY[own] % STEPS_PER_DAY.get(frequency, math.inf) == 0


def split_into_blocks(record: Record, frequency: str, years: Years) -> list[Block]:
    """The blocks that hold `years`. Their edges are fixed, so a longer period reuses them."""
    timeline = Timeline(record.timeline.calendar, frequency)
    if not timeline.dated:
        return [Block(record, timeline, 0, 0)]
    length = _block_years(record)
    blocks = []
    for _, window in itertools.groupby(years, lambda year: year // length):
        inside = list(window)
        slots = record.timeline.span(inside[0], inside[-1])
        blocks.append(
            Block(record.between(slots[0], slots[-1] + 1), timeline, inside[0], inside[-1])
        )
    return blocks
