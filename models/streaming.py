"""Batches streamed from Zarr."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import IterableDataset

from earthmark.models.samples import Samples

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # maps, labels, weights

BUFFER_CHUNKS = 128


class Batches(IterableDataset):
    """Every day once an epoch, in a new order each time.

    Random days would each cost a whole chunk. So chunks are read once, in random order, and their
    days are shuffled within a buffer.
    """

    def __init__(self, samples: Samples, size: int, seed: int) -> None:
        self.samples, self.size = samples, size
        self.rng = np.random.default_rng(seed)

    def __iter__(self) -> Iterator[Batch]:
        samples, chunks = self.samples, self.samples.chunks()
        order = self.rng.permutation(len(chunks))
        for buffer in np.array_split(order, math.ceil(len(order) / BUFFER_CHUNKS)):
            maps = np.concatenate([chunks[i][0][chunks[i][1]] for i in buffer])
            rows = np.r_[tuple(chunks[i][2] for i in buffer)]
            days = self.rng.permutation(np.flatnonzero(samples.weights[rows]))
            for batch in np.array_split(days, math.ceil(len(days) / self.size)):
                yield (
                    torch.from_numpy(maps[batch]),
                    torch.from_numpy(samples.labels[rows[batch]]),
                    torch.from_numpy(samples.weights[rows[batch]]).float(),
                )
