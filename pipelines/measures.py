"""Area-weighted measures of how two maps differ."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from earthmark.averages import ratio
from earthmark.grids import COMMON_GRID, Floats
from earthmark.regions import Mask


class Coverage(NamedTuple):
    """The area that is scored in a region, as two shares."""

    of_region: float
    of_reference: float  # of the area that the reference has there


SKIPPED = Coverage(0, 0)


def _sum(maps: Floats, weights: Floats) -> Floats:
    return np.tensordot(maps, weights, axes=((-2, -1), (-2, -1)))


def area_mean(maps: Floats, weights: Floats) -> Floats:
    """⟨x⟩ = Σwx / Σw over the cells where x is present.

    `maps` is (..., lat, lon), and `weights` is (lat, lon) or (region, lat, lon). The result has
    the leading axes of the one and then of the other.
    """
    present = ~np.isnan(maps)
    if present.all():
        return ratio(_sum(maps, weights), weights.sum((-2, -1)))
    return ratio(_sum(np.where(present, maps, 0), weights), _sum(present, weights))


def _spread(mean_square: Floats, mean: Floats) -> Floats:
    return np.sqrt(np.maximum(mean_square - mean**2, 0))


def compare(model: Floats, reference: Floats, weights: Floats) -> dict[str, Floats]:
    """PMP's measures of m against o, over the cells where both are present. Shapes as `area_mean`.

    bias = ⟨m − o⟩, mae = ⟨|m − o|⟩, rms = √⟨(m − o)²⟩, rmsc = σ(m − o) and
    cor = ⟨(m − ⟨m⟩)(o − ⟨o⟩)⟩ / σ(m)σ(o), where σ has no n − 1 correction. Also `mean` = ⟨m⟩,
    `std` = σ(m), and the same of o as `mean-obs` and `std-obs`.
    """
    error = np.subtract(model, reference, dtype=float)
    # Moments about a value from the map itself keep their digits, and are 0 for a uniform one.
    origin = np.nan_to_num(np.fmax.reduce(reference, None))
    o = np.where(np.isnan(error), np.nan, np.subtract(reference, origin, dtype=float))
    m = o + error
    products = (m, o, m * m, o * o, m * o, error, abs(error), error * error)
    mean_m, mean_o, mm, oo, mo, bias, mae, square = (area_mean(x, weights) for x in products)
    std_m, std_o = _spread(mm, mean_m), _spread(oo, mean_o)
    varies = np.minimum(std_m, std_o) > 1e-6 * np.sqrt(np.maximum(mm, oo))
    return {
        "bias": bias,
        "mae": mae,
        "rms": np.sqrt(square),
        "rmsc": _spread(square, bias),
        "cor": ratio(mo - mean_m * mean_o, std_m * std_o * varies).clip(-1, 1),
        "mean": mean_m + origin,
        "mean-obs": mean_o + origin,
        "std": std_m,
        "std-obs": std_o,
    }


def regional_coverage(
    scored: Mask, reference: Mask, regions: Mapping[str, Floats], counts: Mask | bool = True
) -> dict[str, Coverage]:
    """The `Coverage` of each region's weights, in the worst of some masks (..., lat, lon).

    Only the cells that `counts` can be expected to have values. A region where the reference has
    none is left out.
    """
    weights = np.stack(list(regions.values()))
    ours, theirs = (x.reshape(-1, *weights.shape[1:]).astype(float) for x in (scored, reference))
    of_region = np.fmin.reduce(area_mean(ours, weights * counts), initial=1)
    of_reference = np.fmin.reduce(ratio(_sum(ours, weights), _sum(theirs, weights)))
    return {
        name: Coverage(round(float(own), 4), round(float(relative), 4))
        for name, own, relative in zip(regions, of_region, of_reference, strict=True)
        if not np.isnan(relative)
    }


def coverage_notes(difference: Floats) -> list[str]:
    """A warning, if a map on the 2.5° grid is far from global."""
    shared = COMMON_GRID.areas[~np.isnan(difference)].sum()
    return [f"scores cover only the {shared:.0%} of the globe where both sides have values"] * int(
        shared < 0.9
    )
