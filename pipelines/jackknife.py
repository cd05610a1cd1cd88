"""Confidence intervals from leaving out one year at a time (Tukey's jackknife).

A year is left out of both sides at once, which is right whether their years are independent or,
as with prescribed sea surface temperature, share their anomalies. Unlike the bootstrap, the
jackknife repeats no year, so it does not inflate an RMS error with extra noise. Its replicates
are in the order of the years, and so show how much each year remembers of the last.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from earthmark.averages import ratio
from earthmark.grids import Floats
from earthmark.pipelines.memory import half_width

MIN_GROUPS, MAX_GROUPS = 5, 40

Scale = Literal["signed", "positive", "share", "percentiles", "slope"]
Kept = NDArray[np.bool_]  # (replicate, sample): whether a replicate keeps a sample


def leave_out(*years: np.ndarray) -> list[Kept]:
    """Which samples each replicate keeps, for each side, given the year of every sample.

    Long records, and the longer of two, are left out in runs of neighbouring years. Under
    MIN_GROUPS years there are no replicates.
    """
    ranks = [np.unique(side, return_inverse=True)[1] for side in years]
    count = min(MAX_GROUPS, *(rank.max() + 1 for rank in ranks))
    replicates = np.arange(count if count >= MIN_GROUPS else 0)[:, None]
    return [rank * count // (rank.max() + 1) != replicates for rank in ranks]


def means(samples: Floats, kept: Kept) -> Floats:
    """The mean along the first axis in each replicate, over the samples present."""
    weights, missing = kept.astype(samples.dtype), np.isnan(samples)
    if not missing.any():
        return np.tensordot(weights / weights.sum(1, keepdims=True), samples, 1)
    totals = np.tensordot(weights, np.where(missing, 0, samples), 1)
    return ratio(totals, np.tensordot(weights, ~missing, 1))


def interval(
    value: float, replicates: Sequence[float], scale: Scale, *, in_order: bool = True
) -> tuple[float, float]:
    """The 95 % interval: value ± t · s, with s² = (n − 1)/n · Σ(θᵢ − θ̄)², and wider if the
    replicates show memory. Those that are not `in_order` of time are taken as independent.

    A `positive` statistic, such as an RMS error or a ratio, is treated on a logarithmic scale, and
    a `share` is kept within 0 and 1. With `percentiles` the replicates are a bootstrap's instead,
    and with `slope` they are the residuals that `trends.trend_metric` gives.
    """
    if not len(replicates):
        return np.nan, np.nan
    thetas, sides = np.asarray(replicates, float), np.array([-1, 1])
    if scale == "percentiles":
        low, high = np.percentile(thetas, [2.5, 97.5])
    elif scale == "slope":
        low, high = value + sides * half_width(thetas, of_slope=True)
    elif scale == "positive" and value > 0 and thetas.min() > 0:
        low, high = value * np.exp(sides * _reach(np.log(thetas), in_order))
    else:
        limits = -np.inf if scale == "signed" else 0, 1 if scale == "share" else np.inf
        low, high = (value + sides * _reach(thetas, in_order)).clip(*limits)
    return float(low), float(high)


def _reach(replicates: Floats, in_order: bool) -> float:
    """The half-width. But for a constant, (n − 1)θᵢ is minus the pseudo-value of year i, and the
    statistic varies as the mean of those does.
    """
    freedom = len(replicates) - 1
    if in_order:
        return freedom * half_width(replicates)
    return stdtrit(freedom, 0.975) * np.sqrt(freedom) * replicates.std()
