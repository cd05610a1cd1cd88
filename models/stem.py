"""The network's first convolution and pooling as one step, which is where a CPU spends its time.

The convolution makes 1.3 MB from each map, and the pooling keeps a sixteenth of it. So a few maps
are convolved at a time, while they fit in the cache; and the gradient is gathered from the
patches that won the pooling, with no pass over the fifteen that did not.
"""

from typing import Any

import torch
from torch.nn import functional as F

KERNEL, STRIDE, POOL = 5, 2, 4
MAPS_AT_ONCE = 2


class PooledConvolution(torch.autograd.Function):
    """max_pool2d(conv2d(maps, kernels)), for padded maps that need no gradient."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, kernels: torch.Tensor) -> torch.Tensor:
        kernels = kernels.clone(memory_format=torch.channels_last)
        pooled = [
            F.max_pool2d(F.conv2d(few, kernels, stride=STRIDE), POOL, return_indices=True)
            for few in maps[..., None].permute(0, 3, 1, 2).split(MAPS_AT_ONCE)
        ]
        ctx.save_for_backward(maps, torch.cat([winners.int() for _, winners in pooled]))
        return torch.cat([values for values, _ in pooled])

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        maps, winners = ctx.saved_tensors
        patches = (
            maps.unfold(1, KERNEL, STRIDE)
            .unfold(2, KERNEL, STRIDE)
            .reshape(len(maps), -1, KERNEL**2)
        )
        first_patch = torch.arange(len(maps), dtype=torch.int32) * patches.shape[1]
        # For each map and filter: Σ gradient × winning patch.
        sums = F.embedding_bag(
            (winners.flatten(2) + first_patch[:, None, None]).flatten(0, 1),
            patches.flatten(0, 1),
            mode="sum",
            per_sample_weights=gradient.flatten(2).flatten(0, 1).to(patches.dtype),
        )
        return None, sums.view(len(maps), -1, 1, KERNEL, KERNEL).sum(0)
