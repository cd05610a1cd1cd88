"""earthmark's own classifier: two linear discriminants, on where a day is warm and where it is
rough.

Models differ from observations in their mean, which is a linear signal, and in how much they vary
from place to place and from cell to cell, which is not. Both are faint beside the weather. So each
discriminant first whitens its features by their covariance *within* a dataset, which turns down
the patterns that weather makes. Calibration then weighs the two.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from earthmark.grids import Floats
from earthmark.models.classifier import Weights
from earthmark.models.features import Standardiser, cycle_fitter, harmonics, tensor
from earthmark.models.samples import Problem, Samples
from earthmark.regions import Mask

# Chosen on SPEEDY, by training on one of the years 2001 and 2002 and validating on the other.
BLOCK = (6, 12)  # cells: 15° × 30°
RIDGE = 0.7  # added to a covariance whose variances average 1
ROUGHNESS_HARMONICS = 2


def _features(standardise: Standardiser, maps: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
    scaled = standardise(maps, phases)
    cells = torch.from_numpy(np.flatnonzero(standardise.mask))
    return scaled[0].flatten(1).index_select(1, cells), standardise.roughness(scaled, BLOCK)


def discriminant(features: Tensor, samples: Samples) -> Tensor:
    """(feature + 1, class): w = (Σ + λI)⁻¹ μ, and last the intercept −½ μ · w.

    Spends `features`.
    """
    weights, counts = (tensor(x[samples.taken]) for x in (samples.weights, samples.counts))
    labels, groups = (torch.from_numpy(x[samples.taken]) for x in (samples.labels, samples.groups))

    def means(of: Tensor, by: Tensor) -> Tensor:
        shares = torch.nn.functional.one_hot(of).T * by
        return shares / shares.sum(1, keepdim=True).clamp(min=1e-9) @ features

    classes, datasets = means(labels, weights), means(groups, counts)
    for some in torch.arange(len(features)).split(1024):
        features[some] -= datasets[groups[some]]
    features *= counts.sqrt()[:, None]
    features *= features.shape[1] ** 0.5 / features.norm().clamp(min=1e-9)
    few_days = len(features) < features.shape[1]  # then Woodbury's identity has the smaller matrix
    gram = features @ features.T if few_days else features.T @ features
    gram.diagonal().add_(RIDGE)
    factor = torch.linalg.cholesky(gram)
    if few_days:
        w = (classes.T - features.T @ torch.cholesky_solve(features @ classes.T, factor)) / RIDGE
    else:
        w = torch.cholesky_solve(classes.T, factor)
    return torch.cat([w, -0.5 * (classes.T * w).sum(0, keepdim=True)])


def _fit(samples: Samples) -> Weights:
    standardise, taken = Standardiser.fit(samples), samples.taken
    warmth, parts, filled = torch.empty(int(taken.sum()), int(samples.mask.sum())), [], 0
    for maps, rows in samples.stream():
        warmth[filled : filled + len(rows)], part = _features(
            standardise, tensor(maps), tensor(samples.phases[rows])
        )
        parts.append(part)
        filled += len(rows)
    roughness = torch.cat(parts)
    cycle = (
        cycle_fitter(samples.phases[taken], samples.weights[taken], ROUGHNESS_HARMONICS) @ roughness
    )
    roughness -= harmonics(tensor(samples.phases[taken]), ROUGHNESS_HARMONICS) @ cycle
    spread = roughness.std(0).clamp(min=1e-6)
    on_roughness = discriminant(roughness / spread, samples)
    on_roughness[:-1] /= spread[:, None]
    found = {
        "warmth": discriminant(warmth, samples),
        "roughness": on_roughness,
        "roughness_cycle": cycle,
    }
    return standardise.weights | {name: x.numpy() for name, x in found.items()}


def fit(problems: Sequence[Problem]) -> list[Weights]:
    return [_fit(problem.samples) for problem in problems]


def _heads(weights: Weights, mask: Mask, maps: Tensor, phases: Tensor) -> Tensor:
    warmth, roughness = _features(Standardiser.of(weights, mask), maps, phases)
    roughness = roughness - harmonics(phases, ROUGHNESS_HARMONICS) @ tensor(
        weights["roughness_cycle"]
    )
    pairs = (warmth, tensor(weights["warmth"])), (roughness, tensor(weights["roughness"]))
    return torch.stack([x @ w[:-1] + w[-1] for x, w in pairs], 1)


def logits(weights: Weights, maps: Floats, phases: Floats, mask: Mask) -> Floats:
    batches = zip(tensor(maps).split(128), tensor(phases).split(128), strict=True)
    return torch.cat([_heads(weights, mask, *batch) for batch in batches]).numpy()


def attribute(
    weights: Weights, maps: Floats, observed: Floats, phases: Floats, mask: Mask
) -> Floats:
    from earthmark.models.attribution import integrated_gradients

    factors = tensor(weights.get("calibration", np.ones(2)))[:, None]
    return integrated_gradients(
        lambda x, when: (_heads(weights, mask, x, when) * factors).sum(1), maps, observed, phases
    )
