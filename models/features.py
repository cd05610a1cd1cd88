"""Features that make physical sense: standardised anomalies, and how rough they are in each region.

They are written in PyTorch, so that a verdict can be traced back to cells by its gradient.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from earthmark.grids import Floats
from earthmark.models.classifier import Weights
from earthmark.models.samples import Samples
from earthmark.regions import Mask

MEAN_HARMONICS, VARIANCE_HARMONICS = 4, 1  # of the annual cycle


def tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(values, np.float32, ["W"]))


def harmonics(phases: Tensor, count: int) -> Tensor:
    """(day, 1 + 2 · count): a constant, and the cosines and sines of the annual cycle."""
    angles = 2 * torch.pi * phases[:, None] * torch.arange(1, count + 1)
    return torch.cat([torch.ones(len(phases), 1), angles.cos(), angles.sin()], 1)


def cycle_fitter(phases: Floats, weights: Floats, count: int) -> Tensor:
    """The matrix (harmonic, day) that fits an annual cycle to days by weighted least squares."""
    basis = harmonics(tensor(phases), count)
    weighted = basis.T * tensor(weights / weights.sum())
    damping = torch.diag(1e-3 * (torch.arange(len(weighted)) > 0))  # for seasons with few days
    return torch.linalg.solve(weighted @ basis + damping, weighted)


def differences(maps: Tensor) -> list[Tensor]:
    """The maps, their steps to the east and north, and their curvatures in those directions."""
    east, north = (maps.roll(-1, axis) - maps for axis in (-1, -2))
    return [maps, east, north, east - east.roll(1, -1), north - north.roll(1, -2)]


@dataclass(frozen=True, eq=False)
class Standardiser:
    """Takes out the annual cycle that all datasets share, and scales by each cell's spread in that
    season. What tells datasets apart is left, and quiet cells count as much as stormy ones.
    """

    cycle: Tensor  # (harmonic, lat, lon)
    variances: Tensor  # (difference, harmonic, lat, lon)
    mask: Mask

    @classmethod
    def fit(cls, samples: Samples) -> Self:
        means, spreads = (
            cycle_fitter(samples.phases, samples.weights, n)
            for n in (MEAN_HARMONICS, VARIANCE_HARMONICS)
        )
        cycle = torch.stack(
            [torch.tensordot(means[:, rows], tensor(maps), 1) for maps, rows in samples.stream()]
        ).sum(0)
        variances = torch.zeros(5, len(spreads), *samples.mask.shape)
        partial = cls(cycle, variances, samples.mask)
        for maps, rows in samples.stream():
            anomalies = partial.anomalies(tensor(maps), tensor(samples.phases[rows]))
            for total, x in zip(variances, differences(anomalies), strict=True):
                total += torch.tensordot(spreads[:, rows], x * x, 1)
        return partial

    @classmethod
    def of(cls, weights: Weights, mask: Mask) -> Self:
        return cls(tensor(weights["cycle"]), tensor(weights["variances"]), mask)

    @property
    def weights(self) -> Weights:
        return {"cycle": self.cycle.numpy(), "variances": self.variances.numpy()}

    @functools.cached_property
    def valid(self) -> Tensor:
        """Where each difference touches only cells of the mask, and does not cross a pole."""
        valid = torch.stack(differences(tensor(np.where(self.mask, 0, np.nan)))).isfinite()
        valid[2, -1] = valid[4, 0] = valid[4, -1] = False
        return valid.float()

    def anomalies(self, maps: Tensor, phases: Tensor) -> Tensor:
        return maps - torch.tensordot(harmonics(phases, MEAN_HARMONICS), self.cycle, 1)

    def __call__(self, maps: Tensor, phases: Tensor, count: int = 5) -> list[Tensor]:
        """The first `count` of the `differences`, standardised, and 0 where they are not valid."""
        season, scaled = harmonics(phases, VARIANCE_HARMONICS), []
        for x, variance, valid in zip(
            differences(self.anomalies(maps, phases))[:count],
            self.variances,
            self.valid,
            strict=False,
        ):
            scale = torch.tensordot(season, variance, 1).clamp_(min=variance[0].clamp(min=1e-8) / 4)
            scaled.append(x * scale.rsqrt_().mul_(valid))
        return scaled

    def blocks(self, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The share of each block that is valid, and whether that is enough to use it."""
        shares = F.avg_pool2d(self.valid, size)
        return shares, shares >= shares.max().clamp(max=1 / 6)

    def roughness(self, scaled: list[Tensor], size: tuple[int, int]) -> Tensor:
        """(day, feature): the logarithm of each difference's mean size in each block of cells."""
        shares, used = self.blocks(size)
        rows, columns = used.shape[1:]
        sums = torch.stack(
            [x.abs().view(-1, rows, size[0], columns, size[1]).sum(2).sum(3) for x in scaled], 1
        )
        return torch.log(0.05 + sums[:, used] / (shares[used] * size[0] * size[1]))
