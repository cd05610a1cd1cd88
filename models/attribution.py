"""Which cells a verdict comes from."""

from collections.abc import Callable

import torch
from captum.attr import IntegratedGradients

from earthmark.grids import Floats


def integrated_gradients(
    logits: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    maps: Floats,
    observed: Floats,
    phases: Floats,
) -> Floats:
    """Each cell's mean share in the log-odds of "model", going from observed days to `maps`.

    Integrated gradients (Sundararajan et al. 2017). Two points on each path are enough, because
    the mean is over many paths.
    """

    def log_odds(maps: torch.Tensor, phases: torch.Tensor) -> torch.Tensor:
        model, observation = logits(maps, phases).unbind(1)
        return model - observation

    batches = zip(
        *(torch.tensor(x).float().split(8) for x in (maps, observed, phases)), strict=True
    )
    method = IntegratedGradients(log_odds)
    shares = [
        method.attribute(x, start, additional_forward_args=when, n_steps=2)
        for x, start, when in batches
    ]
    return torch.cat(shares).mean(0).detach().numpy()
