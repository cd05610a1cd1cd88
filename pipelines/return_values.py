"""Return values of yearly maxima, by a GEV distribution that is fitted by L-moments."""

import numpy as np
from scipy.special import gamma

from earthmark.averages import ratio
from earthmark.grids import Floats

RETURN_PERIOD = 20  # years, and the shortest record from which rare events are estimated


def l_moments(samples: Floats) -> tuple[Floats, Floats, Floats]:
    """The unbiased λ₁, λ₂ and λ₃ along the first axis, of the values present. They need three."""
    ordered = np.sort(samples, 0).astype(float)  # which puts the missing ones last
    n = np.isfinite(ordered).sum(0)
    rank = np.arange(len(ordered))
    excess = np.nan_to_num(ordered - ordered[0])
    b0 = ratio(excess.sum(0), n)
    b1 = ratio(np.tensordot(rank, excess, 1), n * (n - 1))
    b2 = ratio(np.tensordot(rank * (rank - 1), excess, 1), n * (n - 1) * (n - 2))
    return ordered[0] + b0, 2 * b1 - b0, 6 * b2 - 6 * b1 + b0


def return_value(maxima: Floats, period: float = RETURN_PERIOD) -> Floats:
    """What the yearly maximum exceeds once in `period` years, by a GEV fit along the first axis.

    z = λ₁ + λ₂ (1 − yᵏ / Γ(1 + k)) / (1 − 2⁻ᵏ), with y = −ln(1 − 1/period). The shape k solves
    λ₃/λ₂ = 2 (1 − 3⁻ᵏ) / (1 − 2⁻ᵏ) − 3 (Hosking et al. 1985). It is read from a table, since the
    usual polynomial holds only for |k| < ½, and desert rain lies beyond that.
    """
    k = np.arange(10, -1, -0.002) - 0.001  # which steps over the 0/0 at k = 0
    skewness = 2 * (1 - 3**-k) / (1 - 2**-k) - 3
    growth = (1 - (-np.log1p(-1 / period)) ** k / gamma(1 + k)) / (1 - 2**-k)
    mean, scale, third = l_moments(maxima)
    return mean + scale * np.interp(third / np.where(scale > 0, scale, 1), skewness, growth)
