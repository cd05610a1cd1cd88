"""What a classifier is fitted to: stored days, and what is known of each."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from earthmark.grids import Floats
from earthmark.models.anomalies import remove_global_mean
from earthmark.regions import Mask
from earthmark.store import StoredMaps

Integers = NDArray[np.integer]

CHUNK_DAYS = 32  # small, so that a modest buffer of chunks mixes many datasets
PAPER_C = 0.002


class Chunk(NamedTuple):
    part: StoredMaps
    days: slice  # of the part
    rows: slice  # of the samples


@dataclass(frozen=True, eq=False)
class Samples:
    """The days of `parts`, one after another, with one entry for each day in every array."""

    parts: Sequence[StoredMaps]
    labels: Integers
    groups: Integers  # days of one group are alike, as those of a dataset are, and have one label
    years: Integers
    phases: Floats  # the share of its year that has passed
    counts: Integers  # how often a day is drawn; 0 leaves it out
    mask: Mask
    narrowed: bool = False  # whether the mask is smaller than the one that the days were made with

    @functools.cached_property
    def taken(self) -> Mask:
        return self.counts > 0

    @functools.cached_property
    def weights(self) -> Floats:
        """With a mean of 1 over the days drawn. Classes weigh the same, as do groups in a class."""
        sizes = np.bincount(self.groups, self.counts)
        within = self.counts / np.maximum(sizes, 1)[self.groups]
        groups = np.bincount(self.labels, within)
        shares = self.counts.sum() / np.count_nonzero(groups) / np.maximum(groups, 1)
        return within * shares[self.labels]

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def has_every_class(self) -> bool:
        return np.unique(self.labels[self.taken]).size == self.classes

    def where(self, keep: Mask) -> Self:
        return replace(self, counts=self.counts * keep)

    def chunks(self, length: int = CHUNK_DAYS) -> list[Chunk]:
        """Those that hold a day that is taken."""
        found, first = [], 0
        for part in self.parts:
            for start in range(0, part.shape[0], length):
                stop = min(start + length, part.shape[0])
                if self.taken[first + start : first + stop].any():
                    found.append(
                        Chunk(part, slice(start, stop), slice(first + start, first + stop))
                    )
            first += part.shape[0]
        return found

    def read(self, chunk: Chunk) -> tuple[Floats, Integers]:
        """The maps that are taken from a chunk, and their rows."""
        maps, taken = chunk.part[chunk.days], self.taken[chunk.rows]
        maps = maps if taken.all() else maps[taken]
        rows = chunk.rows.start + np.flatnonzero(taken)
        return remove_global_mean(maps, self.mask) if self.narrowed else maps, rows

    def stream(self) -> Iterator[tuple[Floats, Integers]]:
        """All that is taken, in order."""
        return map(self.read, self.chunks(8 * CHUNK_DAYS))

    def cells(self, spare_columns: int = 0) -> Floats:
        """The masked cells of the days taken, as a matrix (day, cell), and then columns of ones."""
        cells = np.flatnonzero(self.mask)
        matrix = np.ones((self.taken.sum(), cells.size + spare_columns), np.float32)
        filled = 0
        for maps, _ in self.stream():
            matrix[filled : filled + len(maps), : cells.size] = maps.reshape(len(maps), -1).take(
                cells, 1
            )
            filled += len(maps)
        return matrix


@dataclass(frozen=True, eq=False)
class Problem:
    """One fit. A kind of classifier ignores the settings that it has no use for."""

    samples: Samples
    seed: int = 0
    C: float | Literal["cv"] = PAPER_C
    epochs: int | None = None
    validation: Samples | None = None  # to stop early on
    checkpoint: str | None = None  # a URL to resume from, and to keep the last epoch at
