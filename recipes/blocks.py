"""Blocks: the stretches of years in which a record is ingested, keyed and kept."""

import functools
import itertools
import math
from dataclasses import dataclass

from earthmark.calendars import STEPS_PER_DAY, Slots, Timeline
from earthmark.grids import Grid
from earthmark.periods import Years
from earthmark.recipes.records import Part, Record
from earthmark.store import make_key

VERSION = 1  # of all that lies between a file and a block; raise it when stored values change
CHUNK_BYTES = 7 * 2**20
FINEST = 0.5  # degrees


@dataclass(frozen=True, eq=False)
class Block:
    """A record's years from `first` to `last`, at the frequency of `timeline`.

    A block holds every step of its years. Those that the record lacks are missing values.
    """

    record: Record
    timeline: Timeline
    first: int
    last: int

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
        return 4 * self.record.slots.size * math.prod(self.record.grid.shape)

    @functools.cached_property
    def key(self) -> str:
        record = self.record
        years = f"_{self.first}-{self.last}" if self.timeline.dated else ""
        return make_key(
            f"blocks/{record.variable}_{self.timeline.frequency}{years}",
            VERSION,
            record.timeline,
            record.grid,
            [[_recipe(part) for part in parts] for parts in (record.parts, record.repeats)],
        )


def _block_years(record: Record) -> int:
    return {"mon": 20, "day": 5}.get(record.timeline.frequency, 1)


def _recipe(part: Part) -> tuple:
    layout = part.piece.layout
    source: tuple = layout.file, layout.name, part.piece.position, layout.streams
    source += layout.missing, layout.monthly_totals
    return *source, layout.scale, layout.offset, part.steps, part.slots


def stored_grid(grid: Grid) -> Grid:
    return Grid.regular(FINEST) if min(grid.spacing) < 0.99 * FINEST else grid


def can_give(record: Record, frequency: str) -> bool:
    """Whether a record is at a frequency, or can be averaged to it."""
    own = record.timeline.frequency
    if own not in STEPS_PER_DAY:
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
