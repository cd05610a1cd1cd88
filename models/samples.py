"""Training sets: stored days, with a label and a weight for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from earthmark.grids import Floats
from earthmark.regions import Mask
from earthmark.store import StoredMaps

CHUNK_DAYS = 32  # small, so that a modest buffer of chunks mixes many datasets


@dataclass(frozen=True)
class Samples:
    """The days of `parts`, one after another. A day of weight 0 takes no part."""

    parts: Sequence[StoredMaps]
    labels: NDArray[np.integer]
    weights: Floats

    def cells(self, mask: Mask) -> Floats:
        """The masked cells of the days that take part, as a matrix (day, cell)."""
        matrix = np.empty((np.count_nonzero(self.weights), mask.sum()), np.float32)
        filled = 0
        for part, days, rows in self.chunks(8 * CHUNK_DAYS):
            maps = part[days][self.weights[rows] > 0]
            matrix[filled : filled + len(maps)] = maps[:, mask]
            filled += len(maps)
        return matrix

    def chunks(self, length: int = CHUNK_DAYS) -> list[tuple[StoredMaps, slice, slice]]:
        """Each chunk that has a day taking part: its array, its days there, and its rows here."""
        found, first = [], 0
        for part in self.parts:
            for start in range(0, part.shape[0], length):
                stop = min(start + length, part.shape[0])
                if self.weights[first + start : first + stop].any():
                    found.append((part, slice(start, stop), slice(first + start, first + stop)))
            first += part.shape[0]
        return found


def balanced_weights(labels: NDArray[np.integer], taken: Mask) -> Floats:
    """Weights with a mean of 1 over the days taken, and the same total in every class."""
    counts = np.bincount(labels[taken], minlength=labels.max() + 1)
    return taken * (taken.sum() / np.count_nonzero(counts) / np.maximum(counts, 1))[labels]
