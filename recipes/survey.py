"""The survey of a block: what is noted of each of its steps, and kept in its mark."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from earthmark.calendars import Slots
from earthmark.grids import Floats
from earthmark.recipes.blocks import Block
from earthmark.recipes.moments import Moments
from earthmark.recipes.normalise import MAX_SLAB_BYTES
from earthmark.recipes.reader import Reader
from earthmark.recipes.vitals import Vitals, VitalsMeter
from earthmark.store import Store


class Survey(NamedTuple):
    """Some steps of a record, sound or not, and what was noted of each."""

    slots: Slots
    moments: Moments
    vitals: Vitals

    @classmethod
    def of(cls, block: Block, mark: Mapping[str, Any]) -> Self:
        moments, vitals = np.array(mark["moments"]), np.array(mark["vitals"])
        return cls(block.record.slots, Moments(*moments), Vitals(*vitals))

    @classmethod
    def join(cls, surveys: Iterable["Survey"]) -> Self:
        """Surveys of one record as one. A step that is in several is taken from the first."""
        slots, moments, vitals = (np.hstack(parts) for parts in zip(*surveys, strict=True))
        slots, first = np.unique(slots, return_index=True)
        return cls(slots, Moments(*moments[:, first]), Vitals(*vitals[:, first]))

    def where(self, keep: np.ndarray) -> "Survey":
        return Survey(self.slots[keep], self.moments.where(keep), self.vitals.where(keep))


class Surveyor:
    """Gathers the moments, the vital signs and, if the files may grow, a checksum of each step."""

    def __init__(self, block: Block) -> None:
        self.record = record = block.record
        self.moments = np.full((len(Moments._fields), record.slots.size), np.nan)
        self.vitals = VitalsMeter(record.timeline, record.slots, record.grid)
        self.checksums = np.zeros(record.slots.size, np.uint32) if block.lineage else None

    def add(self, slots: Slots, maps: Floats) -> None:
        steps = np.searchsorted(self.record.slots, slots)
        self.moments[:, steps] = Moments.of(maps, self.record.grid)
        self.vitals.add(slots, maps)
        if self.checksums is not None:
            self.checksums[steps] = checksums(maps)

    def notes(self) -> dict[str, Any]:
        """The content of the block's mark."""
        vitals = [[float(f"{x:.6g}") for x in sign.tolist()] for sign in self.vitals.result()]
        return {"moments": self.moments, "vitals": vitals}


def checksums(maps: Floats) -> list[int]:
    """The CRC-32 of each map, as float32."""
    return [zlib.crc32(one.data) for one in np.ascontiguousarray(maps, np.float32)]


def read_again(blocks: Sequence[Block]) -> Iterator[tuple[Block, Slots, Floats]]:
    """The steps of some blocks from their files, a few at a time. All must have one timeline."""
    if not (blocks := [block for block in blocks if block.record.slots.size]):
        return
    records = [block.record for block in blocks]
    originals = {one.token: one for record in records for one in record.originals}.values()
    length = max(1, MAX_SLAB_BYTES // sum(4 * math.prod(one.grid.shape) for one in originals))
    first, last = min(r.slots[0] for r in records), max(r.slots[-1] for r in records)
    with Reader() as reader:
        for start in range(first, last + 1, length):
            stop = min(start + length, last + 1)
            for block, maps in zip(blocks, reader.read(records, start, stop), strict=True):
                slots = block.record.slots
                if (inside := slots[(slots >= start) & (slots < stop)]).size:
                    yield block, inside, maps[inside - start]


def complete_marks(store: Store, blocks: Sequence[Block]) -> list[Block]:
    """Add the vital signs to marks that have only moments, and return the blocks with neither.

    The stored maps stay as they are. The files are read only if those are not their own steps.
    """
    surveys = {b: Surveyor(b) for b in blocks if "moments" in (store.mark(b.key) or {})}
    reduced = [b for b in surveys if (b.timeline, b.grid) != (b.record.timeline, b.record.grid)]
    for block, slots, maps in read_again(reduced):
        surveys[block].add(slots, maps)
    for block, survey in surveys.items():
        if block not in reduced:
            for slots, maps in _stored_steps(store, block):
                survey.add(slots, maps)
        store.finish(block.key, **survey.notes())
    return [block for block in blocks if block not in surveys]


def _stored_steps(store: Store, block: Block) -> Iterator[tuple[Slots, Floats]]:
    stored, rows = block.maps_in(store), block.record.slots - block.slots[0]
    for start in range(0, block.slots.size, block.chunk_steps):
        stop = start + block.chunk_steps
        if (inside := rows[(rows >= start) & (rows < stop)]).size:
            yield block.slots[inside], stored[start:stop][inside - start]
